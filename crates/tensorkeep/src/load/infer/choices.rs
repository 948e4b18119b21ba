//! Questions about the layers that could pair, and that the evidence doesn't.

use alloc::{format, string::String, vec, vec::Vec};

use hashbrown::HashSet;
use tensorkeep_core::base::{IndexMap, Quoted};

use super::{
    assignments::{Candidacy, assignments, tangles},
    links::{self, Link},
    meaning::{Caveat, Layer, Projection, Role, vocabulary::HEAD_SIZES},
    pairing::{Dispute, Family, Grain, Pair, Pairing, RivalIndex, Side, State, align, families},
    proposal::{Answer, Doubt},
    sides::Sides,
    writing::{self, Groups, Rows},
};
use crate::{load::names::folded, rules::Rules};

/// Among more candidates or more wanted layers than this, a list of all the answers is no help.
pub(super) const MOST_CANDIDATES: usize = 12;
/// One question settles several layers if it has no more answers than this: all the orders of four.
const MOST_ASSIGNMENTS: usize = 24;
/// No attention has more heads than this.
const MOST_HEADS: usize = 128;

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

        let mut candidacies = Vec::new();
        let mut crowds: IndexMap<_, Vec<&Family<'_>>> = IndexMap::default();
        for (number, target) in targets.iter().enumerate() {
            // The question about gate and up has an answer that swaps them.
            if target.first.is_fusion()
                && target.first.role == Some(Role::Fused(vec![Projection::Up, Projection::Gate]))
            {
                continue;
            }
            let rivals = index.all_for(target);
            if rivals.len() > MOST_CANDIDATES {
                crowds.entry(&target.first.signature).or_default().push(target);
                continue;
            }
            for source in self.candidates(target, rivals, &sources) {
                let of_source = parts(sources[source].layers[0], &self.pairing.source);
                let of_target = parts(target.layers[0], &self.pairing.target);
                let of_target = of_target.into_iter().map(|layer| layer + self.pairing.source.layers.len());
                candidacies.push(Candidacy { source, target: number, takes: of_target.chain(of_source).collect() });
            }
        }

        for tangle in tangles(candidacies) {
            self.ask_about_tangle(&tangle, &sources, &targets);
        }
        for targets in crowds.into_values() {
            let candidates: Vec<_> = index.all_for(targets[0]).iter().map(|&source| &sources[source]).collect();
            self.ask_without_answers(&candidates, &targets);
        }
    }

    fn ask_about_tangle(&mut self, tangle: &[Candidacy], sources: &[Family<'_>], targets: &[Family<'_>]) {
        let by_target: Vec<&[Candidacy]> = tangle.chunk_by(|a, b| a.target == b.target).collect();
        let all_targets: Vec<&Family<'_>> = by_target.iter().map(|own| &targets[own[0].target]).collect();
        let mut numbers: Vec<usize> = tangle.iter().map(|candidacy| candidacy.source).collect();
        numbers.sort_unstable();
        numbers.dedup();
        let all_sources: Vec<&Family<'_>> = numbers.iter().map(|&source| &sources[source]).collect();
        if by_target.len() > MOST_CANDIDATES {
            return self.ask_without_answers(&all_sources, &all_targets);
        }

        let pairs = |candidacy: &Candidacy| self.pairs(&sources[candidacy.source], &targets[candidacy.target]);
        let may_move_rows = tangle.iter().any(|candidacy| !self.other_rows(&pairs(candidacy)).is_empty());
        let assignments = assignments(tangle).filter(|assignments| assignments.len() <= MOST_ASSIGNMENTS);
        let Some(assignments) = assignments.filter(|_| by_target.len() > 1 && !may_move_rows) else {
            for own in &by_target {
                let candidates: Vec<&Family<'_>> = own.iter().map(|candidacy| &sources[candidacy.source]).collect();
                self.ask_for_one(&candidates, &targets[own[0].target], by_target.len() == 1);
            }
            return;
        };

        let answer = |chosen: &Vec<&Candidacy>| {
            // Where nothing is left over, the last pair goes without saying.
            let is_whole = chosen.len() == all_targets.len() && chosen.len() == all_sources.len();
            let say = |candidacy: &&Candidacy| {
                let (source, target) = (&sources[candidacy.source], &targets[candidacy.target]);
                format!("{} is {}", self.source_label(source), self.target_label(target))
            };
            let said: Vec<String> = chosen[..chosen.len() - usize::from(is_whole)].iter().map(say).collect();
            self.answer(said.join(" and "), &chosen.iter().flat_map(|candidacy| pairs(candidacy)).collect::<Vec<_>>())
        };
        let is_affordable = self.sides.can_afford(assignments.len());
        let answers = assignments.iter().filter(|_| is_affordable).filter_map(answer).collect();
        let mut doubt = Doubt { answers, ..self.about(&all_sources, &all_targets) };
        doubt.question = which_is_which(&doubt) + warning(&all_sources, all_targets[0]);
        self.choices.doubts.push(doubt);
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
                Some((Role::Fused(parts), Role::Projection(Projection::Up)) | (Role::Projection(Projection::Up), Role::Fused(parts)))
                    if parts.contains(&Projection::Gate)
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

    /// `is_alone` says that no other layer of the model could need the candidates.
    fn ask_for_one(&mut self, candidates: &[&Family<'_>], target: &Family<'_>, is_alone: bool) {
        let mut doubt = self.about(candidates, &[target]);
        let wanted = self.target_label(target);
        let labels: Vec<String> = candidates.iter().map(|source| self.source_label(source)).collect();
        let is_same_layer = |source: &&Family<'_>| are_one_layer(source.first, target.first);
        doubt.question = match &labels[..] {
            [only]
                if is_same_layer(&candidates[0]) && !self.other_rows(&self.pairs(candidates[0], target)).is_empty() =>
            {
                format!("{only} matches {wanted}, but the names don't show the order of the rows; which is it?")
            }
            [only] => {
                format!("{only} has the shape of {wanted}, but their names are unrelated; are they the same layer?")
            }
            _ => format!("for {wanted}, these fit equally well: {}; which is it?", labels.join(", ")),
        };
        doubt.question += warning(candidates, target);
        if self.sides.can_afford(candidates.len() + 1) {
            for (source, label) in candidates.iter().zip(labels) {
                let pairs = self.pairs(source, target);
                doubt.answers.extend(self.answer(format!("it is {label}"), &pairs));
                for (how, rows) in self.other_rows(&pairs).into_iter().filter(|_| self.sides.can_afford(1)) {
                    let rules = writing::answer(&self.links(&pairs), rows, self.sides).ok();
                    doubt.answers.extend(rules.map(|rules| Answer::new(format!("it is {label}, {how}"), rules)));
                }
            }
            if is_alone && !candidates.iter().any(is_same_layer) {
                let mut tensors: Vec<usize> =
                    candidates.iter().flat_map(|source| tensors_of(&source.layers, &self.pairing.source)).collect();
                tensors.sort_unstable();
                tensors.dedup();
                let dropped = Quoted(&doubt.candidates);
                let meaning = format!("these are different layers: drop {dropped}, and leave {wanted} uninitialized");
                doubt.answers.push(Answer::new(meaning, self.sides.answer_for(&tensors, Rules::drop)));
            }
        }
        self.choices.doubts.push(doubt);
    }

    fn ask_direction(&mut self, Dispute { in_order, reversed, pinned }: &Dispute) {
        let (sources, targets): (Vec<usize>, Vec<usize>) =
            in_order.iter().map(|pair| (pair.source, pair.target)).unzip();
        let mut doubt = self.about_layers(&sources, &targets);
        let (wanted, candidates) = (Quoted(&doubt.wanted), Quoted(&doubt.candidates));
        doubt.question = format!(
            "{candidates} match {wanted}, but the two sides may number their blocks differently; which is which?"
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
        let rules = writing::answer(&self.links(pairs), Rows::AsTheyAre, self.sides).ok()?;
        (!rules.is_empty()).then(|| Answer::new(meaning, rules))
    }

    /// The other orders that the rows of these pairs may have, each with its words.
    fn other_rows(&self, pairs: &[Pair]) -> Vec<(String, Rows)> {
        let Some((source, target)) = pairs.first().map(|&pair| self.pairing.layers(pair)) else { return Vec::new() };
        let has_halves = |layer: &Layer<'_>| {
            layer.caveat == Some(Caveat::Halves) || matches!(&layer.role, Some(Role::Fused(parts)) if parts.len() == 2)
        };
        let has_outputs_first =
            source.bias_length().map_or(source.shape() == target.shape(), |rows| rows == source.shape()[0]);
        if !source.is_fusion()
            && (has_halves(source) || has_halves(target))
            && has_outputs_first
            && source.shape()[0] % 2 == 0
        {
            return vec![("with its two halves swapped".into(), Rows::Swapped)];
        }

        let is_interleaved = |layer: &Layer<'_>| layer.caveat == Some(Caveat::Interleaved);
        if is_interleaved(source) == is_interleaved(target) || source.shape() != target.shape() {
            return Vec::new();
        }
        let Some(rows) = rows_of_parts(source, &self.pairing.source)
            .or(rows_of_parts(target, &self.pairing.target))
            .or(rows_by_shape(source))
        else {
            return Vec::new();
        };
        let [queries, keys, values] = rows;
        let fits =
            |size: &&usize| **size < keys && rows.iter().all(|rows| rows % *size == 0) && queries / *size <= MOST_HEADS;
        let counts = HEAD_SIZES.iter().filter(fits).map(|size| keys / size);
        let grouped = |count: usize| {
            let groups = Groups { count, rows };
            let rows =
                if is_interleaved(source) { Rows::GroupedInSource(groups) } else { Rows::GroupedInModel(groups) };
            (
                format!(
                    "interleaved in {count} {}",
                    if queries == keys { "heads" } else { "groups, one for each key head" }
                ),
                rows,
            )
        };
        counts.filter(|count| queries % count == 0 && values % count == 0).map(grouped).collect()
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
        Some(Caveat::Halves) => " Code bases differ in which half comes first: shift or scale, gate or up.",
        Some(Caveat::BurnNorm) => " Burn's layers run their norms in order, but with `norm_first` the last runs first.",
        None => "",
    }
}

/// Whether the names show that the model needs this layer, so that the question is only how to read it.
fn are_one_layer(source: &Layer<'_>, target: &Layer<'_>) -> bool {
    let roles = source.role.as_ref().zip(target.role.as_ref());
    let have_one_role = roles.is_some_and(|(a, b)| a.confirms(b) && !matches!(a, Role::Head | Role::TaskHead));
    have_one_role || [source, target].iter().any(|layer| layer.is_fusion() || layer.caveat.is_some())
}

/// How many rows the queries, the keys and the values of a fusion have.
fn rows_of_parts(layer: &Layer<'_>, side: &Side<'_>) -> Option<[usize; 3]> {
    let &[query, key, value] = &layer.parts[..] else { return None };
    let rows = [query, key, value].map(|part| side.layers[part].shape()[0]);
    (rows.iter().sum::<usize>() == layer.shape()[0]).then_some(rows)
}

/// The same for a fused layer, if there are as many queries as inputs.
fn rows_by_shape(layer: &Layer<'_>) -> Option<[usize; 3]> {
    let &[rows, width, ..] = layer.shape() else { return None };
    let others = rows.checked_sub(width).filter(|others| others % 2 == 0)?;
    Some([width, others / 2, others / 2])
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

/// A fusion's parts, or else the layer itself.
fn parts(layer: usize, side: &Side<'_>) -> Vec<usize> {
    if side.layers[layer].is_fusion() { side.layers[layer].parts.clone() } else { vec![layer] }
}

/// The layers, with each fusion as its parts.
fn real_layers<'a>(layers: &[usize], side: &Side<'a>) -> impl Iterator<Item = &'a Layer<'a>> {
    layers.iter().flat_map(|&layer| parts(layer, side)).map(|layer| &side.layers[layer])
}

fn tensors_of(layers: &[usize], side: &Side<'_>) -> impl Iterator<Item = usize> {
    real_layers(layers, side).flat_map(|layer| &layer.members).map(|member| member.tensor)
}
