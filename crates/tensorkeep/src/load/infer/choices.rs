//! Questions about the layers that could pair, and that the evidence doesn't.

use alloc::{format, string::String, vec, vec::Vec};

use hashbrown::HashSet;
use tensorkeep_core::base::{IndexMap, Quoted};

use super::{
    links::{self, Link},
    meaning::{Caveat, Layer, Projection, Role, vocabulary::HEAD_SIZES},
    pairing::{Dispute, Family, Grain, Pair, Pairing, RivalIndex, Side, State, align, families},
    proposal::{Answer, Doubt},
    sides::Sides,
    writing::{self, Interleaving},
};
use crate::{load::names::folded, rules::Rules};

/// Among more candidates or more wanted layers than this, a list of all the answers is no help.
const MOST_CANDIDATES: usize = 12;

/// The questions, and the tensors that they are about.
#[derive(Default)]
pub(super) struct Choices {
    pub(super) doubts: Vec<Doubt>,
    pub(super) sources: HashSet<usize>,
    pub(super) wanted: HashSet<usize>,
}

pub(super) fn choices(pairing: &Pairing<'_>, sides: &Sides<'_>) -> Choices {
    let mut asker = Asker { pairing, sides, choices: Choices::default() };
    for dispute in &pairing.disputes {
        asker.ask_direction(dispute);
    }
    for grain in [Grain::Indexes, Grain::AllNumbers, Grain::Single] {
        asker.ask_which(grain);
    }
    asker.choices
}

struct Asker<'a> {
    pairing: &'a Pairing<'a>,
    sides: &'a Sides<'a>,
    choices: Choices,
}

impl<'a> Asker<'a> {
    /// Asks about each open family of the model that has candidates.
    fn ask_which(&mut self, grain: Grain) {
        let sources = open_families(&self.pairing.source, grain, &self.choices.sources);
        let targets = open_families(&self.pairing.target, grain, &self.choices.wanted);
        let index = RivalIndex::new(&sources, self.pairing.source.layers);

        // The families that have the same candidates.
        let mut tangles: IndexMap<Vec<usize>, Vec<&Family<'_>>> = IndexMap::default();
        let mut crowds: IndexMap<_, Vec<&Family<'_>>> = IndexMap::default();
        for target in &targets {
            let rivals = index.all_for(target);
            if rivals.len() > MOST_CANDIDATES {
                crowds.entry(&target.first.signature).or_default().push(target);
                continue;
            }
            let candidates = self.candidates(target, rivals, &sources);
            if !candidates.is_empty() {
                tangles.entry(candidates).or_default().push(target);
            }
        }

        for (candidates, targets) in tangles {
            let candidates: Vec<&Family<'_>> = candidates.into_iter().map(|source| &sources[source]).collect();
            if let ([a, b], [x, y]) = (&candidates[..], &targets[..]) {
                self.ask_which_is_which([a, b], [x, y]);
            } else if targets.len() > MOST_CANDIDATES {
                self.ask_without_answers(&candidates, &targets);
            } else {
                targets.into_iter().for_each(|target| self.ask_for_one(&candidates, target));
            }
        }
        for targets in crowds.into_values() {
            let candidates: Vec<_> = index.all_for(targets[0]).iter().map(|&source| &sources[source]).collect();
            self.ask_without_answers(&candidates, &targets);
        }
    }

    fn ask_without_answers(&mut self, candidates: &[&Family<'_>], targets: &[&Family<'_>]) {
        let mut doubt = self.about(candidates, targets);
        doubt.question = which_is_which(&doubt);
        self.choices.doubts.push(doubt);
    }

    /// The rivals whose shapes fit. Those of another role count only if there are no others.
    fn candidates(&self, target: &Family<'_>, rivals: &[usize], sources: &[Family<'_>]) -> Vec<usize> {
        let fits = |&source: &usize| align(self.pairing, &sources[source].layers, &target.layers).is_some();
        let fitting: Vec<usize> = rivals.iter().copied().filter(fits).collect();
        let is_plausible = |&source: &usize| {
            let source = sources[source].first;
            let roles = source.role.as_ref().zip(target.first.role.as_ref());
            let order_is_open = [source.caveat, target.first.caveat].contains(&Some(Caveat::BurnNorm))
                && matches!(roles, Some((Role::BlockNorm(..), Role::BlockNorm(..))));
            // Some code fuses the gate into the layer that it still calls `up`.
            let may_hide_gate = matches!(
                roles,
                Some(
                    (Role::Fused(_), Role::Projection(Projection::Up))
                        | (Role::Projection(Projection::Up), Role::Fused(_))
                )
            );
            may_hide_gate
                || source.path == target.first.path
                || order_is_open
                || !roles.is_some_and(|(a, b)| a.contradicts(b))
        };
        let plausible: Vec<usize> = fitting.iter().copied().filter(is_plausible).collect();
        // A fusion is only a guess at what the other side might have, so a role against it rules it out.
        let is_real = |&source: &usize| !sources[source].first.is_fusion() && !target.first.is_fusion();
        if plausible.is_empty() { fitting.into_iter().filter(is_real).collect() } else { plausible }
    }

    fn ask_which_is_which(&mut self, [a, b]: [&Family<'_>; 2], [x, y]: [&Family<'_>; 2]) {
        if [a, b, x, y].iter().any(|family| family.first.is_fusion()) {
            self.ask_for_one(&[a, b], x);
            return self.ask_for_one(&[a, b], y);
        }
        let mut doubt = self.about(&[a, b], &[x, y]);
        doubt.question = which_is_which(&doubt) + warning(&[a, b], x);
        if self.sides.can_afford(2) {
            for (first, second) in [(a, b), (b, a)] {
                let meaning = format!("{} is {}", self.source_label(first), self.target_label(x));
                doubt.answers.extend(self.answer(meaning, &[self.pairs(first, x), self.pairs(second, y)].concat()));
            }
        }
        self.choices.doubts.push(doubt);
    }

    fn ask_for_one(&mut self, candidates: &[&Family<'_>], target: &Family<'_>) {
        let mut doubt = self.about(candidates, &[target]);
        let wanted = self.target_label(target);
        let labels: Vec<String> = candidates.iter().map(|source| self.source_label(source)).collect();
        doubt.question = match &labels[..] {
            [only] => {
                format!("{only} has the shape of {wanted}, but the names don't show that they are alike; are they?")
            }
            _ => format!("for {wanted}, these fit equally well: {}; which is it?", labels.join(", ")),
        };
        doubt.question += warning(candidates, target);
        if self.sides.can_afford(candidates.len() + 1) {
            for (source, label) in candidates.iter().zip(labels) {
                let pairs = self.pairs(source, target);
                doubt.answers.extend(self.answer(format!("it is {label}"), &pairs));
                doubt.answers.extend(self.interleaved_answers(&label, &pairs));
            }
            let mut tensors: Vec<usize> =
                candidates.iter().flat_map(|source| tensors_of(&source.layers, &self.pairing.source)).collect();
            tensors.sort_unstable();
            tensors.dedup();
            let meaning = "the checkpoint doesn't have it, and the model doesn't need what it has";
            doubt.answers.push(Answer::new(meaning, self.sides.answer_for(&tensors, Rules::drop)));
        }
        self.choices.doubts.push(doubt);
    }

    fn ask_direction(&mut self, Dispute { in_order, reversed, pinned }: &Dispute) {
        let (sources, targets): (Vec<usize>, Vec<usize>) =
            in_order.iter().map(|pair| (pair.source, pair.target)).unzip();
        let mut doubt = self.about_layers(&sources, &targets);
        let (wanted, candidates) = (Quoted(&doubt.wanted), Quoted(&doubt.candidates));
        doubt.question = format!(
            "{candidates} would be {wanted}, but the two sides may number their blocks differently; which is which?"
        );
        let directions = [("they run in the same order", Some(in_order)), ("one runs backwards", reversed.as_ref())];
        if self.sides.can_afford(2) {
            for (meaning, pairs) in directions {
                doubt
                    .answers
                    .extend(pairs.and_then(|pairs| self.answer(meaning.into(), &[&pairs[..], pinned].concat())));
            }
        }
        self.choices.doubts.push(doubt);
    }

    fn pairs(&self, source: &Family<'_>, target: &Family<'_>) -> Vec<Pair> {
        align(self.pairing, &source.layers, &target.layers).map(|alignment| alignment.pairs).unwrap_or_default()
    }

    /// The rules that give these pairs, if there are any.
    fn answer(&self, meaning: String, pairs: &[Pair]) -> Option<Answer> {
        let rules = writing::answer(&self.links(pairs), Interleaving::None, self.sides).ok()?;
        (!rules.is_empty()).then(|| Answer::new(meaning, rules))
    }

    /// An answer for each usual size of a head, if one side of the pairs may interleave three equal parts.
    fn interleaved_answers(&self, label: &str, pairs: &[Pair]) -> Vec<Answer> {
        let Some((source, target)) = pairs.first().map(|&pair| self.pairing.layers(pair)) else { return Vec::new() };
        let &[rows, width, ..] = source.shape() else { return Vec::new() };
        if !one_may_interleave(source, target) || rows != 3 * width || source.shape() != target.shape() {
            return Vec::new();
        }
        let links = self.links(pairs);
        let answer = |&size: &usize| {
            let heads = width / size;
            let interleaving =
                if source.caveat.is_some() { Interleaving::InSource(heads) } else { Interleaving::InModel(heads) };
            let rules = writing::answer(&links, interleaving, self.sides).ok()?;
            Some(Answer::new(format!("it is {label}, interleaved in {heads} heads"), rules))
        };
        let sizes = HEAD_SIZES.iter().filter(|&&size| size < width && width.is_multiple_of(size));
        sizes.filter(|_| self.sides.can_afford(1)).filter_map(answer).collect()
    }

    fn links(&self, pairs: &[Pair]) -> Vec<Link> {
        pairs.iter().flat_map(|&pair| links::of_pair(self.pairing, pair, self.sides)).collect()
    }

    /// A doubt without its words yet.
    fn about(&mut self, sources: &[&Family<'_>], targets: &[&Family<'_>]) -> Doubt {
        let layers =
            |families: &[&Family<'_>]| families.iter().flat_map(|family| family.layers.clone()).collect::<Vec<_>>();
        self.about_layers(&layers(sources), &layers(targets))
    }

    fn about_layers(&mut self, sources: &[usize], targets: &[usize]) -> Doubt {
        self.choices.sources.extend(tensors_of(sources, &self.pairing.source));
        self.choices.wanted.extend(tensors_of(targets, &self.pairing.target));
        let (candidates, wanted) = (self.source_paths(sources), self.target_paths(targets));
        Doubt { wanted, candidates, ..Doubt::without_answers(String::new()) }
    }

    /// As the given checkpoint has them.
    fn source_paths(&self, layers: &[usize]) -> Vec<String> {
        let given_path = |layer: &Layer<'_>| {
            let tensor = layer.members[0].tensor;
            let given = self.sides.given_name(tensor);
            given.strip_suffix(&self.sides.sources[tensor].name()[layer.path.len()..]).unwrap_or(given)
        };
        folded(real_layers(layers, &self.pairing.source).map(given_path))
    }

    fn target_paths(&self, layers: &[usize]) -> Vec<String> {
        folded(real_layers(layers, &self.pairing.target).map(|layer| layer.path))
    }

    fn source_label(&self, family: &Family<'_>) -> String {
        label(family, &self.source_paths(&family.layers))
    }

    fn target_label(&self, family: &Family<'_>) -> String {
        label(family, &self.target_paths(&family.layers))
    }
}

fn which_is_which(Doubt { wanted, candidates, .. }: &Doubt) -> String {
    format!("for {}, these fit equally well: {}; which is which?", Quoted(wanted), Quoted(candidates))
}

/// What to know before answering, if the obvious answer may be wrong.
fn warning(candidates: &[&Family<'_>], target: &Family<'_>) -> &'static str {
    match candidates.iter().chain([&target]).find_map(|family| family.first.caveat) {
        Some(Caveat::Interleaved) => " Some code keeps each head's query, key and value together under such a name.",
        Some(Caveat::BurnNorm) => " Burn's layers run their norms in order, but with `norm_first` the last runs first.",
        None => "",
    }
}

fn one_may_interleave(a: &Layer<'_>, b: &Layer<'_>) -> bool {
    (a.caveat == Some(Caveat::Interleaved)) != (b.caveat == Some(Caveat::Interleaved))
}

fn label(family: &Family<'_>, paths: &[String]) -> String {
    let separator = if family.first.is_fusion() { "` + `" } else { "`, `" };
    format!("`{}`", paths.join(separator))
}

/// The families that are not paired, and not among the tensors that a question is about already.
fn open_families<'a>(side: &Side<'a>, grain: Grain, asked: &HashSet<usize>) -> Vec<Family<'a>> {
    let mut open = families(side, grain);
    open.retain(|family| {
        family.state != State::Paired && !tensors_of(&family.layers, side).any(|tensor| asked.contains(&tensor))
    });
    open
}

/// The layers, with each fusion as its parts.
fn real_layers<'a>(layers: &[usize], side: &Side<'a>) -> impl Iterator<Item = &'a Layer<'a>> {
    let all = side.layers;
    let parts = move |&layer: &usize| if all[layer].is_fusion() { all[layer].parts.clone() } else { vec![layer] };
    layers.iter().flat_map(parts).map(move |layer| &all[layer])
}

fn tensors_of(layers: &[usize], side: &Side<'_>) -> impl Iterator<Item = usize> {
    real_layers(layers, side).flat_map(|layer| &layer.members).map(|member| member.tensor)
}
