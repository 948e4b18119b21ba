//! From a choice of answers to rules, and from those to a run and its score.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use tensorkeep_core::base::IndexMap;
use tensorkeep_trace::{Fingerprint, Score, Trace};

use super::Verdict;
use crate::{
    checkpoint::Checkpoint,
    load::{
        Slot,
        infer::Doubt,
        module::ModuleRecord,
        plan::{Habits, Plan, RecordError},
    },
    rules::Rules,
};

/// An answer may raise further doubts. This bounds a chain of them.
const MOST_ROUNDS: usize = 32;

type Run<'a> = &'a mut dyn FnMut(&Rules) -> Result<Option<Trace>, RecordError>;

/// One way to load.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Choice {
    /// The answer to each question that doesn't get its first. Both go by their numbers.
    answers: BTreeMap<usize, usize>,
    /// The changes that follow, by their places in `Trials::changes`.
    pub(super) changes: Vec<usize>,
}

impl Choice {
    pub(super) fn answer(&self, question: usize) -> usize {
        self.answers.get(&question).copied().unwrap_or(0)
    }

    pub(super) fn with_answer(&self, question: usize, answer: usize) -> Self {
        let mut other = self.clone();
        other.answers.insert(question, answer);
        other.answers.retain(|_, answer| *answer != 0);
        other
    }
}

pub(super) struct Trial {
    pub(super) choice: Choice,
    /// The doubts that it answered, each with the number of its question.
    pub(super) doubts: Vec<(usize, Rc<Doubt>)>,
    pub(super) rules: Rules,
    /// It has none if the load was refused.
    pub(super) outcome: Option<Outcome>,
}

#[derive(Clone)]
pub(super) struct Outcome {
    pub(super) score: Score,
    pub(super) fingerprint: Fingerprint,
}

impl Trial {
    /// How far its run agrees with the reference.
    pub(super) fn reach(&self) -> Option<usize> {
        self.outcome.as_ref().map(|outcome| outcome.score.reach.unwrap_or(usize::MAX))
    }

    pub(super) fn matches(&self) -> bool {
        self.reach() == Some(usize::MAX)
    }

    pub(super) fn error(&self) -> f64 {
        self.outcome.as_ref().map_or(f64::INFINITY, |outcome| outcome.score.error)
    }

    /// The more promising is less. An answer that raises further doubts is the less likely one.
    pub(super) fn rank(&self, other: &Self) -> Ordering {
        let by_doubts = self.doubts.len().cmp(&other.doubts.len());
        other.reach().cmp(&self.reach()).then(by_doubts).then(self.error().total_cmp(&other.error()))
    }

    /// The place of the first value of its run that is not as in the other's.
    pub(super) fn first_change(&self, other: &Self) -> Option<usize> {
        self.outcome.as_ref()?.fingerprint.first_change(&other.outcome.as_ref()?.fingerprint)
    }
}

pub(super) struct Trials<'a> {
    source: &'a ModuleRecord,
    slots: &'a [Slot],
    habits: Habits,
    pub(super) reference: &'a Trace,
    run: Run<'a>,
    pub(super) all: Vec<Trial>,
    places: HashMap<Choice, usize>,
    /// Rules for the tensors once they have the model's names.
    pub(super) changes: Vec<Rules>,
    questions: IndexMap<String, ()>,
    /// What inference gave after some answers, and what running gave for some rules. Both go by the rules' text.
    inferences: HashMap<Vec<String>, (Rules, Vec<Rc<Doubt>>)>,
    outcomes: HashMap<Vec<String>, Option<Outcome>>,
    /// The run that went furthest, with the text of its rules.
    pub(super) furthest: Option<(Vec<String>, Trace)>,
    runs: usize,
}

impl<'a> Trials<'a> {
    pub(super) fn new(
        source: &'a ModuleRecord,
        slots: &'a [Slot],
        habits: Habits,
        reference: &'a Trace,
        run: Run<'a>,
    ) -> Self {
        Self {
            source,
            slots,
            habits,
            reference,
            run,
            all: Vec::new(),
            places: HashMap::new(),
            changes: Vec::new(),
            questions: IndexMap::default(),
            inferences: HashMap::new(),
            outcomes: HashMap::new(),
            furthest: None,
            runs: 0,
        }
    }

    pub(super) fn has_tried(&self, choice: &Choice) -> bool {
        self.places.contains_key(choice)
    }

    /// The place of the most promising trial. There must be one.
    pub(super) fn best(&self) -> usize {
        (0..self.all.len()).min_by(|&a, &b| self.all[a].rank(&self.all[b])).unwrap_or(0)
    }

    /// The source, with `rules` applied.
    pub(super) fn placed(&self, rules: &Rules) -> Result<Checkpoint, RecordError> {
        Ok(self.source.checkpoint()?.apply(rules)?)
    }

    /// Tries the source as it is, which a framework's own loading code may understand better than inference does.
    pub(super) fn try_without_rules(&mut self) -> Result<usize, RecordError> {
        self.add(Choice::default(), Vec::new(), Rules::new())
    }

    /// Gives the place of the choice's trial.
    pub(super) fn try_choice(&mut self, choice: Choice) -> Result<usize, RecordError> {
        if let Some(&place) = self.places.get(&choice) {
            return Ok(place);
        }
        let (mut rules, mut answered) = (Rules::new(), Vec::new());
        for _ in 0..MOST_ROUNDS {
            let (inferred, doubts) = self.infer(&rules)?;
            let (answers, doubts) = self.answer(&choice, doubts);
            if doubts.is_empty() {
                rules = rules.then(inferred);
                break;
            }
            rules = rules.then(answers);
            answered.extend(doubts);
        }
        let rules = choice.changes.iter().fold(rules, |rules, &change| rules.then(self.changes[change].clone()));

        // Answers to questions that didn't come up would make equal choices look different.
        let mut plain = choice.clone();
        plain.answers.retain(|question, _| answered.iter().any(|(asked, _)| asked == question));
        let place = match self.places.get(&plain) {
            Some(&place) => place,
            None => self.add(plain.clone(), answered, rules)?,
        };
        self.places.extend([(choice, place), (plain, place)]);
        Ok(place)
    }

    /// The rules that inference adds to `answers`, or its doubts. Answers that can't be applied together give neither.
    fn infer(&mut self, answers: &Rules) -> Result<(Rules, Vec<Rc<Doubt>>), RecordError> {
        let key = answers.calls();
        if !self.inferences.contains_key(&key) {
            let Ok(record) = self.source.clone().apply(answers) else { return Ok(Default::default()) };
            let report = Plan::new(&record.infer_rules(true), self.slots, self.habits)?.report;
            let doubts = report.proposal.doubts.into_iter().map(Rc::new).collect();
            self.inferences.insert(key.clone(), (report.inferred, doubts));
        }
        Ok(self.inferences[&key].clone())
    }

    /// The rules of the chosen answers, and the doubts that they settle.
    fn answer(&mut self, choice: &Choice, mut doubts: Vec<Rc<Doubt>>) -> (Rules, Vec<(usize, Rc<Doubt>)>) {
        // What values mean is asked under the names that the other answers change.
        doubts.sort_by_key(|doubt| !doubt.wanted.is_empty());
        let (mut rules, mut answered) = (Rules::new(), Vec::<(usize, Rc<Doubt>)>::new());
        for doubt in doubts {
            // A doubt about the same tensors as another is asked again, once that one has taken its own.
            let competes = |other: &Doubt| other.candidates.iter().any(|name| doubt.candidates.contains(name));
            if answered.iter().any(|(_, other)| competes(other)) {
                continue;
            }
            let (question, _) = self.questions.insert_full(doubt.question.clone(), ());
            let Some(answer) = doubt.answers.get(choice.answer(question)) else { continue };
            // Every answer starts with the rules that prepare the checkpoint.
            let shared = answer.rules.0.iter().zip(&rules.0).take_while(|(new, old)| new == old).count();
            rules.0.extend_from_slice(&answer.rules.0[shared..]);
            answered.push((question, doubt));
        }
        (rules, answered)
    }

    fn add(&mut self, choice: Choice, doubts: Vec<(usize, Rc<Doubt>)>, rules: Rules) -> Result<usize, RecordError> {
        let key = rules.calls();
        let trace = if self.outcomes.contains_key(&key) { None } else { self.trace_of(&rules)? };
        let scored = |trace: &Trace| {
            self.reference.score(trace).map(|score| Outcome { score, fingerprint: Fingerprint::of(trace) })
        };
        let outcome = trace.as_ref().map(scored).transpose()?;
        let outcome = self.outcomes.entry(key.clone()).or_insert(outcome).clone();
        self.all.push(Trial { choice, doubts, rules, outcome });
        let place = self.all.len() - 1;
        if let Some(trace) = trace.filter(|_| self.best() == place) {
            self.furthest = Some((key, trace));
        }
        Ok(place)
    }

    pub(super) fn trace_of(&mut self, rules: &Rules) -> Result<Option<Trace>, RecordError> {
        if self.placed(rules).is_err() {
            return Ok(None);
        }
        let trace = (self.run)(rules)?;
        self.runs += usize::from(trace.is_some());
        Ok(trace)
    }

    pub(super) fn verdict(mut self, chosen: usize, undecided: Vec<Doubt>) -> Result<Verdict, RecordError> {
        let rules = self.all[chosen].rules.clone();
        let trace = match self.furthest.take() {
            Some((key, trace)) if key == rules.calls() => Some(trace),
            Some(_) => self.trace_of(&rules)?,
            None => None,
        };
        Ok(Verdict {
            comparison: trace.as_ref().map(|trace| self.reference.compare_any(trace)).transpose()?,
            rules: if trace.is_some() { rules } else { Rules::new() },
            undecided,
            runs: self.runs,
            matches: self.all[chosen].matches(),
        })
    }
}
