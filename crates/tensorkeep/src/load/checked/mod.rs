//! A load that proves itself: rules are tried by running the model, until its run matches a reference's.
//!
//! `trials` makes rules of a choice of answers, and runs them. `explore` decides which choice is next, with those of
//! `hidden` when the answers are not enough. `proof` makes sure that no other answer would have matched too.

mod explore;
mod hidden;
mod proof;
mod trials;
mod verdict;

use tensorkeep_trace::Trace;

use self::trials::Trials;
pub use self::verdict::Verdict;
use super::{
    Slot,
    module::ModuleRecord,
    plan::{Habits, RecordError},
};
use crate::rules::Rules;

/// Finds the rules with which a model's run matches `reference`. It is for the authors of a framework's adapter.
///
/// `run` loads `source` with the rules that it is given, infers no others, and records the model on the reference's
/// inputs. It gives `None` if the load is refused. Afterwards put the model back as it was, and load
/// [`Verdict::record`].
pub fn search(
    source: &ModuleRecord,
    slots: &[Slot],
    habits: Habits,
    reference: &Trace,
    run: &mut dyn FnMut(&Rules) -> Result<Option<Trace>, RecordError>,
) -> Result<Verdict, RecordError> {
    let mut trials = Trials::new(source, slots, habits, reference, run);
    let found = explore::find_match(&mut trials)?;
    let (chosen, undecided) = match found {
        Some(found) => proof::against_rivals(&mut trials, found)?,
        None => (trials.best(), Vec::new()),
    };
    trials.verdict(chosen, undecided)
}
