//! The order of trials: one change at a time to those that agree with the reference furthest.

use std::collections::{HashMap, HashSet, VecDeque};

use super::{
    hidden,
    trials::{Choice, Trials},
};
use crate::load::plan::RecordError;

const MOST_TRIALS: usize = 1024;
/// A checkpoint that fits in none of so many ways lacks more than an answer.
const MOST_REFUSALS: usize = 48;
/// The value that is blamed may come a little before the one that is wrong, as a query does before its key.
pub(super) const SLACK: usize = 4;
/// To how many of the best trials the hidden choices are applied.
const HIDDEN_PARENTS: usize = 4;

/// The place of a trial that matches.
pub(super) fn find_match(trials: &mut Trials<'_>) -> Result<Option<usize>, RecordError> {
    let as_it_is = trials.try_without_rules()?;
    if !trials.all[as_it_is].matches() {
        trials.try_choice(Choice::default())?;
    }
    let mut explorer = Explorer::default();
    loop {
        let best = trials.best();
        if trials.all[best].matches() {
            return Ok(Some(best));
        }
        let most = if trials.all[best].outcome.is_some() { MOST_TRIALS } else { MOST_REFUSALS };
        if trials.all.len() >= most || !(explorer.try_answer(trials)? || explorer.try_hidden(trials)?) {
            return Ok(None);
        }
    }
}

#[derive(Default)]
struct Explorer {
    /// For each question, the earliest value that its answer has been seen to change.
    effects: HashMap<usize, usize>,
    /// The questions and answers that once didn't fit, or raised further doubts. They wait until nothing else is left.
    unlikely: HashSet<(usize, usize)>,
    /// The trials that have no neighbour left to try, without the unlikely answers and with them.
    exhausted: HashSet<(usize, bool)>,
    /// The hidden choices that are still to try, and the reach that they are to better.
    hidden: VecDeque<Choice>,
    hidden_reach: Option<usize>,
}

/// A trial, with another answer to one question.
struct Step {
    parent: usize,
    question: usize,
    answer: usize,
}

impl Explorer {
    /// Says whether there was one to try.
    fn try_answer(&mut self, trials: &mut Trials<'_>) -> Result<bool, RecordError> {
        let Some(Step { parent, question, answer }) = self.next(trials, false).or_else(|| self.next(trials, true))
        else {
            return Ok(false);
        };
        let child = trials.try_choice(trials.all[parent].choice.with_answer(question, answer))?;
        let (parent, child) = (&trials.all[parent], &trials.all[child]);
        if let Some(effect) = child.first_change(parent) {
            self.effects.entry(question).and_modify(|known| *known = effect.min(*known)).or_insert(effect);
        }
        if (child.outcome.is_none() && parent.outcome.is_some()) || child.doubts.len() > parent.doubts.len() {
            self.unlikely.insert((question, answer));
        }
        Ok(true)
    }

    fn next(&mut self, trials: &Trials<'_>, takes_unlikely: bool) -> Option<Step> {
        for parent in leaders(trials) {
            if self.exhausted.contains(&(parent, takes_unlikely)) {
                continue;
            }
            // An answer that changes only later values can't mend this one. The nearest before it is the likeliest to.
            let trial = &trials.all[parent];
            let horizon = trial.reach().map_or(usize::MAX, |reach| reach + SLACK);
            let effect = |question: &usize| self.effects.get(question).copied().unwrap_or(horizon);
            let mut doubts: Vec<_> = trial.doubts.iter().filter(|(question, _)| effect(question) <= horizon).collect();
            doubts.sort_by_key(|(question, _)| horizon - effect(question));
            for (question, doubt) in doubts {
                let is_open = |&answer: &usize| {
                    (takes_unlikely || !self.unlikely.contains(&(*question, answer)))
                        && !trials.has_tried(&trial.choice.with_answer(*question, answer))
                };
                if let Some(answer) = (0..doubt.answers.len()).find(is_open) {
                    return Some(Step { parent, question: *question, answer });
                }
            }
            self.exhausted.insert((parent, takes_unlikely));
        }
        None
    }

    fn try_hidden(&mut self, trials: &mut Trials<'_>) -> Result<bool, RecordError> {
        let Some(reach) = trials.all[trials.best()].reach() else { return Ok(false) };
        if self.hidden_reach != Some(reach) {
            (self.hidden_reach, self.hidden) = (Some(reach), hidden_choices(trials, reach)?);
        }
        let Some(choice) = self.hidden.pop_front() else { return Ok(false) };
        let child = trials.try_choice(choice)?;
        // One that mends nothing is no place to go on from.
        if trials.all[child].reach() <= Some(reach) {
            self.exhausted.extend([(child, false), (child, true)]);
        }
        Ok(true)
    }
}

/// The trials that agree furthest, with the most promising first.
fn leaders(trials: &Trials<'_>) -> Vec<usize> {
    let furthest = trials.all[trials.best()].reach();
    let mut leaders: Vec<usize> =
        (0..trials.all.len()).filter(|&place| trials.all[place].reach() == furthest).collect();
    leaders.sort_by(|&a, &b| trials.all[a].rank(&trials.all[b]));
    leaders
}

fn hidden_choices(trials: &mut Trials<'_>, reach: usize) -> Result<VecDeque<Choice>, RecordError> {
    let mut choices = VecDeque::new();
    let mut seen = HashSet::new();
    for parent in leaders(trials).into_iter().take(HIDDEN_PARENTS) {
        let rules = &trials.all[parent].rules;
        let Some((_, run)) = trials.furthest.as_ref().filter(|_| seen.insert(rules.calls())) else { continue };
        for change in hidden::changes(&trials.placed(rules)?, run, reach) {
            let mut choice = trials.all[parent].choice.clone();
            choice.changes.push(trials.changes.len());
            trials.changes.push(change);
            choices.push_back(choice);
        }
    }
    Ok(choices)
}
