//! The two things that inference compares.

use alloc::vec::Vec;
use core::cell::Cell;

use tensorkeep_core::{base::Convention, tensor::Tensor};

use super::{
    meaning::{Entry, Layer, Lexicon, add_fusions, layers},
    wanted::{Wanted, wanted},
};
use crate::{
    checkpoint::Checkpoint,
    load::{
        LayerKind, Slot, is_bookkeeping,
        names::{is_tractable, leaf},
        script::cover,
    },
    model::training_state::is_optimizer_state,
    rules::{Pattern, Rules},
};

/// Writing an answer takes a pass over all tensors. This bounds the tensors of all passes, and so keeps the work linear.
const ANSWER_BUDGET: usize = 400_000;
/// What an answer costs however few the tensors are, in the same unit.
const ANSWER_COST: usize = 1000;
const FEWEST_ANSWERS: usize = 24;

/// The model that a checkpoint is to fit.
pub(crate) struct Target<'a> {
    pub(crate) slots: &'a [Slot],
    /// How it lays out the matrices that the planner doesn't turn itself.
    pub(crate) convention: Option<Convention>,
    pub(crate) ignores_bookkeeping: bool,
    pub(crate) allows_unused: bool,
}

/// Tensors and parameters go by their positions in `sources` and `wanted`.
pub(super) struct Sides<'a> {
    pub(super) target: &'a Target<'a>,
    pub(super) wanted: Vec<Wanted<'a>>,
    /// The checkpoint as the user has it, which is the one that answers apply to.
    pub(super) given: &'a Checkpoint,
    /// The same without its frame.
    pub(super) framed: &'a Checkpoint,
    pub(super) sources: &'a [Tensor],
    answers_left: Cell<usize>,
}

impl<'a> Sides<'a> {
    /// `framed` must be the result of applying rules to `given`.
    pub(super) fn new(given: &'a Checkpoint, framed: &'a Checkpoint, target: &'a Target<'a>) -> Self {
        let answers_left = Cell::new(FEWEST_ANSWERS.max(ANSWER_BUDGET / given.tensors().len().max(ANSWER_COST)));
        Self { target, wanted: wanted(framed, target.slots), given, framed, sources: framed.tensors(), answers_left }
    }

    /// Whether there is time to write so many more answers.
    pub(super) fn can_afford(&self, answers: usize) -> bool {
        let left = self.answers_left.get().checked_sub(answers);
        left.inspect(|&left| self.answers_left.set(left)).is_some()
    }

    /// A tensor's name before its frame was taken off.
    pub(super) fn given_name(&self, source: usize) -> &'a str {
        &self.framed.changes().tensors[source].sources[0]
    }

    /// `rule` for patterns that match just these tensors of the given checkpoint.
    pub(super) fn answer_for(&self, sources: &[usize], rule: impl Fn(Rules, Pattern) -> Rules) -> Rules {
        let names: Vec<&str> = sources.iter().map(|&source| self.given_name(source)).collect();
        let all = self.given.tensors().iter().map(Tensor::name);
        cover(&names, all).into_iter().fold(Rules::new(), rule)
    }

    /// Whether the load passes over a tensor without a rule.
    pub(super) fn is_ignored(&self, source: usize) -> bool {
        self.target.ignores_bookkeeping && is_bookkeeping(self.sources[source].name())
    }

    /// The checkpoint's layers and the model's, each with the fusions that the other side calls for.
    pub(super) fn layers(&self, lexicon: &Lexicon) -> [Vec<Layer<'_>>; 2] {
        let is_in_out = |convention| convention == Some(Convention::Burn);
        let mut sources = layers(&self.source_entries(), lexicon, is_in_out(self.framed.convention()));
        let mut targets = layers(&self.wanted_entries(), lexicon, is_in_out(self.target.convention));
        add_fusions(&mut sources, &targets);
        add_fusions(&mut targets, &sources);
        [sources, targets]
    }

    /// The tensors that may be paired by more than their exact names.
    fn source_entries(&self) -> Vec<Entry<'a>> {
        let entry = |(tensor, source): (usize, &'a Tensor)| Entry {
            tensor,
            name: source.name(),
            shape: &source.shape,
            is_float: source.dtype.is_float(),
            kind: LayerKind::Other,
            renumbered: None,
        };
        self.sources.iter().enumerate().map(entry).filter(is_part_of_network).collect()
    }

    fn wanted_entries(&self) -> Vec<Entry<'_>> {
        let entries = self.wanted.iter().enumerate().map(|(tensor, wanted)| Entry {
            tensor,
            name: wanted.name,
            shape: &wanted.shape,
            is_float: wanted.slot.dtype.is_float(),
            kind: wanted.slot.layer,
            renumbered: wanted.renumbered,
        });
        entries.filter(is_part_of_network).collect()
    }
}

fn is_part_of_network(entry: &Entry<'_>) -> bool {
    is_tractable(entry.name) && !is_optimizer_state(entry.name) && !is_causal_mask(entry.name, entry.shape)
}

/// GPT-2 and its descendants save their mask as the `bias` of their attention.
pub(super) fn is_causal_mask(name: &str, shape: &[usize]) -> bool {
    leaf(name) == "bias" && matches!(shape, [1, 1, rows, columns] if rows == columns && *rows > 1)
}
