//! What a search found, and how that enters a load's report.

use std::fmt;

use tensorkeep_core::base::Count;
use tensorkeep_trace::Comparison;

use crate::{
    load::{
        Slot, Wording,
        infer::Doubt,
        module::ModuleRecord,
        plan::{Ground, Habits, Plan, RecordError, Report, write_rules},
    },
    rules::Rules,
};

/// What came of running a model beside a reference.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verdict {
    /// The rules with which it matches, or else came nearest. With them the source loads with no inference and no check.
    pub rules: Rules,
    /// That run beside the reference's. There is none if the checkpoint fits the model in no way.
    pub comparison: Option<Comparison>,
    /// The doubts that the reference can't settle, since it matches with more than one answer.
    pub undecided: Vec<Doubt>,
    /// How many times the model was run.
    pub runs: usize,
    pub(super) matches: bool,
}

impl Verdict {
    /// Whether the model matches the reference with these rules, and would with no other answer.
    pub fn is_proven(&self) -> bool {
        self.matches && self.undecided.is_empty()
    }

    /// What to load: the source with the rules, if they are proven. Otherwise it fails with a report of why not.
    pub fn record(&self, source: &ModuleRecord, slots: &[Slot], habits: Habits) -> Result<ModuleRecord, RecordError> {
        let record = source.clone().apply(&self.rules)?.infer_rules(self.comparison.is_none());
        if self.is_proven() {
            return Ok(record);
        }
        let mut report = Plan::new(&record, slots, habits)?.report;
        report.check = Some(self.clone());
        Err(RecordError::Validation(report.into()))
    }

    /// Adds itself to the report of that load.
    pub fn complete(self, mut report: Report) -> Report {
        report.grounds.fill(Ground::Checked);
        report.inferred = self.rules.clone();
        report.check = Some(self);
        report
    }

    /// As a report prints it, with its rules in the caller's language.
    pub fn worded(&self, wording: &Wording) -> impl fmt::Display {
        fmt::from_fn(move |f| self.write(f, wording))
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, wording: &Wording) -> fmt::Result {
        let runs = Count(self.runs, "run");
        let Some(comparison) = &self.comparison else {
            return write!(f, "the model was not run, since none of the answers tried makes the checkpoint fit");
        };
        if self.is_proven() {
            return write!(f, "checked against the trace in {runs}: {}", comparison.summary());
        }
        if self.matches {
            write!(f, "nothing was loaded: the trace doesn't show which answer is right; ")?;
            write!(f, "record a run that uses these layers, on more than one token, or answer with a rule")?;
            return self.undecided.iter().try_for_each(|doubt| write!(f, "\ndoubt: {}", doubt.worded(wording)));
        }
        write!(f, "nothing was loaded: the model's outputs don't match the trace, in {runs}\n{comparison}")?;
        write_rules(f, "\nthese rules came closest", &self.rules, wording)
    }
}
