//! The steps of the search, from the surest to the least sure.

use alloc::{string::String, vec, vec::Vec};

use hashbrown::HashMap;

use super::{
    lines::Effort,
    link::{Link, Pair},
    profile::Profile,
};

/// The two sides, and what has been found so far.
pub(super) struct Search<'a> {
    pub(super) sources: &'a [Profile<'a>],
    pub(super) targets: &'a [Profile<'a>],
    pub(super) links: Vec<Link>,
    pub(super) is_used: Vec<bool>,
    pub(super) is_made: Vec<bool>,
    /// For each target that several pairs would make equally well, those pairs.
    pub(super) rivals: Vec<Vec<Pair>>,
}

impl<'a> Search<'a> {
    /// Finds all that the values settle.
    pub(super) fn run(sources: &'a [Profile<'a>], targets: &'a [Profile<'a>]) -> Self {
        let mut search = Self {
            sources,
            targets,
            links: Vec::new(),
            is_used: vec![false; sources.len()],
            is_made: vec![false; targets.len()],
            rivals: vec![Vec::new(); targets.len()],
        };
        search.link_wholes(Effort::Plain);
        search.link_fused(Effort::Plain, |rank| rank > 1);
        search.link_wholes(Effort::Rotary);
        search.link_fused(Effort::Rotary, |rank| rank > 1);
        search.link_biases();
        search.link_fused(Effort::Rotary, |rank| rank == 1);
        search
    }

    pub(super) fn add(&mut self, link: Link) {
        for pair in link.pairs() {
            self.is_used[pair.source] = true;
            self.is_made[pair.target] = true;
            self.rivals[pair.target].clear();
        }
        self.links.push(link);
    }

    /// Whether the values can't be said to prefer `best`. A cast may round a constant to what is exactly another's.
    pub(super) fn is_rival(&self, pair: &Pair, best: &Pair) -> bool {
        let (source, target) = (&self.sources[pair.source], &self.targets[pair.target]);
        pair.rivals(best) || (target.is_constant && source.tensor.dtype != target.tensor.dtype)
    }

    /// A bias goes where its weight goes. Its own values may be zeros, which every split and order would suit.
    fn link_biases(&mut self) {
        let (source_places, target_places) = (places(self.sources), places(self.targets));
        let of_biases = |weights: &Pair| {
            let source = *source_places.get(bias_name(self.sources[weights.source].name())?.as_str())?;
            let target = *target_places.get(bias_name(self.targets[weights.target].name())?.as_str())?;
            let (&[_], &[len]) = (self.sources[source].shape(), self.targets[target].shape()) else { return None };
            let rotary = weights.rotary.map(|rotary| rotary.axis(0)).filter(|rotary| rotary.fits(len));
            (!self.is_made[target]).then_some(Pair { source, target, axes: vec![0], rotary, error: 0.0 })
        };
        let source_len = |pair: &Pair| self.sources[pair.source].shape()[0];
        let target_len = |pair: &Pair| self.targets[pair.target].shape()[0];

        let mut found = Vec::new();
        for link in &self.links {
            let Some(parts) = link.pairs().iter().map(of_biases).collect::<Option<Vec<_>>>() else { continue };
            let (first_source, first_target) = (source_len(&parts[0]), target_len(&parts[0]));
            match link {
                Link::Whole(_) if first_source == first_target => found.push(Link::Whole(parts[0].clone())),
                Link::Split { .. } if first_source == parts.iter().map(target_len).sum::<usize>() => {
                    found.push(Link::Split { axis: 0, parts });
                }
                Link::Join { .. } if first_target == parts.iter().map(source_len).sum::<usize>() => {
                    found.push(Link::Join { axis: 0, parts });
                }
                _ => {}
            }
        }
        for link in found {
            self.add(link);
        }
    }

    /// Chooses among sources of the same values. `by_name` has the source that names give each target, if they do.
    pub(super) fn choose_among_rivals(&mut self, by_name: &HashMap<String, String>) {
        // Values can't show which way round a symmetric matrix is, which matters only if others are turned.
        let others_turn = self.links.iter().flat_map(Link::pairs).any(Pair::moves_axes);
        let source_places = places(self.sources);
        for target in 0..self.targets.len() {
            let named = by_name.get(self.targets[target].name()).and_then(|name| source_places.get(name.as_str()));
            let of_name = named.map(|&source| self.rivals_from(source, target)).unwrap_or_default();
            let rivals = if of_name.is_empty() { &self.rivals[target] } else { &of_name };
            let Some(first) = rivals.first() else { continue };
            let is_as_first = |pair: &Pair| {
                let is_one_tensor = self.sources[pair.source].tensor == self.sources[first.source].tensor;
                is_one_tensor && (pair.axes == first.axes || !others_turn)
            };
            if rivals.iter().all(is_as_first) {
                self.add(Link::Whole(first.clone()));
            }
        }
        self.link_biases();
    }

    /// The target's rivals that have this source, though a constant's list has only the nearest of its rivals.
    fn rivals_from(&self, source: usize, target: usize) -> Vec<Pair> {
        let listed = &self.rivals[target];
        let mut pairs: Vec<Pair> = listed.iter().filter(|pair| pair.source == source).cloned().collect();
        if pairs.is_empty() && !listed.is_empty() && self.targets[target].is_constant {
            pairs = self.pairs_between(source, target);
            pairs.retain(|pair| listed.iter().all(|other| self.is_rival(pair, other)));
        }
        pairs
    }
}

fn places<'a>(profiles: &'a [Profile<'_>]) -> HashMap<&'a str, usize> {
    profiles.iter().map(Profile::name).zip(0..).collect()
}

/// The name of the bias that goes with a weight.
fn bias_name(weight: &str) -> Option<String> {
    let (layer, leaf) = weight.split_at(weight.rfind('.').map_or(0, |dot| dot + 1));
    let word = ["weight", "kernel"].into_iter().find(|word| leaf.contains(word))?;
    Some([layer, &leaf.replace(word, "bias")].concat())
}
