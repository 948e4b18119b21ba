//! What inference gives.

use alloc::{string::String, vec::Vec};
use core::fmt;

use crate::{
    base::{Escaped, Quoted},
    checkpoint::Warning,
    rules::Rules,
};

/// Candidates that a doubt prints.
const MOST_NAMES: usize = 4;

/// Rules that make a checkpoint fit a model, and what they leave open.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Proposal {
    /// The rules that the evidence supports. None of them touches a tensor that is in doubt.
    pub rules: Rules,
    /// The choices that the evidence doesn't settle.
    pub doubts: Vec<Doubt>,
    /// The wanted tensors that the rules don't provide, doubtful ones included.
    pub unmatched: Vec<String>,
    /// What may still be wrong once the rules are applied, though nothing shows that it is.
    pub warnings: Vec<Warning>,
}

/// A choice that only the user can make. It prints as a question, with rules that would answer it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Doubt {
    /// The model's side of it, with repeated layers folded.
    pub wanted: Vec<String>,
    /// The checkpoint's side of it, in the file's order, likewise.
    pub candidates: Vec<String>,
    pub(super) question: Question,
}

#[derive(Clone, Debug)]
pub(super) enum Question {
    /// Which is which? With the rule that would follow the order of both sides.
    Which(Option<Rules>),
    /// Which subtree is the model?
    Subtree,
    /// Which way round is a square weight? With the pattern to mark.
    Orientation(String),
    /// Does a square matrix need transposing, as others do?
    Transposition(String),
    /// Is a missing tensor tied to another?
    Tie(Rules),
    /// The pairs are known, but no short list of rules gives them.
    Irregular,
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |names: &[String]| {
            let more = if names.len() > MOST_NAMES { ", …" } else { "" };
            alloc::format!("{}{more}", Escaped(Quoted(&names[..names.len().min(MOST_NAMES)])))
        };
        let (wanted, candidates) = (list(&self.wanted), list(&self.candidates));
        match &self.question {
            Question::Which(by_order) => {
                write!(f, "for {wanted}, these fit equally well: {candidates}; rename the right one")?;
                by_order.iter().try_for_each(|rules| write!(f, ", which by their order would be {}", rules.calls()))
            }
            Question::Subtree => write!(f, "these subtrees fit equally well: {candidates}; choose one with `subtree`"),
            Question::Orientation(pattern) => write!(
                f,
                "{candidates} is square, and the evidence doesn't show which way round it is: add \
                 .convention({pattern}, Convention::PyTorch) if it is [out, in] as in nn.Linear, or Convention::Burn if \
                 it is [in, out] as in Burn and in Conv1D"
            ),
            Question::Transposition(pattern) => write!(
                f,
                "{candidates} is square, so its shape can't show whether it needs transposing like others: if it does, \
                 add .transpose({pattern}), and if not, .convention({pattern}, …)"
            ),
            Question::Tie(rule) => {
                write!(f, "{wanted} has no tensor; if it is tied to {candidates}, add {}", rule.calls())
            }
            Question::Irregular => write!(f, "{candidates} would fit {wanted}, but their names share no pattern"),
        }
    }
}
