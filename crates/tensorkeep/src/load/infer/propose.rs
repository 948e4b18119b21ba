//! The steps of inference, in order.

use alloc::{
    string::{String, ToString},
    vec::Vec,
};

use hashbrown::{HashMap, HashSet};

use super::{
    frame::{self, Accepted},
    globs::cover,
    names::{Indexes, folded, join, split_leaf, template},
    pairing::{Pairing, Tangle},
    proposal::{Doubt, Proposal, Question},
    renames, splits,
    wanted::{Wanted, wanted},
};
use crate::{
    base::{Convention, ParamId},
    checkpoint::Checkpoint,
    load::{LayerKind, Slot, is_bookkeeping, rotary},
    rules::Rules,
    tensor::{Mark, Tensor},
};

impl Checkpoint {
    /// Works out rules that give this checkpoint the names and shapes of `target`, whose values are ignored.
    pub fn fit(&self, target: &Checkpoint) -> Proposal {
        let ties = target.ties();
        let ids: HashMap<&str, ParamId> =
            ties.iter().zip(0..).flat_map(|(names, id)| names.iter().map(move |&name| (name, id.into()))).collect();
        let slot = |tensor: &Tensor| Slot {
            id: ids.get(tensor.name()).copied(),
            ..Slot::new(tensor.name(), tensor.dtype, tensor.shape.to_vec())
        };
        let mut proposal =
            propose(self, &target.tensors().iter().map(slot).collect::<Vec<_>>(), target.convention, false);
        rotary::complete_fit(&mut proposal, self, target);
        if let Some(convention) = target.convention.filter(|_| proposal.unmatched.is_empty())
            && self.apply(&proposal.rules).is_ok_and(|result| result.convention != Some(convention))
            && !proposal.rules.is_empty()
        {
            proposal.rules = proposal.rules.convention("*", convention);
        }
        proposal
    }
}

/// A checkpoint, and the rules that have made it so far.
struct Draft {
    checkpoint: Checkpoint,
    rules: Rules,
}

impl Draft {
    /// Takes on the rules if they apply, and `is_better` likes the result.
    fn attempt(&mut self, rules: Rules, is_better: impl FnOnce(&Checkpoint) -> bool) -> bool {
        let result = (!rules.is_empty()).then(|| self.checkpoint.apply(&rules).ok()).flatten().filter(is_better);
        result.map(|checkpoint| *self = Self { checkpoint, rules: self.rules.clone().then(rules) }).is_some()
    }
}

/// `convention` is the model's, if the planner doesn't turn its weights itself.
pub(crate) fn propose(
    checkpoint: &Checkpoint,
    slots: &[Slot],
    convention: Option<Convention>,
    skips_bookkeeping: bool,
) -> Proposal {
    let (accepted, mut draft) = (Accepted::new(slots), Draft { checkpoint: checkpoint.clone(), rules: Rules::new() });
    match accepted.prefix(checkpoint, slots.len()) {
        Ok(rule) => draft.attempt(rule, |_| true),
        Err(doubt) => {
            return Proposal {
                doubts: [doubt].into(),
                unmatched: slots.iter().map(|slot| slot.path.clone()).collect(),
                ..Proposal::default()
            };
        }
    };
    for rule in frame::renumberings(&draft.checkpoint) {
        let before = accepted.count(&draft.checkpoint);
        draft.attempt(rule, |result| accepted.count(result) > before);
    }

    let ignored = |name: &str| skips_bookkeeping && is_bookkeeping(name);
    let mut may_split = true;
    loop {
        let sources = draft.checkpoint.clone();
        let wanted = wanted(&sources, slots);
        let mut pairing = Pairing::new(sources.tensors(), &wanted, ignored);
        let tangles = pairing.run();
        if !(core::mem::take(&mut may_split)
            && draft.attempt(splits::splits(sources.tensors(), &wanted, &pairing), |_| true))
        {
            let crosses = sources.convention.zip(convention).is_some_and(|(from, to)| from != to);
            return Finish { draft, sources: sources.tensors(), wanted: &wanted, pairing, doubts: Vec::new() }
                .run(&tangles, crosses);
        }
    }
}

/// From pairs to rules.
struct Finish<'a> {
    draft: Draft,
    sources: &'a [Tensor],
    wanted: &'a [Wanted<'a>],
    pairing: Pairing<'a>,
    doubts: Vec<Doubt>,
}

impl<'a> Finish<'a> {
    /// `crosses` says that the checkpoint's convention is known not to be the model's.
    fn run(mut self, tangles: &[Tangle], crosses: bool) -> Proposal {
        let mut goals: Vec<Option<&str>> = self.sources.iter().map(|tensor| Some(tensor.name())).collect();
        self.pairs().for_each(|(source, wanted)| goals[source] = Some(wanted.name));
        self.doubts = tangles.iter().map(|tangle| self.which(tangle)).collect();
        let ties = self.ties(tangles);

        // Leftovers are dropped only once every parameter is accounted for: until then they may be what is missing.
        let in_doubt: HashSet<usize> =
            tangles.iter().flat_map(|tangle| tangle.candidates.iter().flatten()).copied().collect();
        let explained = tangles.iter().flat_map(|tangle| &tangle.wanted).map(Vec::len).sum::<usize>() + ties.1;
        if self.pairing.source_of.iter().filter(|source| source.is_none()).count() == explained {
            let spare: Vec<_> = (0..goals.len())
                .filter(|index| self.pairing.free_sources[*index] && !in_doubt.contains(index))
                .collect();
            let names: Vec<_> = spare.iter().map(|&index| self.sources[index].name()).collect();
            if self.draft.attempt(
                cover(&names, self.sources.iter().map(Tensor::name)).into_iter().fold(Rules::new(), Rules::drop),
                |_| true,
            ) {
                spare.into_iter().for_each(|index| goals[index] = None);
            }
        }
        self.rename(&goals.into_iter().flatten().collect::<Vec<_>>());
        self.draft.attempt(ties.0, |_| true);
        let doubtful = self.transpose(crosses);

        let result = &self.draft.checkpoint;
        let is_provided = |wanted: &Wanted<'_>| {
            result.get(wanted.name).is_some_and(|tensor| wanted.fits(&tensor.shape)) && !doubtful.contains(wanted.name)
        };
        let unmatched =
            self.wanted.iter().filter(|wanted| !is_provided(wanted)).map(|wanted| wanted.name.into()).collect();
        Proposal { rules: self.draft.rules, doubts: self.doubts, unmatched, ..Proposal::default() }
    }

    fn pairs(&self) -> impl Iterator<Item = (usize, &'a Wanted<'a>)> {
        self.pairing.source_of.iter().zip(self.wanted).filter_map(|(source, wanted)| Some(((*source)?, wanted)))
    }

    fn which(&self, tangle: &Tangle) -> Doubt {
        let label = |names: Vec<&str>| {
            let is_whole_layer = names.len() > 1 && split_leaf(names[0]).0 == split_leaf(names[1]).0;
            let mut units: Vec<_> =
                names.iter().map(|&name| if is_whole_layer { split_leaf(name).0 } else { name }).collect();
            units.dedup();
            folded(units)
        };
        let wanted = tangle
            .wanted
            .iter()
            .flat_map(|family| label(family.iter().map(|&index| self.wanted[index].name).collect()));
        let candidates = tangle
            .candidates
            .iter()
            .flat_map(|family| label(family.iter().map(|&index| self.sources[index].name()).collect()));
        let by_order = (tangle.wanted.len() == tangle.candidates.len()
            && tangle.wanted[0].len() == tangle.candidates[0].len())
        .then(|| {
            let mut names: Vec<String> = self.sources.iter().map(|tensor| tensor.name().into()).collect();
            let mut goals = names.clone();
            tangle.candidates[0]
                .iter()
                .zip(&tangle.wanted[0])
                .for_each(|(&source, &wanted)| goals[source] = self.wanted[wanted].name.into());
            renames::rename(Rules::new(), &mut names, &goals)
        });
        // Most safetensors files are sorted by type and then by name, and have lost the order of the model.
        let is_sorted = |tensors: &[Tensor]| tensors.is_sorted_by_key(Tensor::name);
        let has_order = !self.sources.chunk_by(|a, b| a.dtype == b.dtype).all(is_sorted) && self.doubts.len() < 8;
        Doubt {
            wanted: wanted.collect(),
            candidates: candidates.collect(),
            question: Question::Which(by_order.filter(|rules| has_order && !rules.is_empty())),
        }
    }

    /// Rules for the ties that the model shows by its ids, and how many parameters they or a doubt account for.
    fn ties(&mut self, tangles: &[Tangle]) -> (Rules, usize) {
        let in_doubt: HashSet<usize> =
            tangles.iter().flat_map(|tangle| tangle.wanted.iter().flatten()).copied().collect();
        let by_id: HashMap<_, _> = self.pairs().filter_map(|(_, wanted)| Some((wanted.slot.id?, wanted))).collect();
        let is_table = |wanted: &&Wanted<'_>| {
            wanted.slot.layer == LayerKind::Embedding
                || (wanted.slot.layer == LayerKind::Other && wanted.name.contains("emb"))
        };
        let tables: Vec<_> = self.pairs().map(|(_, wanted)| wanted).filter(is_table).take(16).collect();
        let (mut rules, mut count) = (Rules::new(), 0);
        for (_, missing) in self
            .wanted
            .iter()
            .enumerate()
            .filter(|(index, _)| self.pairing.free_wanted[*index] && !in_doubt.contains(index))
        {
            if let Some(twin) = missing.slot.id.and_then(|id| by_id.get(&id)).filter(|twin| missing.fits(&twin.shape)) {
                (rules, count) = (rules.tie(missing.name, twin.name), count + 1);
            } else if let Some(table) =
                tables.iter().find(|table| missing.shape.len() == 2 && missing.fits(&table.shape))
            {
                let question = Question::Tie(Rules::new().tie(missing.name, table.name));
                self.doubts.push(Doubt {
                    wanted: [missing.name.into()].into(),
                    candidates: [table.name.into()].into(),
                    question,
                });
                count += 1;
            }
        }
        (rules, count)
    }

    /// Takes the draft's tensors to `goals`: first their indexes, then their layers, then their last segments.
    fn rename(&mut self, goals: &[&str]) {
        let in_step = |checkpoint: &Checkpoint| {
            let numbers = |name| template(name, Indexes::All).1;
            checkpoint
                .tensors()
                .iter()
                .zip(goals)
                .map(|(tensor, goal)| numbers(tensor.name()) == numbers(goal))
                .collect::<Vec<_>>()
        };
        for rule in frame::renumberings(&self.draft.checkpoint) {
            let before = in_step(&self.draft.checkpoint);
            self.draft.attempt(rule, |result| {
                let after = in_step(result);
                after != before && before.iter().zip(after).all(|(&before, after)| after || !before)
            });
        }

        let start: Vec<String> = self.draft.checkpoint.tensors().iter().map(|tensor| tensor.name().into()).collect();
        let mut halfway: Vec<String> =
            start.iter().zip(goals).map(|(name, goal)| join(split_leaf(goal).0, split_leaf(name).1)).collect();
        let mut goals: Vec<String> = goals.iter().map(ToString::to_string).collect();
        // Bookkeeping follows its layer, so that one rule can take the whole layer.
        let moves: HashMap<String, String> = start
            .iter()
            .zip(&goals)
            .filter(|(name, goal)| name != goal)
            .map(|(name, goal)| (split_leaf(name).0.into(), split_leaf(goal).0.into()))
            .collect();
        for (index, name) in start.iter().enumerate() {
            if let Some(layer) = moves.get(split_leaf(name).0).filter(|_| is_bookkeeping(name) && goals[index] == *name)
            {
                goals[index] = join(layer, split_leaf(name).1);
                halfway[index].clone_from(&goals[index]);
            }
        }
        if halfway.iter().collect::<HashSet<_>>().len() < halfway.len() {
            halfway.clone_from(&goals);
        }

        let mut names = start.clone();
        let rules =
            [&halfway, &goals].into_iter().fold(Rules::new(), |rules, goals| renames::rename(rules, &mut names, goals));
        if names != goals || !self.draft.attempt(rules, |_| true) {
            let moved = || start.iter().zip(&goals).filter(|(name, goal)| name != goal);
            let (candidates, wanted) =
                (folded(moved().map(|pair| pair.0.as_str())), folded(moved().map(|pair| pair.1.as_str())));
            self.doubts.extend((!wanted.is_empty()).then_some(Doubt {
                wanted,
                candidates,
                question: Question::Irregular,
            }));
        }
    }

    /// Transposes the matrices whose shapes ask for it. Returns the square ones that might need it too.
    fn transpose(&mut self, crosses: bool) -> HashSet<&'a str> {
        let checkpoint = self.draft.checkpoint.clone();
        let matrices = self.wanted.iter().filter(|wanted| wanted.needs_turning_by_rule());
        let matrices = matrices.filter_map(|wanted| {
            Some((wanted, checkpoint.get(wanted.name).filter(|tensor| wanted.fits(&tensor.shape))?))
        });
        let (square, oblong): (Vec<_>, Vec<_>) = matrices.partition(|(wanted, _)| wanted.shape[0] == wanted.shape[1]);
        let (mut turned, kept): (Vec<_>, Vec<_>) =
            oblong.into_iter().partition(|(wanted, tensor)| *tensor.shape != *wanted.shape);

        // With a bias it is a linear layer, and conventions say how those turn unless one of them contradicts it.
        let has_bias = |wanted: &Wanted<'_>| checkpoint.contains(&join(split_leaf(wanted.name).0, "bias"));
        let all_turn = crosses && !kept.iter().any(|(wanted, _)| has_bias(wanted));
        let open = square.into_iter().filter(|(wanted, tensor)| {
            wanted.shape[0] > 1 && tensor.mark == Mark::None && (crosses || !turned.is_empty())
        });
        let (sure, doubtful): (Vec<_>, Vec<_>) = open.partition(|(wanted, _)| all_turn && has_bias(wanted));
        turned.extend(sure);

        let all = || checkpoint.tensors().iter().filter(|tensor| tensor.shape.len() == 2).map(Tensor::name);
        let [turned, doubtful] =
            [turned, doubtful].map(|matrices| matrices.iter().map(|(wanted, _)| wanted.name).collect::<Vec<_>>());
        self.draft.attempt(cover(&turned, all()).into_iter().fold(Rules::new(), Rules::transpose), |_| true);
        self.doubts.extend(doubts_about(&doubtful, all(), Question::Transposition));
        doubtful.into_iter().collect()
    }
}

/// One doubt for each pattern that it takes to match `names`.
fn doubts_about<'a>(
    names: &[&str],
    all: impl Iterator<Item = &'a str>,
    question: fn(String) -> Question,
) -> Vec<Doubt> {
    let doubt = |pattern: crate::rules::Pattern| {
        let matcher = pattern.compile().ok();
        let matched =
            folded(names.iter().copied().filter(|name| matcher.as_ref().is_some_and(|matcher| matcher.matches(name))));
        Doubt { wanted: matched.clone(), candidates: matched, question: question(pattern.to_string()) }
    };
    cover(names, all).into_iter().map(doubt).collect()
}

/// Adds rules for the linear weights whose shapes show their convention, and doubts for the square ones.
pub(crate) fn settle_orientations(
    proposal: &mut Proposal,
    checkpoint: &Checkpoint,
    unsettled: &[(String, Option<Convention>)],
) {
    let all = || checkpoint.tensors().iter().filter(|tensor| tensor.shape.len() == 2).map(Tensor::name);
    let showing =
        |shown| unsettled.iter().filter(|entry| entry.1 == shown).map(|entry| entry.0.as_str()).collect::<Vec<_>>();
    for convention in [Convention::PyTorch, Convention::Burn] {
        let patterns = cover(&showing(Some(convention)), all()).into_iter();
        proposal.rules =
            patterns.fold(core::mem::take(&mut proposal.rules), |rules, pattern| rules.convention(pattern, convention));
    }
    proposal.doubts.extend(doubts_about(&showing(None), all(), Question::Orientation));
    proposal.unmatched.extend(showing(None).into_iter().map(String::from));
}
