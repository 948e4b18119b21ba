//! Giving each parameter its tensor, before anything is read.

use alloc::{boxed::Box, string::String, vec::Vec};

use hashbrown::HashMap;

use super::{
    options::{DTypePolicy, LoadOptions, ParamGroup},
    report::{Mismatch, RecordError, Report},
};
use crate::{
    checkpoint::Checkpoint,
    data::TensorData,
    dtype::DType,
    id::ParamId,
    layer::LayerKind,
    read::{self, Coverage, Ownership},
    tensor::Tensor,
};

/// A parameter as it is stored, whatever framework it belongs to.
#[derive(Clone, Debug)]
pub struct Slot {
    /// Its dotted path in the model.
    pub path: String,
    /// Its shape as stored.
    pub shape: Vec<usize>,
    /// Its element type as stored.
    pub dtype: DType,
    /// Whether it can hold no other element type.
    pub fixed_dtype: bool,
    /// Its id before the load.
    pub id: Option<ParamId>,
    /// The layer that it belongs to.
    pub layer: LayerKind,
}

/// The outcome of matching: a pure function of a checkpoint, the parameters and the options.
pub struct Plan {
    /// For each parameter, the tensor that it takes, with any cast pending.
    pub tensors: Vec<Option<Tensor>>,
    /// What was found.
    pub report: Report,
}

impl Plan {
    /// Takes time linear in the number of tensors and parameters.
    pub fn new(checkpoint: &Checkpoint, slots: &[Slot], options: &LoadOptions) -> Result<Self, RecordError> {
        let in_group = ParamGroup::compile(options.group.as_ref()).map_err(RecordError::BadGroup)?;
        // A fresh model has ids of its own, so a group of ids also takes the parameters whose tensors have them.
        let takes_part = |slot: &Slot| {
            in_group(&slot.path, slot.id)
                || checkpoint.get(&slot.path).is_some_and(|tensor| in_group(&slot.path, tensor.id))
        };
        if options.group.is_some() && !slots.iter().any(takes_part) {
            return Err(RecordError::EmptyGroup);
        }
        let mut report = Report {
            idle_rules: checkpoint.changes.idle_rules.clone(),
            options: options.clone(),
            nothing_to_do: slots.is_empty() && checkpoint.tensors().is_empty(),
            ..Report::default()
        };

        let mut uses: HashMap<&str, usize> = HashMap::with_capacity(slots.len());
        let mut tensors = Vec::with_capacity(slots.len());
        for slot in slots {
            let count = uses.entry(&slot.path).or_default();
            *count += 1;
            tensors.push(takes_part(slot).then(|| report.fit(slot, checkpoint.get(&slot.path), *count)).flatten());
        }
        let unused = checkpoint.tensors().iter().filter(|tensor| !uses.contains_key(tensor.name()));
        report.unused =
            unused.filter(|tensor| in_group(tensor.name(), tensor.id)).map(|tensor| tensor.name().into()).collect();
        Ok(Self { tensors, report })
    }

    /// The plan, unless its report has a problem that the options don't allow.
    pub fn accepted(self) -> Result<Self, RecordError> {
        if self.report.is_ok() { Ok(self) } else { Err(RecordError::Validation(Box::new(self.report))) }
    }

    /// Reads the values for a range of the parameters in one pass, and counts overflows in the report.
    pub fn read(&mut self, range: core::ops::Range<usize>) -> Result<Vec<Option<TensorData>>, RecordError> {
        let wanted = &self.tensors[range];
        let present: Vec<_> = wanted.iter().flatten().collect();
        let (values, overflows) = read::read_many(&present, Coverage::WholeStorages, Ownership::MayBorrow)?;
        self.report.overflows += overflows;
        let mut values = values.into_iter();
        Ok(wanted.iter().map(|tensor| tensor.as_ref().and_then(|_| values.next())).collect())
    }
}

impl Report {
    /// The tensor for the `nth` parameter of its path, or else a note of why there is none.
    fn fit(&mut self, slot: &Slot, tensor: Option<&Tensor>, nth: usize) -> Option<Tensor> {
        let name = || slot.path.clone();
        if nth > 1 {
            self.name_clashes.extend((nth == 2).then(name));
            return None;
        }
        let Some(tensor) = tensor else {
            self.missing.push(name());
            return None;
        };
        let types = || Mismatch { name: name(), expected: slot.dtype, found: tensor.dtype };
        let fitted = match self.options.dtype_policy {
            _ if tensor.dtype == slot.dtype => Some(tensor.clone()),
            DTypePolicy::FromRecord => {
                (!slot.fixed_dtype && same_class(tensor.dtype, slot.dtype)).then(|| tensor.clone())
            }
            DTypePolicy::CastToModule => {
                tensor.clone().cast(slot.dtype).ok().filter(|_| can_cast(tensor.dtype, slot.dtype))
            }
        };
        if *tensor.shape != *slot.shape {
            self.wrong_shapes.push(Mismatch {
                name: name(),
                expected: slot.shape.clone(),
                found: tensor.shape.to_vec(),
            });
            // A parameter that is skipped has no type to mind.
            self.wrong_dtypes.extend((fitted.is_none() && !self.options.skip_wrong_shapes).then(types));
            return None;
        }
        match &fitted {
            Some(fitted) => {
                self.applied.push(name());
                self.cast.extend((fitted.dtype != tensor.dtype).then(types));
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
