//! Building a model through the planner.
//!
//! A candle model has no list of its parameters: it asks for each as it is built. So it is built first from stand-ins,
//! to learn what it asks for, and then again from the tensors that the plan gives for those.

use std::{
    collections::HashMap,
    path::Path,
    sync::{Mutex, PoisonError},
};

use candle_core::{DType, Device, Shape, Tensor};
use candle_nn::{Init, VarBuilder, var_builder::SimpleBackend};
use tensorkeep::{
    Checkpoint, Error, ModuleRecord, RecordError, Report, RotaryOrder, Rules,
    adapter::{Habits, Plan},
    trace::{Trace, search},
};

use crate::{
    builder::refuse_burn_layout,
    requests::{self, Request},
    tensors,
    trace::{self, Outputs},
};

/// Builds a candle model from a checkpoint that fits it, and from no other.
///
/// It infers the rules that the model's names call for, checks the order of rotary rows, and fails on tensors that the
/// model doesn't ask for. All of that comes before any tensor is read.
#[derive(Clone, Debug)]
#[must_use = "nothing is loaded until `build`"]
pub struct Loader {
    record: ModuleRecord,
    habits: Habits,
}

impl Loader {
    /// Opens a checkpoint of any format. Only its index is read.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, RecordError> {
        ModuleRecord::load(path).map(Self::new)
    }

    /// From any [`Checkpoint`], or a [`ModuleRecord`] with its options. It turns on [`infer_rules`](Self::infer_rules).
    pub fn new(source: impl Into<ModuleRecord>) -> Self {
        let record = source.into().infer_rules(true).cast_to_module_dtype();
        Self { record, habits: Habits::default().dropping_bookkeeping() }
    }

    /// With `false`, a checkpoint that needs rules is an error, which lists them.
    pub fn infer_rules(self, infer: bool) -> Self {
        Self { record: self.record.infer_rules(infer), ..self }
    }

    /// Says in which order the model's rotary encoding expects query and key rows.
    ///
    /// `candle_nn::rotary_emb::rope` takes halves, and `rope_i` pairs.
    pub fn rotary(self, order: RotaryOrder) -> Self {
        Self { record: self.record.rotary(order), ..self }
    }

    /// Says that the norms which candle-nn builds for the model multiply by their weight as it is.
    ///
    /// The weights of Gemma, whose own norms multiply by 1 + weight, then get the 1 added.
    pub fn plain_norms(self) -> Self {
        Self { habits: self.habits.with_plain_norms(), ..self }
    }

    /// The model that `model` builds, with the report of its load.
    ///
    /// `model` is called up to three times, and must ask for the same tensors each time. Only the last call gets the
    /// checkpoint's values. The others get ones, which take no memory, and their results are dropped.
    pub fn build<M>(
        &self,
        dtype: DType,
        device: &Device,
        mut model: impl FnMut(VarBuilder<'_>) -> candle_core::Result<M>,
    ) -> Result<(M, Report), RecordError> {
        let checkpoint = self.record.checkpoint()?;
        refuse_burn_layout(checkpoint)?;
        let requests = requests::of(checkpoint, dtype, device, &mut model).map_err(from_model)?;
        let slots = requests::slots(&requests)?;
        let plan = Plan::new(&self.record, &slots, self.habits)?.accepted()?;

        let reading = Mutex::new(Reading::new(plan, requests));
        let backend = Planned { checkpoint, reading: &reading };
        let built = model(VarBuilder::from_backend(Box::new(backend), dtype, device.clone()));
        let report = reading.into_inner().unwrap_or_else(PoisonError::into_inner).finish(built.is_ok())?;
        Ok((built.map_err(from_model)?, report))
    }

    /// The same, if the model computes what `reference` recorded of the original.
    ///
    /// It settles the doubts of inference, and such hidden choices as the rotary order, by building the model with each
    /// answer and calling `run`, which runs it on the reference's [inputs](trace::input). The report has the rules that
    /// were found, to keep.
    pub fn build_checked<M, O: Outputs>(
        &self,
        dtype: DType,
        device: &Device,
        mut model: impl FnMut(VarBuilder<'_>) -> candle_core::Result<M>,
        reference: &Trace,
        mut run: impl FnMut(&mut M) -> candle_core::Result<O>,
    ) -> Result<(M, Report), RecordError> {
        let requests = requests::of(self.record.checkpoint()?, dtype, device, &mut model).map_err(from_model)?;
        let slots = requests::slots(&requests)?;
        let mut build = |record| Self { record, habits: self.habits }.build(dtype, device, &mut model);
        let mut trial = |rules: &Rules| match build(self.record.clone().apply(rules)?.infer_rules(false)) {
            Ok((mut built, _)) => Ok(Some(trace::record(reference, || run(&mut built))?)),
            Err(RecordError::Validation(_)) => Ok(None),
            Err(error) => Err(error),
        };
        let verdict = search(&self.record, &slots, self.habits, reference, &mut trial)?;
        let (built, report) = build(verdict.record(&self.record, &slots, self.habits)?)?;
        Ok((built, verdict.complete(report)))
    }
}

fn from_model(error: candle_core::Error) -> RecordError {
    RecordError::Parameter(Error::custom(error))
}

/// A plan, read one tensor at a time in the order that the model asks.
struct Reading {
    plan: Plan,
    /// For each slot, with the `times` that it is still to be asked for.
    requests: Vec<Request>,
    places: HashMap<String, usize>,
    /// The tensors that will be asked for again, such as a tied head.
    kept: HashMap<usize, Tensor>,
    /// The first read that failed. A model may take that for an optional layer's absence, and carry on.
    failure: Option<RecordError>,
}

impl Reading {
    fn new(plan: Plan, requests: Vec<Request>) -> Self {
        let places = requests.iter().enumerate().map(|(place, request)| (request.name.clone(), place)).collect();
        Self { plan, requests, places, kept: HashMap::new(), failure: None }
    }

    fn tensor(&mut self, place: usize, device: &Device) -> Result<Tensor, RecordError> {
        let tensor = match self.kept.remove(&place) {
            Some(tensor) => tensor,
            None => self.read(place, device)?,
        };
        let times = &mut self.requests[place].times;
        *times = times.saturating_sub(1);
        if *times > 0 {
            self.kept.insert(place, tensor.clone());
        }
        Ok(tensor)
    }

    /// A parameter that the record's options leave without a tensor is initialized as its layer asks.
    fn read(&mut self, place: usize, device: &Device) -> Result<Tensor, RecordError> {
        if let Some(data) = self.plan.read(place..place + 1)?.pop().flatten() {
            return tensors::into_tensor(data, device).map_err(RecordError::Parameter);
        }
        let Request { shape, dtype, init, .. } = &self.requests[place];
        Ok(init.var(shape, *dtype, device).map_err(from_model)?.as_detached_tensor())
    }

    fn finish(self, is_built: bool) -> Result<Report, RecordError> {
        if let Some(failure) = self.failure {
            return Err(failure);
        }
        match self.requests.iter().find(|request| is_built && request.times > 0) {
            Some(skipped) => Err(from_model(changed_request(&skipped.name))),
            None => self.plan.finish(),
        }
    }
}

fn changed_request(name: &str) -> candle_core::Error {
    candle_core::Error::msg(format!(
        "the model requested `{name}` differently when it was built again; what it asks for must not depend on \
         tensors' values or on earlier calls"
    ))
}

struct Planned<'a> {
    checkpoint: &'a Checkpoint,
    reading: &'a Mutex<Reading>,
}

impl SimpleBackend for Planned<'_> {
    fn get(&self, shape: Shape, name: &str, _: Init, dtype: DType, device: &Device) -> candle_core::Result<Tensor> {
        let tensor = self.get_unchecked(name, dtype, device)?;
        if *tensor.shape() != shape {
            return Err(changed_request(name));
        }
        Ok(tensor)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, device: &Device) -> candle_core::Result<Tensor> {
        let mut reading = self.reading.lock().unwrap_or_else(PoisonError::into_inner);
        let place = *reading.places.get(name).ok_or_else(|| changed_request(name))?;
        match reading.tensor(place, device) {
            Ok(tensor) => tensor.to_dtype(dtype)?.to_device(device),
            Err(failure) => {
                reading.failure.get_or_insert_with(|| failure.clone());
                Err(candle_core::Error::wrap(failure))
            }
        }
    }

    /// As the stand-ins answered, so that the model takes the same branches.
    fn contains_tensor(&self, name: &str) -> bool {
        self.checkpoint.contains(name)
    }
}
