//! Questions about single tensors, which one side keeps in a layer that is paired and the other keeps elsewhere.

use alloc::{format, string::String, vec, vec::Vec};

use hashbrown::HashSet;
use tensorkeep_core::base::{IndexMap, Quoted};

use super::{
    choices::{Choices, MOST_CANDIDATES},
    links::{Link, Usage},
    pairing::Pairing,
    proposal::{Answer, Doubt},
    sides::Sides,
    writing::{self, Rows},
};
use crate::{
    load::names::{folded, is_tractable, numbers, template},
    model::training_state::is_optimizer_state,
};

/// Asks about the parameters that are `missing`, and that tensors which are `left` could be.
pub(super) fn ask(
    choices: &mut Choices,
    missing: &HashSet<usize>,
    left: &[usize],
    pairing: &Pairing<'_>,
    sides: &Sides<'_>,
) {
    let (mut paired_sources, mut paired_wanted) = (HashSet::new(), HashSet::new());
    for (source, target) in pairing.pairs().map(|pair| pairing.layers(pair)) {
        paired_sources.extend(source.members.iter().map(|member| member.tensor));
        paired_wanted.extend(target.members.iter().map(|member| member.tensor));
    }
    let lone = pairing.target.layers.iter().filter(|layer| layer.members.len() == 1 && !layer.is_fusion());
    let lone: HashSet<usize> = lone.map(|layer| layer.members[0].tensor).collect();
    let is_stray =
        |wanted: &usize| missing.contains(wanted) && (paired_wanted.contains(wanted) || lone.contains(wanted));
    let wanted = families((0..sides.wanted.len()).filter(is_stray), |wanted| sides.wanted[wanted].name);
    if wanted.is_empty() {
        return;
    }

    let may_be_weights =
        |&source: &usize| !sides.is_ignored(source) && !is_optimizer_state(sides.sources[source].name());
    let mut by_shapes: IndexMap<Vec<&[usize]>, Vec<Vec<usize>>> = IndexMap::default();
    for family in families(left.iter().copied().filter(may_be_weights), |source| sides.sources[source].name()) {
        by_shapes.entry(family.iter().map(|&source| &*sides.sources[source].shape).collect()).or_default().push(family);
    }
    for family in wanted {
        let shapes: Vec<&[usize]> = family.iter().map(|&wanted| &sides.wanted[wanted].shape[..]).collect();
        let Some(alike) = by_shapes.get(&shapes).filter(|alike| alike.len() <= MOST_CANDIDATES) else { continue };
        // Two whole layers have had their question already.
        let is_new = |sources: &&Vec<usize>| paired_wanted.contains(&family[0]) || paired_sources.contains(&sources[0]);
        let candidates: Vec<Vec<usize>> = alike.iter().filter(is_new).cloned().collect();
        if !candidates.is_empty() {
            choices.doubts.push(doubt(&family, &candidates, sides));
            choices.sources.extend(candidates.iter().flatten());
            choices.wanted.extend(family);
        }
    }
}

/// The tensors whose names differ only in their numbers, in the order of those.
fn families<'a>(tensors: impl Iterator<Item = usize>, name: impl Fn(usize) -> &'a str) -> Vec<Vec<usize>> {
    let mut families: IndexMap<String, Vec<usize>> = IndexMap::default();
    for tensor in tensors.filter(|&tensor| is_tractable(name(tensor))) {
        families.entry(template(name(tensor))).or_default().push(tensor);
    }
    for family in families.values_mut() {
        family.sort_by_cached_key(|&tensor| numbers(name(tensor)).collect::<Vec<_>>());
    }
    families.into_values().collect()
}

fn doubt(family: &[usize], candidates: &[Vec<usize>], sides: &Sides<'_>) -> Doubt {
    let names = |sources: &[usize]| folded(sources.iter().map(|&source| sides.given_name(source)));
    let answer = |sources: &Vec<usize>| {
        let link = |(&source, &wanted)| Link {
            sources: vec![source],
            wanted: vec![wanted],
            usage: Usage::Unknown,
            is_turned: false,
        };
        let links: Vec<Link> = sources.iter().zip(family).map(link).collect();
        let rules = writing::answer(&links, Rows::AsTheyAre, sides).ok()?;
        Some(Answer::new(format!("it is {}", Quoted(&names(sources))), rules))
    };
    let answers = candidates.iter().filter(|_| sides.can_afford(1)).filter_map(answer).collect();
    let wanted = folded(family.iter().map(|&wanted| sides.wanted[wanted].name));
    let candidates = names(&candidates.concat());
    let question = format!(
        "{} has no tensor, and the unused tensors of its shape are {}; which is it?",
        Quoted(&wanted),
        Quoted(&candidates)
    );
    Doubt { question, wanted, candidates, answers }
}
