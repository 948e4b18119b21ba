//! The ways to give several layers each one of its candidates, so that one answer can settle them all.

use alloc::vec::Vec;

use hashbrown::HashMap;
use tensorkeep_core::base::IndexMap;

/// More candidates than this in one tangle take too long to try together.
const MOST_OPTIONS: usize = 16;

/// That a family of the checkpoint may be a family of the model.
pub(super) struct Candidacy {
    pub(super) source: usize,
    pub(super) target: usize,
    /// The first real layers of both, of which a fusion has several. No two sides' numbers are equal.
    pub(super) takes: Vec<usize>,
}

/// Groups the candidacies that compete for a layer, directly or through others.
pub(super) fn tangles(candidacies: Vec<Candidacy>) -> Vec<Vec<Candidacy>> {
    let mut leaders: HashMap<usize, usize> = HashMap::new();
    for candidacy in &candidacies {
        let first = leader(&mut leaders, candidacy.takes[0]);
        for &layer in &candidacy.takes[1..] {
            let other = leader(&mut leaders, layer);
            if other != first {
                leaders.insert(other, first);
            }
        }
    }
    let mut tangles: IndexMap<usize, Vec<Candidacy>> = IndexMap::default();
    for candidacy in candidacies {
        tangles.entry(leader(&mut leaders, candidacy.takes[0])).or_default().push(candidacy);
    }
    tangles.into_values().collect()
}

/// The layer that stands for all those that are tangled with `layer`.
fn leader(leaders: &mut HashMap<usize, usize>, mut layer: usize) -> usize {
    while let Some(&next) = leaders.get(&layer) {
        if let Some(&after) = leaders.get(&next) {
            leaders.insert(layer, after);
        }
        layer = next;
    }
    layer
}

/// Each choice of candidacies that takes no layer twice and as many as can be, unless there are too many to try.
pub(super) fn assignments(tangle: &[Candidacy]) -> Option<Vec<Vec<&Candidacy>>> {
    if tangle.len() > MOST_OPTIONS {
        return None;
    }
    let mut all: Vec<Vec<&Candidacy>> = Vec::from([Vec::new()]);
    for candidacy in tangle.iter().rev() {
        let has_room = |chosen: &&Vec<&Candidacy>| {
            !chosen.iter().flat_map(|other| &other.takes).any(|layer| candidacy.takes.contains(layer))
        };
        let mut with_it: Vec<_> =
            all.iter().filter(has_room).map(|chosen| [&[candidacy], &chosen[..]].concat()).collect();
        with_it.append(&mut all);
        all = with_it;
    }
    let size = |chosen: &Vec<&Candidacy>| chosen.iter().map(|candidacy| candidacy.takes.len()).sum::<usize>();
    let most = all.iter().map(size).max()?;
    all.retain(|chosen| size(chosen) == most);
    Some(all)
}
