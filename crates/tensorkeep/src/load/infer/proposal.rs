//! What inference gives.

use alloc::{string::String, vec::Vec};
use core::fmt;

use tensorkeep_core::base::{Escaped, Warning};

use crate::{load::Wording, rules::Rules};

/// Rules that make a checkpoint fit a model, and what they leave open.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Proposal {
    /// The rules that the evidence supports. None of them decides a doubt.
    pub rules: Rules,
    /// The choices that the evidence doesn't settle.
    pub doubts: Vec<Doubt>,
    /// The wanted tensors that the rules don't provide, doubtful ones included.
    pub unmatched: Vec<String>,
    /// What may still be wrong once the rules are applied, though nothing shows that it is.
    pub warnings: Vec<Warning>,
}

/// A choice that only the user can make. It prints as a question, with a line for each answer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Doubt {
    /// The question, in words.
    pub question: String,
    /// The model's side of it, with repeated layers folded.
    pub wanted: Vec<String>,
    /// The checkpoint's side of it, in the file's order, likewise.
    pub candidates: Vec<String>,
    /// The possible answers. It is empty where there would be hundreds.
    pub answers: Vec<Answer>,
}

/// One way to settle a [`Doubt`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Answer {
    /// When this is the right answer, in words.
    pub meaning: String,
    /// Apply these to the checkpoint that inference was given, and infer again.
    pub rules: Rules,
}

impl Doubt {
    pub(in crate::load) fn without_answers(question: String) -> Self {
        Self { question, wanted: Vec::new(), candidates: Vec::new(), answers: Vec::new() }
    }

    /// As it prints, with the answers' rules in another language.
    pub fn worded(&self, wording: &Wording) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            write!(f, "{}", Escaped(&self.question))?;
            for Answer { meaning, rules } in &self.answers {
                write!(f, "\n  {}: {}", Escaped(meaning), Escaped((wording.calls)(rules).concat()))?;
            }
            Ok(())
        })
    }
}

impl Answer {
    pub(in crate::load) fn new(meaning: impl Into<String>, rules: Rules) -> Self {
        Self { meaning: meaning.into(), rules }
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.worded(&Wording::RUST).fmt(f)
    }
}
