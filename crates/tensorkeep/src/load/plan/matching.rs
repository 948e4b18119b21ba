//! Giving each parameter its tensor, by name, before anything is read.

use alloc::{string::String, vec::Vec};

use hashbrown::HashMap;

use super::{
    options::{DTypePolicy, Habits, LoadOptions, ParamGroup},
    orientation::{self, Verdict},
    report::{Mismatch, RecordError, Report},
};
use crate::{
    base::{Convention, DType},
    checkpoint::Checkpoint,
    load::{LayerKind, Slot, is_bookkeeping},
    tensor::{Mark, Tensor},
};

pub(super) struct Matching {
    /// For each parameter, the tensor that it takes, with any slice, transposition and cast pending.
    pub(super) tensors: Vec<Option<Tensor>>,
    /// The tensors whose orientation is not settled, each with the convention that its shape shows.
    pub(super) unsettled: Vec<(String, Option<Convention>)>,
    pub(super) report: Report,
}

/// Takes time linear in the number of tensors and parameters.
pub(super) fn match_by_name(
    checkpoint: &Checkpoint,
    slots: &[Slot],
    options: &LoadOptions,
    habits: Habits,
) -> Result<Matching, RecordError> {
    let in_group = ParamGroup::compile(options.group.as_ref()).map_err(RecordError::BadGroup)?;
    let (mut found, is_used) = find(checkpoint, slots);
    find_tied_outputs(slots, &mut found);
    // A fresh model has ids of its own, so a group of ids also takes the parameters whose tensors have them.
    let takes_part = |(slot, tensor): &(&Slot, &Option<Tensor>)| {
        in_group(&slot.path, slot.id) || tensor.as_ref().is_some_and(|tensor| in_group(&slot.path, tensor.id))
    };
    if options.group.is_some() && !slots.iter().zip(&found).any(|pair| takes_part(&pair)) {
        return Err(RecordError::EmptyGroup);
    }

    let pairs: Vec<_> = slots.iter().zip(&found).filter_map(|(slot, tensor)| Some((slot, tensor.as_ref()?))).collect();
    let verdict = Verdict::new(checkpoint.convention, &pairs);
    let is_foreign = habits.casts_foreign && checkpoint.convention != Some(Convention::Burn);
    let policy =
        options.dtype_policy.unwrap_or(if is_foreign { DTypePolicy::CastToModule } else { DTypePolicy::FromRecord });
    let report = Report {
        idle_rules: checkpoint.changes.idle_rules.clone(),
        options: options.clone(),
        nothing_to_do: slots.is_empty() && checkpoint.tensors().is_empty(),
        ..Report::default()
    };

    let mut matching = Matching { tensors: Vec::with_capacity(slots.len()), unsettled: Vec::new(), report };
    let mut uses: HashMap<&str, usize> = HashMap::with_capacity(slots.len());
    for pair @ (slot, tensor) in slots.iter().zip(&found) {
        let count = uses.entry(&slot.path).or_default();
        *count += 1;
        let tensor = match (takes_part(&pair), *count, tensor) {
            (true, 1, Some(tensor)) => {
                matching.orient(slot, tensor, &verdict).and_then(|tensor| matching.report.fit(slot, tensor, policy))
            }
            (true, 1, None) => {
                matching.report.missing.push(slot.path.clone());
                None
            }
            (true, 2, _) => {
                matching.report.name_clashes.push(slot.path.clone());
                None
            }
            _ => None,
        };
        matching.tensors.push(tensor);
    }

    for tensor in
        checkpoint.tensors().iter().filter(|tensor| !is_used(tensor.name()) && in_group(tensor.name(), tensor.id))
    {
        let Report { dropped, unused, .. } = &mut matching.report;
        if habits.drops_bookkeeping && is_bookkeeping(tensor.name()) { dropped } else { unused }
            .push(tensor.name().into());
    }
    Ok(matching)
}

/// Each parameter's tensor under the first of its names that the checkpoint has, and the test of which are used up.
fn find<'a>(checkpoint: &Checkpoint, slots: &'a [Slot]) -> (Vec<Option<Tensor>>, impl Fn(&str) -> bool + use<'a>) {
    let own_paths: hashbrown::HashSet<&str> = slots.iter().map(|slot| slot.path.as_str()).collect();
    let mut parts_left: HashMap<&str, usize> = HashMap::with_capacity(slots.len());
    let mut find = |slot: &'a Slot| {
        // An alias never takes a tensor that is another parameter's by its own path.
        let mut names = slot.names().filter(|&(name, _)| name == slot.path || !own_paths.contains(name));
        let (name, part, tensor) = names.find_map(|(name, part)| Some((name, part, checkpoint.get(name)?)))?;
        let left = parts_left.entry(name).or_insert(part.map_or(1, |(_, count)| count));
        *left = left.saturating_sub(1);
        let Some((index, count)) = part else { return Some(tensor.clone()) };
        // One that doesn't divide is passed on whole, to be reported as the wrong shape.
        let len = tensor.shape.first().filter(|len| len.is_multiple_of(count)).map(|len| len / count);
        let part =
            len.and_then(|len| tensor.slice(0, index * len..(index + 1) * len).ok()).unwrap_or_else(|| tensor.clone());
        Some(Tensor { id: None, mark: if tensor.mark == Mark::None { Mark::Fused } else { tensor.mark }, ..part })
    };
    let found = slots.iter().map(&mut find).collect();
    (found, move |name: &str| parts_left.get(name) == Some(&0))
}

/// Files often leave out an output layer that is tied to an embedding. The model shows the tie by their one id.
fn find_tied_outputs(slots: &[Slot], found: &mut [Option<Tensor>]) {
    let embeddings = slots.iter().zip(&*found).filter(|(slot, _)| slot.layer == LayerKind::Embedding);
    let embeddings: HashMap<_, _> = embeddings.filter_map(|(slot, tensor)| Some((slot.id?, tensor.clone()?))).collect();
    for (slot, tensor) in
        slots.iter().zip(found).filter(|(slot, tensor)| slot.orientation.is_some() && tensor.is_none())
    {
        *tensor = slot.id.and_then(|id| embeddings.get(&id)).map(|table| Tensor { mark: Mark::Fused, ..table.clone() });
    }
}

impl Matching {
    /// The tensor, turned the way that the parameter stores it.
    fn orient(&mut self, slot: &Slot, tensor: &Tensor, verdict: &Verdict) -> Option<Tensor> {
        let Some(wanted) = slot.orientation.filter(|_| tensor.shape.len() == 2) else { return Some(tensor.clone()) };
        match verdict.orientation(slot, tensor) {
            Some(stored) if stored == wanted => Some(tensor.clone()),
            Some(_) => Some(tensor.clone().permute(&[1, 0]).unwrap_or_else(|_| tensor.clone())),
            None => {
                self.unsettled.push((tensor.name().into(), orientation::by_shape(slot, tensor)));
                self.report.unsettled.push(slot.path.clone());
                None
            }
        }
    }
}

impl Report {
    /// The tensor in the type that the parameter will have, or else a note of why it doesn't fit.
    fn fit(&mut self, slot: &Slot, tensor: Tensor, policy: DTypePolicy) -> Option<Tensor> {
        let (name, found) = (|| slot.path.clone(), tensor.dtype);
        let types = || Mismatch { name: name(), expected: slot.dtype, found };
        let wrong_shape = (*tensor.shape != *slot.shape).then(|| tensor.shape.to_vec());
        let fitted = match policy {
            _ if found == slot.dtype => Some(tensor),
            DTypePolicy::FromRecord => ((slot.holds)(found) && same_class(found, slot.dtype)).then_some(tensor),
            DTypePolicy::CastToModule => tensor.cast(slot.dtype).ok().filter(|_| can_cast(found, slot.dtype)),
        };
        if let Some(found) = wrong_shape {
            self.wrong_shapes.push(Mismatch { name: name(), expected: slot.shape.clone(), found });
            // A parameter that is skipped has no type to mind.
            self.wrong_dtypes.extend((fitted.is_none() && !self.options.skip_wrong_shapes).then(types));
            return None;
        }
        match &fitted {
            Some(fitted) => {
                self.applied.push(name());
                self.cast.extend((fitted.dtype != found).then(types));
            }
            None => self.wrong_dtypes.push(types()),
        }
        fitted
    }
}

fn same_class(a: DType, b: DType) -> bool {
    (a.is_float(), a.is_int(), a.is_complex()) == (b.is_float(), b.is_int(), b.is_complex())
}

/// Integers read as floats are likely codes without their scales, so only masks cross from one class to another.
pub(super) fn can_cast(from: DType, to: DType) -> bool {
    same_class(from, to) || from == DType::Bool || (from, to) == (DType::U8, DType::Bool)
}
