//! A match settles a doubt only if the other answers fail. They don't if the run never reached the layers in question.

use super::trials::Trials;
use crate::{
    load::{
        infer::{Answer, Doubt},
        plan::RecordError,
        script::Script,
    },
    rules::Rules,
};

/// A run whose error is so many times another's is the worse, even if both are within the tolerance.
const CLEARLY: f64 = 3.0;

/// Gives the trial to keep, which is `found` unless a rival is clearly nearer, and the doubts that remain.
pub(super) fn against_rivals(trials: &mut Trials<'_>, found: usize) -> Result<(usize, Vec<Doubt>), RecordError> {
    let choice = trials.all[found].choice.clone();
    let mut undecided = Vec::new();
    for (question, doubt) in trials.all[found].doubts.clone() {
        let (mut has_rival, mut is_settled) = (false, true);
        for answer in (0..doubt.answers.len()).filter(|&answer| answer != choice.answer(question)) {
            let rival = trials.try_choice(choice.with_answer(question, answer))?;
            let (own, other) = (&trials.all[found], &trials.all[rival]);
            has_rival |= other.outcome.is_some();
            if !other.matches() || other.error() > CLEARLY * own.error() {
                continue;
            }
            if own.error() > CLEARLY * other.error() {
                return against_rivals(trials, rival);
            }
            is_settled = is_settled && are_equivalent(trials, found, rival)?;
        }
        if !is_settled || !(has_rival || matters(trials, found, &doubt.answers[choice.answer(question)])?) {
            undecided.push((*doubt).clone());
        }
    }
    Ok((found, undecided))
}

/// Whether two trials that both match are the same model: two branches that are added up, or two equal weights.
fn are_equivalent(trials: &Trials<'_>, first: usize, second: usize) -> Result<bool, RecordError> {
    let (first, second) = (&trials.all[first], &trials.all[second]);
    let is_precise = first.outcome.as_ref().is_some_and(|outcome| outcome.score.is_precise);
    if is_precise && first.first_change(second).is_some() && !trials.reference.has_constant_input() {
        return Ok(true);
    }
    let (first, second) = (trials.placed(&first.rules)?, trials.placed(&second.rules)?);
    for tensor in first.tensors() {
        let Some(other) = second.get(tensor.name()) else { return Ok(false) };
        if !tensor.is_same_as(other) && tensor.read()? != other.read()? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// For an answer that has no rival: whether the run depends on the tensors that it placed.
fn matters(trials: &mut Trials<'_>, found: usize, answer: &Answer) -> Result<bool, RecordError> {
    let (rules, answered) = (trials.all[found].rules.clone(), trials.placed(&Rules::new())?.restarted());
    let answered = answered.apply(&answer.rules)?;
    let mut script = Script::new(trials.placed(&rules)?);
    let moved = answered.changes().tensors.iter().filter(|change| change.renamed()).map(|change| &change.name);
    let is_weight = |name: &&String| script.checkpoint.get(name).is_some_and(|tensor| tensor.dtype.is_float());
    let moved: Vec<(&String, ())> = moved.filter(is_weight).map(|name| (name, ())).collect();
    if moved.is_empty() {
        return Ok(true);
    }
    script.each(moved, |rules, pattern, ()| rules.scale(pattern, -1.0))?;
    match trials.trace_of(&rules.then(script.rules))? {
        Some(spoiled) => Ok(trials.reference.score(&spoiled)?.reach.is_some()),
        None => Ok(false),
    }
}
