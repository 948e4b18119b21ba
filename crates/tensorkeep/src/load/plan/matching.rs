//! Giving each parameter its tensor, by name, before anything is read.
//!
//! A tensor is looked up, turned the way that its parameter is stored, and checked for shape and type. Whatever fails
//! a step goes into the report, and the other parameters carry on, so that one report has every problem.

use alloc::{string::String, vec::Vec};

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Convention, DType},
    tensor::Tensor,
};

use super::{
    lookup::Lookup,
    options::{DTypePolicy, Habits, LoadOptions, ParamGroup},
    orientation::Orientations,
    report::{Ground, Mismatch, RecordError, Report},
};
use crate::{
    checkpoint::Checkpoint,
    load::{
        LayerKind, NormScale, Slot, is_bookkeeping,
        meaning::{Expected, Findings, may_make_queries},
    },
};

/// How a checkpoint fits a model under the names that it has.
pub(super) struct Matching {
    /// For each parameter, the tensor that it takes, with any slice, transposition and cast pending.
    pub(super) tensors: Vec<Option<Tensor>>,
    /// The tensors whose orientation is not settled.
    pub(super) unsettled: Vec<String>,
    /// Those that are transposed for their parameters.
    pub(super) turned: Vec<String>,
    pub(super) meanings: Findings,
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
    let lookup = Lookup::new(checkpoint, slots);
    let found = || slots.iter().zip(lookup.tensors.iter().map(Option::as_ref));

    // A fresh model has ids of its own, so a group of ids also takes the parameters whose tensors have them.
    let takes_part = |slot: &Slot, tensor: Option<&Tensor>| {
        in_group(&slot.path, slot.id) || tensor.is_some_and(|tensor| in_group(&slot.path, tensor.id))
    };
    if options.group.is_some() && !found().any(|(slot, tensor)| takes_part(slot, tensor)) {
        return Err(RecordError::EmptyGroup);
    }

    let pairs: Vec<_> = found().filter_map(|(slot, tensor)| Some((slot, tensor?))).collect();
    let mut fitter = Fitter {
        orientations: Orientations::new(checkpoint.convention(), &pairs),
        policy: dtype_policy(checkpoint, options, habits),
        unsettled: Vec::new(),
        turned: Vec::new(),
        report: Report {
            warnings: checkpoint.warnings().to_vec(),
            options: options.clone(),
            nothing_to_do: slots.is_empty() && checkpoint.tensors().is_empty(),
            ..Report::default()
        },
    };

    let mut tensors = Vec::with_capacity(slots.len());
    let mut times_seen: HashMap<&str, usize> = HashMap::with_capacity(slots.len());
    for (slot, tensor) in found() {
        let times = times_seen.entry(&slot.path).or_default();
        *times += 1;
        // Only the first parameter of a path is loaded, and a clash is reported once, at the second.
        let is_wanted = takes_part(slot, tensor);
        if is_wanted && *times == 2 {
            fitter.report.name_clashes.push(slot.path.clone());
        }
        tensors.push(if is_wanted && *times == 1 { fitter.fit(slot, tensor) } else { None });
    }

    let Fitter { unsettled, turned, mut report, .. } = fitter;
    for tensor in checkpoint.tensors() {
        let name = tensor.name();
        if lookup.is_used(name) || !in_group(name, tensor.id) {
            continue;
        }
        if habits.drops_bookkeeping && is_bookkeeping(name) {
            report.dropped.push(name.into());
        } else {
            report.unused.push(name.into());
        }
    }

    #[cfg(feature = "std")]
    {
        let wanted = pairs.iter().copied().filter(|&(slot, tensor)| takes_part(slot, Some(tensor)));
        report.still_quantized = crate::load::encoded::taking_codes(checkpoint, wanted, |name| lookup.is_used(name));
    }

    let wanted = pairs.iter().copied().filter(|&(slot, tensor)| takes_part(slot, Some(tensor)));
    let meanings = compare_meanings(checkpoint, wanted, options, habits);
    report.wrong_rotary_rows.clone_from(&meanings.misordered);
    report.offset_norms.clone_from(&meanings.offset);
    report.unknown_meanings = meanings.doubtful();
    Ok(Matching { tensors, unsettled, turned, meanings, report })
}

fn compare_meanings<'a>(
    checkpoint: &'a Checkpoint,
    found: impl Iterator<Item = (&'a Slot, &'a Tensor)>,
    options: &LoadOptions,
    habits: Habits,
) -> Findings {
    let rotary = options.rotary.or(habits.rotary);
    // A checkpoint of Burn's convention was saved by such a model.
    let is_own = checkpoint.convention() == Some(Convention::Burn);
    let is_unmarked =
        rotary.is_some() && !is_own && checkpoint.tensors().iter().all(|tensor| tensor.layout.rotary().is_none());
    let expect = |(slot, tensor): (&Slot, &Tensor)| {
        let is_plain_norm = habits.has_plain_norms && slot.layer == LayerKind::Norm;
        let norm = slot.norm.or(is_plain_norm.then_some(NormScale::Weight));
        let is_rotated = is_unmarked && (may_make_queries(&slot.path) || may_make_queries(tensor.name()));
        Some((checkpoint.get(tensor.name())?, Expected { rotary, norm, is_rotated }))
    };
    let is_foreign = !is_own && (habits.casts_foreign || options.rotary.is_some());
    let findings = Findings::of(checkpoint, &found.filter_map(expect).collect::<Vec<_>>(), is_foreign);
    if options.keep_rotary_rows { findings.without_rows() } else { findings }
}

/// The policy that was asked for, or else the framework's habit.
fn dtype_policy(checkpoint: &Checkpoint, options: &LoadOptions, habits: Habits) -> DTypePolicy {
    if let Some(policy) = options.dtype_policy {
        return policy;
    }
    let is_foreign = checkpoint.convention() != Some(Convention::Burn);
    if habits.casts_foreign && is_foreign { DTypePolicy::CastToModule } else { DTypePolicy::FromRecord }
}

/// Fits tensors to parameters one at a time, and notes the outcome of each.
struct Fitter {
    orientations: Orientations,
    policy: DTypePolicy,
    unsettled: Vec<String>,
    turned: Vec<String>,
    report: Report,
}

impl Fitter {
    /// The tensor as the parameter will hold it. If there is none, the report says why.
    fn fit(&mut self, slot: &Slot, tensor: Option<&Tensor>) -> Option<Tensor> {
        let Some(tensor) = tensor else {
            self.report.missing.push(slot.path.clone());
            return None;
        };
        let Some(oriented) = self.oriented(slot, tensor) else {
            self.unsettled.push(tensor.name().into());
            self.report.unsettled.push(slot.path.clone());
            return None;
        };
        self.check(slot, oriented)
    }

    /// The tensor, turned the way that the parameter stores it, if it is known which way it lies.
    fn oriented(&mut self, slot: &Slot, tensor: &Tensor) -> Option<Tensor> {
        let is_linear_weight = slot.orientation.is_some() && tensor.shape.len() == 2;
        if !is_linear_weight {
            return Some(tensor.clone());
        }
        let stored = self.orientations.of(slot, tensor)?;
        if Some(stored) == slot.orientation {
            return Some(tensor.clone());
        }
        self.turned.push(tensor.name().into());
        // One that can't be turned is passed on as it is.
        Some(tensor.clone().permute(&[1, 0]).unwrap_or_else(|_| tensor.clone()))
    }

    /// The tensor in the type that the parameter will have, if both its shape and its type fit.
    fn check(&mut self, slot: &Slot, tensor: Tensor) -> Option<Tensor> {
        let (shape, dtype) = (tensor.shape.to_vec(), tensor.dtype);
        let both_types = || Mismatch { name: slot.path.clone(), expected: slot.dtype, found: dtype };
        let converted = convert(slot, tensor, self.policy);
        let report = &mut self.report;

        if shape != slot.shape {
            report.wrong_shapes.push(Mismatch { name: slot.path.clone(), expected: slot.shape.clone(), found: shape });
            // A parameter that is skipped has no type to mind.
            if converted.is_none() && !report.options.skip_wrong_shapes {
                report.wrong_dtypes.push(both_types());
            }
            return None;
        }
        let Some(converted) = converted else {
            report.wrong_dtypes.push(both_types());
            return None;
        };
        if converted.dtype != dtype {
            report.cast.push(both_types());
        }
        if converted.dtype != slot.dtype {
            report.retyped.push(both_types());
        }
        report.applied.push(slot.path.clone());
        report.grounds.push(if converted.name() == slot.path { Ground::Same } else { Ground::Known });
        Some(converted)
    }
}

/// The tensor in a type that the parameter can take, if the policy allows one.
fn convert(slot: &Slot, tensor: Tensor, policy: DTypePolicy) -> Option<Tensor> {
    let found = tensor.dtype;
    if found == slot.dtype {
        return Some(tensor);
    }
    match policy {
        DTypePolicy::FromRecord if (slot.holds)(found) && same_class(found, slot.dtype) => Some(tensor),
        DTypePolicy::CastToModule if can_cast(found, slot.dtype) => tensor.cast(slot.dtype).ok(),
        _ => None,
    }
}

/// Whether both are floats, both integers, both complex, or both none of those.
fn same_class(a: DType, b: DType) -> bool {
    a.is_float() == b.is_float() && a.is_int() == b.is_int() && a.is_complex() == b.is_complex()
}

/// Integers read as floats are likely codes without their scales, so only masks cross from one class to another.
pub(super) fn can_cast(from: DType, to: DType) -> bool {
    same_class(from, to) || from == DType::Bool || (from, to) == (DType::U8, DType::Bool)
}
