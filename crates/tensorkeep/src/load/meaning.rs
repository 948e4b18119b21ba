//! Whether tensors that fit by name and shape also mean what the model expects: the order of rotary rows, the scale of
//! norms, and whatever else a converter may have changed.
//!
//! Where both sides say, a difference has a cure. Where one doesn't, a model that has the writer's own word for a layer
//! is taken to follow the writer, and any other gets a question.

use alloc::{format, string::String, vec, vec::Vec};

use hashbrown::HashSet;
use tensorkeep_core::{
    base::{Quoted, Result, RotaryOrder, RotaryRows},
    tensor::{Assurance, NormScale, Tensor},
};

use super::{
    infer::{Answer, Doubt, Proposal},
    names::{folded, leaf, parent},
    script::Script,
};
use crate::{checkpoint::Checkpoint, rules::Rules};

/// What a model says of one of its parameters.
#[derive(Clone, Copy, Default)]
pub(super) struct Expected {
    pub(super) rotary: Option<RotaryOrder>,
    pub(super) norm: Option<NormScale>,
    /// Whether the parameter is known to make queries or keys.
    pub(super) is_rotated: bool,
}

impl Expected {
    /// What another checkpoint knows of its tensor.
    pub(super) fn of(target: &Tensor) -> Self {
        Self { rotary: order_of(target), norm: target.layout.norm(), is_rotated: target.layout.rotary().is_some() }
    }
}

/// What a comparison of the two sides found. Each list has names of tensors.
#[derive(Default)]
pub(super) struct Findings {
    /// Their rows are known to be in the other order.
    pub(super) misordered: Vec<String>,
    /// They are norms that are known to be off by one.
    pub(super) offset: Vec<String>,
    /// Their rows may be in the other order.
    doubtful_rows: Vec<String>,
    /// They are norms that may be off by one.
    doubtful_norms: Vec<String>,
    /// Their writer may have changed them in any way.
    unexplained: Vec<String>,
}

impl Findings {
    /// Compares each tensor of `checkpoint` that a model takes with what the model expects of it.
    ///
    /// `is_foreign` says that the model's code base is not the writer's, whatever its layers are called.
    pub(super) fn of(checkpoint: &Checkpoint, taken: &[(&Tensor, Expected)], is_foreign: bool) -> Self {
        let names = |wanted: &dyn Fn(&Tensor, Expected) -> bool| -> Vec<String> {
            let mut seen = HashSet::new();
            let found =
                taken.iter().filter(|(tensor, expected)| wanted(tensor, *expected) && seen.insert(tensor.name()));
            found.map(|(tensor, _)| tensor.name().into()).collect()
        };
        // One renamed layer shows that the code is not the writer's, and so puts all of its kind in doubt.
        let if_any_renamed = |is_open: &dyn Fn(&Tensor, Expected) -> bool| {
            let is_open = |tensor: &Tensor, expected| is_open(tensor, expected) && !is_stated(tensor);
            let is_any = taken.iter().any(|&(tensor, expected)| is_open(tensor, expected) && has_lost_its_word(tensor));
            if is_any { names(&is_open) } else { Vec::new() }
        };
        let differs = |tensor: &Tensor, expected: Expected| {
            tensor.layout.known_rotary().zip(expected.rotary).is_some_and(|(rows, order)| rows.order != order)
        };

        let is_open = |tensor: &Tensor, expected: Expected| {
            let is_settled =
                expected.rotary.is_some() && (order_of(tensor) == expected.rotary || differs(tensor, expected));
            (tensor.layout.rotary().is_some() || expected.is_rotated) && !is_settled && !is_stated(tensor)
        };
        let is_at_risk = |&(tensor, expected): &(&Tensor, Expected)| {
            let is_declared = expected.rotary.is_some();
            // Rows in the other order have no cure unless it is known how their heads lie.
            let is_incurable = is_declared && order_of(tensor).is_some();
            let is_strange = is_declared && (is_foreign || was_renamed(checkpoint, tensor));
            tensor.shape.len() == 2
                && is_open(tensor, expected)
                && (has_lost_its_word(tensor) || is_strange || is_incurable)
        };
        Self {
            misordered: names(&differs),
            offset: names(&|tensor, expected| tensor.layout.norm().zip(expected.norm).is_some_and(|(a, b)| a != b)),
            doubtful_rows: if taken.iter().any(is_at_risk) { names(&is_open) } else { Vec::new() },
            doubtful_norms: if_any_renamed(&|tensor, expected| {
                tensor.layout.norm().is_some() && expected.norm.is_none()
            }),
            unexplained: if_any_renamed(&|tensor, _| tensor.layout.may_be_converted()),
        }
    }

    /// The same for a model that sees to the order of its rows itself.
    pub(super) fn without_rows(self) -> Self {
        Self { misordered: Vec::new(), doubtful_rows: Vec::new(), ..self }
    }

    /// The tensors that a question is about.
    pub(super) fn doubtful(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        let all = self.doubtful_rows.iter().chain(&self.doubtful_norms).chain(&self.unexplained);
        all.filter(|name| seen.insert(*name)).cloned().collect()
    }

    /// Adds the cures and the questions to a proposal, whose rules make `placed` of `given`.
    pub(super) fn complete(&self, proposal: &mut Proposal, given: &Checkpoint, placed: &Checkpoint) -> Result<()> {
        let cure = other_order(placed, &self.misordered)?.then(other_scale(placed, &self.offset)?);
        proposal.rules = core::mem::take(&mut proposal.rules).then(cure);

        // An answer applies to the checkpoint as it was given.
        let sources = |names: &[String], is_concerned: fn(&Tensor) -> bool| -> Vec<String> {
            let changes = names.iter().filter_map(|name| placed.changes().tensors.get(placed.position(name)?));
            let sources: HashSet<&str> = changes.flat_map(|change| &change.sources).map(String::as_str).collect();
            let concerned =
                given.tensors().iter().filter(|tensor| sources.contains(tensor.name()) && is_concerned(tensor));
            concerned.map(|tensor| tensor.name().into()).collect()
        };
        if !self.doubtful_rows.is_empty() {
            // To state that a norm of queries is right as it is would settle its scale too.
            let matrices = sources(&self.doubtful_rows, |tensor| tensor.shape.len() == 2);
            let all = sources(&self.doubtful_rows, |tensor| tensor.layout.rotary().is_some());
            proposal.doubts.push(ask_of_rows(given, &matrices, &all)?);
        }
        if !self.doubtful_norms.is_empty() {
            proposal.doubts.push(ask_of_norms(given, sources(&self.doubtful_norms, |_| true))?);
        }
        if !self.unexplained.is_empty() {
            let names = sources(&self.unexplained, |_| true);
            let question = "this GGUF's architecture is not in the table of architectures, so its converter may have \
                            changed values in an unknown way; add it to the table, or say that it didn't";
            proposal.doubts.push(doubt(question.into(), &names, vec![Answer::new("it didn't", as_is(given, &names)?)]));
        }
        Ok(())
    }
}

/// By the usual words for a query projection, and for one that is fused with the keys'.
pub(super) fn may_make_queries(name: &str) -> bool {
    let is_query = |word: &str| ["q", "wq", "query", "queries", "qkv", "wqkv"].contains(&word);
    name.rsplit('.').take(2).any(|segment| {
        segment == "c_attn" || segment.starts_with("in_proj_") || segment.to_lowercase().split('_').any(is_query)
    })
}

#[cfg(feature = "std")]
pub(super) fn may_make_keys(name: &str) -> bool {
    leaf(parent(name)).to_lowercase().split('_').any(|word| ["k", "wk", "key", "keys"].contains(&word))
}

fn order_of(tensor: &Tensor) -> Option<RotaryOrder> {
    match tensor.layout.rotary()? {
        RotaryRows::Known(rotary) | RotaryRows::Interleaved(rotary) => Some(rotary.order),
        RotaryRows::Ordered(order) => Some(order),
        RotaryRows::Unknown => None,
    }
}

fn is_stated(tensor: &Tensor) -> bool {
    *tensor.layout.assurance() == Assurance::Stated
}

fn has_lost_its_word(tensor: &Tensor) -> bool {
    matches!(tensor.layout.assurance(), Assurance::WrittenAs(word) if !tensor.name().split('.').any(|part| part == &**word))
}

/// Whether the rules in the checkpoint's history gave the tensor's layer another word.
fn was_renamed(checkpoint: &Checkpoint, tensor: &Tensor) -> bool {
    let change = checkpoint.position(tensor.name()).and_then(|place| checkpoint.changes().tensors.get(place));
    change.is_some_and(|change| change.sources.iter().any(|source| leaf(parent(source)) != leaf(parent(&change.name))))
}

fn ask_of_rows(given: &Checkpoint, matrices: &[String], all: &[String]) -> Result<Doubt> {
    let (keep, shown) = (as_is(given, matrices)?, folded(matrices.iter().map(String::as_str)));
    let rows = |name: &String| given.get(name).and_then(|tensor| tensor.layout.known_rotary());
    let Some(order) =
        all.first().and_then(rows).filter(|_| all.iter().all(|name| rows(name).is_some())).map(|rows| rows.order)
    else {
        let question = format!(
            "the rotary rows of {} may be in pairs or in halves; if that is not the model's order, they need the rule \
             `rotary`",
            Quoted(&shown)
        );
        return Ok(doubt(question, matrices, vec![Answer::new("they are in the model's order", keep)]));
    };
    let question = format!(
        "the rotary rows of {} are in {order}; which order does the model use: pairs (interleaved) or halves (rotate-half)?",
        Quoted(&shown)
    );
    let answers = vec![
        Answer::new(format!("{order}"), keep),
        Answer::new(format!("{}", order.other()), other_order(given, all)?),
    ];
    Ok(doubt(question, matrices, answers))
}

fn ask_of_norms(given: &Checkpoint, names: Vec<String>) -> Result<Doubt> {
    let mut meanings = ["by its weight, as most do", "by 1 + its weight, as Gemma's does in transformers"];
    if names.first().and_then(|name| given.get(name)?.layout.norm()) == Some(NormScale::OnePlusWeight) {
        meanings.reverse();
    }
    let answers =
        vec![Answer::new(meanings[0], as_is(given, &names)?), Answer::new(meanings[1], other_scale(given, &names)?)];
    let shown = folded(names.iter().map(String::as_str));
    Ok(doubt(format!("what does the model's norm for {} multiply by?", Quoted(&shown)), &names, answers))
}

fn doubt(question: String, names: &[String], answers: Vec<Answer>) -> Doubt {
    Doubt { candidates: folded(names.iter().map(String::as_str)), answers, ..Doubt::without_answers(question) }
}

fn as_is(checkpoint: &Checkpoint, names: &[String]) -> Result<Rules> {
    let mut script = Script::new(checkpoint.clone());
    script.each(names.iter().map(|name| (name, ())), |rules, pattern, ()| rules.as_is(pattern))?;
    Ok(script.rules)
}

pub(super) fn other_order(checkpoint: &Checkpoint, names: &[String]) -> Result<Rules> {
    let mut script = Script::new(checkpoint.clone());
    let reversed =
        names.iter().filter_map(|name| Some((name, checkpoint.get(name)?.layout.known_rotary()?.reversed())));
    script.each(reversed, |rules, pattern, &rotary| rules.rotary(pattern, rotary))?;
    Ok(script.rules)
}

#[cfg(feature = "std")]
fn other_scale(checkpoint: &Checkpoint, names: &[String]) -> Result<Rules> {
    let mut script = Script::new(checkpoint.clone());
    let scales = names.iter().filter_map(|name| Some((name, checkpoint.get(name)?.layout.norm()?)));
    script.each(scales, |rules, pattern, &scale| {
        rules.add(pattern, if scale == NormScale::Weight { -1.0 } else { 1.0 })
    })?;
    Ok(script.rules)
}

/// Arithmetic needs `std`, so here such norms stay a problem in the report.
#[cfg(not(feature = "std"))]
fn other_scale(_: &Checkpoint, _: &[String]) -> Result<Rules> {
    Ok(Rules::new())
}
