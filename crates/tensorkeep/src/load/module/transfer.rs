//! The walks that make up a save and a load.

use alloc::{
    boxed::Box,
    vec::{IntoIter, Vec},
};
use core::{any::Any, iter::Zip, slice::Iter};

use tensorkeep_core::{
    base::{ParamId, Result},
    tensor::{Tensor, TensorData},
};

use super::{
    param::{Param, Parameter},
    record::{ModuleRecord, Recorder},
    walk::{ModuleMapper, ModuleVisitor, Place},
};
use crate::load::{Slot, plan::RecordError};

/// Records the parameters that `wanted` accepts.
pub(super) struct Snapshot<F> {
    wanted: F,
    recorder: Recorder,
}

impl<F: Fn(&str, Option<ParamId>) -> bool> Snapshot<F> {
    pub(super) fn new(wanted: F) -> Self {
        Self { wanted, recorder: Recorder::default() }
    }

    pub(super) fn finish(self) -> ModuleRecord {
        self.recorder.finish()
    }
}

impl<F: Fn(&str, Option<ParamId>) -> bool> ModuleVisitor for Snapshot<F> {
    fn visit_param<T: Parameter>(&mut self, place: &Place, param: &Param<T>) {
        if (self.wanted)(place.path(), Some(param.id())) {
            self.recorder.add(place.path(), param.id(), param.stored_data());
        }
    }
}

/// The first walk of a load: what the planner needs to know.
#[derive(Default)]
pub(super) struct Describe {
    pub(super) slots: Vec<Slot>,
}

impl ModuleVisitor for Describe {
    fn visit_param<T: Parameter>(&mut self, place: &Place, param: &Param<T>) {
        let (dtype, shape) = param.stored_form();
        self.slots.push(Slot {
            holds: |_| T::ANY_DTYPE,
            id: Some(param.id()),
            layer: place.kind(),
            ..Slot::new(place.path(), dtype, shape)
        });
    }
}

/// A parameter's next value, of its own type.
type Staged = Option<Box<dyn Any>>;
type Prepared = Vec<Staged>;

/// The second: runs all of the user's code that can fail or panic, while the model is still untouched.
pub(super) struct Prepare {
    values: IntoIter<Option<TensorData>>,
    prepared: Result<Prepared>,
}

impl Prepare {
    pub(super) fn new(values: Vec<Option<TensorData>>) -> Self {
        Self { values: values.into_iter(), prepared: Ok(Vec::new()) }
    }

    pub(super) fn finish(self) -> Result<Prepared, RecordError> {
        self.prepared.map_err(RecordError::Parameter)
    }
}

impl ModuleVisitor for Prepare {
    fn visit_param<T: Parameter>(&mut self, place: &Place, param: &Param<T>) {
        let Ok(prepared) = &mut self.prepared else { return };
        match self.values.next().flatten().map(|data| param.prepare(data)).transpose() {
            Ok(value) => prepared.push(value.map(|value| Box::new(value) as Box<dyn Any>)),
            Err(error) => self.prepared = Err(error.at_tensor(place.path())),
        }
    }
}

/// The third: swaps the values in, which can't fail.
pub(super) struct Commit<'a> {
    values: Zip<IntoIter<Staged>, Iter<'a, Option<Tensor>>>,
}

impl<'a> Commit<'a> {
    pub(super) fn new(prepared: Prepared, tensors: &'a [Option<Tensor>]) -> Self {
        Self { values: prepared.into_iter().zip(tensors) }
    }
}

impl ModuleMapper for Commit<'_> {
    fn map_param<T: Parameter>(&mut self, place: &Place, param: &mut Param<T>) {
        if let Some((Some(value), Some(tensor))) = self.values.next() {
            let value = value.downcast().ok().filter(|_| tensor.name() == place.path());
            param.restore(*value.expect("`map_members` must walk what `visit_members` walks"), tensor.id);
        }
    }
}
