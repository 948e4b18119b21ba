//! Pairing the families whose names differ.
//!
//! Two families pair only if each beats every rival of its shape for the other. Rivals that are paired already still
//! count, so two layers never pair just because they are the last of their shape.

use alloc::vec::Vec;

use hashbrown::HashMap;

use super::{
    alignment::{Alignment, Way, align},
    evidence::{Evidence, Neighbours, Profile, Symbols},
    families::{Family, Grain, RivalIndex, families},
    state::{Pairing, Side, State},
};
use crate::meaning::{Layer, Lexicon, Role, Signature};

/// Each round's pairs are evidence for their neighbours in the next. Real models take two or three.
const MOST_ROUNDS: usize = 8;

pub(super) fn pair(pairing: &mut Pairing<'_>, lexicon: &Lexicon) {
    for grain in [Grain::AllNumbers, Grain::Indexes, Grain::Single] {
        for _ in 0..MOST_ROUNDS {
            if !has_free_layers(&pairing.source) || !has_free_layers(&pairing.target) {
                return;
            }
            let winners = Round::new(pairing, grain, lexicon).winners();
            if winners.is_empty() {
                break;
            }
            for alignment in winners {
                // A layer may have won both alone and as a part of a fusion.
                if alignment.pairs.iter().all(|&pair| pairing.is_free(pair)) {
                    pairing.accept(alignment);
                }
            }
        }
    }
}

fn has_free_layers(side: &Side<'_>) -> bool {
    (0..side.layers.len()).any(|layer| side.state(layer) == State::Free)
}

/// One side's families, ready to be compared.
struct Field<'a> {
    families: Vec<Family<'a>>,
    profiles: Vec<Profile<'a>>,
    index: RivalIndex<'a>,
    /// How many layers have each signature, among those within blocks and among the others.
    counts: HashMap<(&'a Signature<'a>, bool), usize>,
    /// How many have each signature and length of bias.
    counts_by_bias: HashMap<(&'a Signature<'a>, Option<usize>), usize>,
}

impl<'a> Field<'a> {
    fn new(side: &Side<'a>, grain: Grain, lexicon: &Lexicon, symbols: &mut Symbols) -> Self {
        let families = families(side, grain);
        let profile = |family: &Family<'a>| Profile::new(family.first, family.layers.len(), lexicon, symbols);
        let profiles = families.iter().map(profile).collect();
        let (mut counts, mut counts_by_bias) = (HashMap::new(), HashMap::new());
        for layer in side.layers.iter().filter(|layer| !layer.is_fusion()) {
            *counts.entry((&layer.signature, layer.block.is_some())).or_default() += 1;
            *counts_by_bias.entry((&layer.signature, layer.bias_length())).or_default() += 1;
        }
        Self { index: RivalIndex::new(&families, side.layers), families, profiles, counts, counts_by_bias }
    }

    fn is_only_one_of_its_shape(&self, layer: &'a Layer<'a>) -> bool {
        let count = |is_in_block| self.counts.get(&(&layer.signature, is_in_block)).copied().unwrap_or(0);
        let with_bias = |length| self.counts_by_bias.get(&(&layer.signature, length)).copied().unwrap_or(0);
        match layer.bias_length() {
            Some(length) => with_bias(Some(length)) + with_bias(None) == 1,
            None => count(false) + count(true) == 1,
        }
    }

    fn is_only_norm_outside_blocks(&self, layer: &'a Layer<'a>) -> bool {
        let is_norm = layer.shape().len() == 1 && !layer.is_bare;
        is_norm && layer.block.is_none() && self.counts.get(&(&layer.signature, false)) == Some(&1)
    }
}

/// A family that could be the partner of another.
struct Contender {
    family: usize,
    is_free: bool,
    evidence: Evidence,
}

/// How well the shapes of two families go together.
#[derive(Clone, Copy, PartialEq)]
enum Fit {
    Whole,
    /// Most layers have a like. One side may name a layer otherwise in a few blocks, so this is still a rival.
    Most,
    None,
}

struct Round<'p, 'a> {
    pairing: &'p Pairing<'a>,
    sources: Field<'a>,
    targets: Field<'a>,
    neighbours: Neighbours,
}

impl<'p, 'a> Round<'p, 'a> {
    fn new(pairing: &'p Pairing<'a>, grain: Grain, lexicon: &Lexicon) -> Self {
        let symbols = &mut Symbols::default();
        Self {
            pairing,
            sources: Field::new(&pairing.source, grain, lexicon, symbols),
            targets: Field::new(&pairing.target, grain, lexicon, symbols),
            neighbours: Neighbours::new(pairing, symbols),
        }
    }

    fn winners(&self) -> Vec<Alignment> {
        let free =
            (0..self.targets.families.len()).filter(|&target| self.targets.families[target].state == State::Free);
        free.filter_map(|target| self.partner_of(target)).collect()
    }

    fn partner_of(&self, target: usize) -> Option<Alignment> {
        let rivals = self.sources.index.rivals_for(&self.targets.families[target], self.pairing.target.layers)?;
        let sources = contenders(&rivals, &self.sources, |source| self.weigh(source, target));
        let &Contender { family: source, evidence, .. } = winner(&sources, |source| self.fit(source, target))?;

        let rivals = self.targets.index.rivals_for(&self.sources.families[source], self.pairing.source.layers)?;
        let targets = contenders(&rivals, &self.targets, |target| self.weigh(source, target));
        if winner(&targets, |target| self.fit(source, target))?.family != target {
            return None;
        }
        let alignment = self.align(source, target)?;
        self.is_enough(&alignment, evidence).then_some(alignment)
    }

    fn fit(&self, source: usize, target: usize) -> Fit {
        if self.align(source, target).is_some() {
            return Fit::Whole;
        }
        let (sources, targets) = (&self.sources.families[source].layers, &self.targets.families[target].layers);
        let is_most = |count: usize| 3 * count >= 2 * sources.len().max(targets.len());
        if !is_most(sources.len().min(targets.len())) || sources.len() == 1 {
            return Fit::None;
        }
        let mut balance: HashMap<&Signature<'_>, isize> = HashMap::new();
        for &source in sources {
            *balance.entry(&self.pairing.source.layers[source].signature).or_default() += 1;
        }
        for &target in targets {
            *balance.entry(&self.pairing.target.layers[target].signature).or_default() -= 1;
        }
        let unshared: usize = balance.into_values().map(|surplus| surplus.max(0).unsigned_abs()).sum();
        if is_most(sources.len() - unshared) { Fit::Most } else { Fit::None }
    }

    fn weigh(&self, source: usize, target: usize) -> Option<Evidence> {
        Evidence::weigh(&self.sources.profiles[source], &self.targets.profiles[target], &self.neighbours)
    }

    fn align(&self, source: usize, target: usize) -> Option<Alignment> {
        align(self.pairing, &self.sources.families[source].layers, &self.targets.families[target].layers)
    }

    /// Whether the evidence is enough for two families that have no better rivals.
    fn is_enough(&self, alignment: &Alignment, evidence: Evidence) -> bool {
        if alignment.way != Way::InOrder {
            return evidence.same_role || evidence.same_name || (evidence.same_length && evidence.is_positive());
        }
        let (source, target) = self.pairing.layers(alignment.pairs[0]);
        // These are often left over, and any other layer of their shape would be a wrong partner.
        let is_spare = |layer: &Layer<'_>| matches!(layer.role, Some(Role::Pooler | Role::TaskHead));
        if is_spare(source) || is_spare(target) {
            return evidence.same_role;
        }
        let shapes_tell = alignment.pairs.len() > 1
            || (self.sources.is_only_one_of_its_shape(source) && self.targets.is_only_one_of_its_shape(target))
            || (self.sources.is_only_norm_outside_blocks(source) && self.targets.is_only_norm_outside_blocks(target));
        evidence.is_positive() || shapes_tell
    }
}

fn contenders(rivals: &[usize], field: &Field<'_>, weigh: impl Fn(usize) -> Option<Evidence>) -> Vec<Contender> {
    let contender = |&family: &usize| {
        Some(Contender { family, is_free: field.families[family].state == State::Free, evidence: weigh(family)? })
    };
    rivals.iter().filter_map(contender).collect()
}

/// The free contender that fits wholly and beats all others that fit at all. `fit` is costly to ask.
fn winner(contenders: &[Contender], fit: impl Fn(usize) -> Fit) -> Option<&Contender> {
    let mut best: Option<&Contender> = None;
    for contender in contenders.iter().filter(|contender| contender.is_free) {
        if best.is_none_or(|best| contender.evidence.beats(&best.evidence)) && fit(contender.family) == Fit::Whole {
            best = Some(contender);
        }
    }
    let best = best?;
    let is_beaten = |rival: &Contender| {
        // Of two towers with the same parts, one may be named and the other not. The roles then pair the second.
        let is_out_of_the_way = best.evidence.same_role && !rival.is_free && !rival.evidence.beats(&best.evidence);
        // What is paired in another module says nothing against the best of a module that is paired.
        let is_elsewhere = best.evidence.same_module && !rival.is_free && !rival.evidence.same_module;
        is_out_of_the_way
            || (is_elsewhere && !rival.evidence.same_role && !rival.evidence.same_name)
            || best.evidence.beats_by_names(&rival.evidence)
            || match fit(rival.family) {
                Fit::None => true,
                Fit::Most => !rival.is_free,
                Fit::Whole => best.evidence.beats(&rival.evidence),
            }
    };
    contenders.iter().filter(|rival| rival.family != best.family).all(is_beaten).then_some(best)
}
