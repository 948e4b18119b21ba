//! A load: plan, make every new parameter beside the old one, and only then swap them in.

use std::{
    any::Any,
    collections::{HashSet, VecDeque},
    rc::Rc,
    vec,
};

use burn_core::{
    module::{Module, ModuleMapper, Param, ParamId, Parameter},
    store,
    tensor::{Bool, Bytes, DType, Int, Tensor},
};
use tensorkeep::{
    Allow, Checkpoint, Convention, Error, Format, ModuleRecord, RecordError, Report, TensorData, adapter::Plan,
};

use crate::{
    describe::Description,
    dtypes,
    params::{self, EachParam, Kind, Segment},
    statistics,
};

/// Values read at a time. A GPU takes each batch before the next is read, which bounds the host's memory.
const BATCH_BYTES: u64 = 256 << 20;

/// The report that a load would give.
pub(crate) fn check(module: &impl Module, record: &ModuleRecord) -> Result<Report, RecordError> {
    let model = Description::of(module)?;
    let plan = plan_for(&model, record)?;
    let stays_quantized = stays_quantized(&plan, record)?;
    let mut report = plan.finish()?;
    note_quantization(&mut report, &model, &stays_quantized);
    Ok(report)
}

pub(crate) fn plan_for(model: &Description, record: &ModuleRecord) -> Result<Plan, RecordError> {
    let plan = Plan::new(record, &model.slots, model.habits())?;
    // Only PyTorch fuses a layer's gates into one tensor.
    let takes_fused = |place: usize| {
        let Some(tensor) = &plan.tensors()[place] else { return false };
        model.slots[place].aliases.iter().any(|alias| alias.part.is_some() && alias.name == tensor.name())
    };
    model.check_like_pytorch(takes_fused).map_err(RecordError::Parameter)?;
    // A user's own rules say which tensor is meant. Fused gates and inferred names rest on the layer's settings.
    let is_inferred = record.checkpoint()?.convention() != Some(Convention::Burn) && !plan.report().inferred.is_empty();
    let rests_on_settings = |place: usize| takes_fused(place) || (is_inferred && plan.tensors()[place].is_some());
    model.check_settings_show(rests_on_settings).map_err(RecordError::Parameter)?;
    Ok(plan)
}

/// For each slot, whether it takes one of Burn's own quantized tensors. Those of other formats load as floats.
fn stays_quantized(plan: &Plan, record: &ModuleRecord) -> Result<Vec<bool>, RecordError> {
    let is_native = record.checkpoint()?.convention() == Some(Convention::Burn);
    let is_encoded =
        |tensor: &Option<tensorkeep::Tensor>| tensor.as_ref().is_some_and(|tensor| tensor.encoding().is_some());
    Ok(plan.tensors().iter().map(|tensor| is_native && is_encoded(tensor)).collect())
}

/// Adds the changes of type that the planner can't see, since to it a quantized tensor is its floats.
fn note_quantization(report: &mut Report, model: &Description, stays_quantized: &[bool]) {
    let applied: HashSet<&String> = report.applied.iter().collect();
    for (place, slot) in model.slots.iter().enumerate().filter(|(_, slot)| applied.contains(&slot.path)) {
        match (model.is_quantized[place], stays_quantized[place]) {
            (false, true) => report.quantized.push(slot.path.clone()),
            (true, false) => report.dequantized.push(slot.path.clone()),
            _ => {}
        }
    }
}

pub(crate) fn load<M: Module>(module: &mut M, record: &ModuleRecord) -> Result<Report, RecordError> {
    let model = Description::of(module)?;
    let plan = plan_for(&model, record)?.accepted()?;
    fill(module, &model, plan, record)
}

/// Gives the module the tensors of a plan for `record`.
pub(crate) fn fill<M: Module>(
    module: &mut M,
    model: &Description,
    mut plan: Plan,
    record: &ModuleRecord,
) -> Result<Report, RecordError> {
    let stays_quantized = stays_quantized(&plan, record)?;
    let mut quantized = Vec::new();
    for (slot, &stays) in stays_quantized.iter().enumerate() {
        quantized.push(if stays { plan.take(slot) } else { None });
    }
    let transposed = plan.leave_transposed();
    let stage = Stage { plan, quantized, transposed, batch: VecDeque::new(), staged: Vec::new(), failure: None };
    let Stage { plan, staged, failure, .. } = params::for_each(module, stage);
    if let Some(failure) = failure {
        return Err(failure);
    }
    let mut report = plan.finish()?;
    note_quantization(&mut report, model, &stays_quantized);

    commit(module, staged);
    Ok(report)
}

/// A parameter's replacement, of its own type.
type Staged = Option<Rc<dyn Any>>;

struct Stage {
    plan: Plan,
    /// Tensors that go to Burn still quantized, and are not read through the plan.
    quantized: Vec<Option<tensorkeep::Tensor>>,
    transposed: Vec<bool>,
    batch: VecDeque<Option<TensorData>>,
    staged: Vec<Staged>,
    failure: Option<RecordError>,
}

impl Stage {
    fn read_batch(&mut self) -> Result<(), RecordError> {
        let (start, mut bytes) = (self.staged.len(), 0);
        let has_room = |tensor: &&Option<tensorkeep::Tensor>| {
            let is_first = bytes == 0;
            bytes += tensor.as_ref().map_or(0, tensorkeep::Tensor::byte_len);
            is_first || bytes <= BATCH_BYTES
        };
        let count = self.plan.tensors()[start..].iter().take_while(has_room).count();
        self.batch = self.plan.read(start..start + count)?.into();
        Ok(())
    }

    fn replacement<const D: usize, K: Kind>(
        &mut self,
        param: &Param<Tensor<D, K>>,
    ) -> Result<Option<Param<Tensor<D, K>>>, RecordError>
    where
        Tensor<D, K>: Parameter,
        Param<Tensor<D, K>>: Module,
    {
        let (index, device) = (self.staged.len(), param.lazy_device());
        if self.batch.is_empty() {
            device.sync().map_err(|error| RecordError::Parameter(Error::custom(error)))?;
            self.read_batch()?;
        }
        let (Some(data), Some(planned)) = (self.batch.pop_front().flatten(), &self.plan.tensors()[index]) else {
            return self.quantized[index].take().map(|tensor| load_quantized(param, tensor)).transpose();
        };
        // Several of Burn's types are one of ours, so the parameter keeps its own where that fits.
        let own = params::dtype_of(param);
        let keeps_own = dtypes::from_burn(own) == data.dtype() && !matches!(own, DType::QFloat(_));
        let data = dtypes::into_burn_data(data).map_err(RecordError::Parameter)?;
        let dtype = if keeps_own { own } else { data.dtype() };
        let tensor = Tensor::<D, K>::from_data(data, (&device, dtype));
        let tensor = if self.transposed[index] { tensor.swap_dims(0, 1) } else { tensor };
        let id = planned.id().map_or(param.id, |id| ParamId::from(u64::from(id)));
        Ok(Some(param.clone().transform_for_load(tensor, id)))
    }
}

/// Only Burn can make its quantized tensors, so one goes through a record of its own.
fn load_quantized<const D: usize, K: Kind>(
    param: &Param<Tensor<D, K>>,
    tensor: tensorkeep::Tensor,
) -> Result<Param<Tensor<D, K>>, RecordError>
where
    Tensor<D, K>: Parameter,
    Param<Tensor<D, K>>: Module,
{
    let mut alone = Checkpoint::new();
    let id = tensor.id().unwrap_or(param.id.val().into());
    alone.insert("", tensor.with_id(id))?;
    let bytes = to_burnpack(&alone)?;
    let loaded = store::ModuleRecord::from_bytes(bytes).and_then(|record| param.clone().try_load_record(record));
    loaded.map_err(|error| RecordError::Parameter(Error::custom(error)))
}

impl EachParam for Stage {
    fn param<const D: usize, K: Kind>(&mut self, _: &[Segment], param: &Param<Tensor<D, K>>)
    where
        Tensor<D, K>: Parameter,
        Param<Tensor<D, K>>: Module,
    {
        if self.failure.is_none() {
            match self.replacement(param) {
                Ok(replacement) => self.staged.push(replacement.map(|param| Rc::new(param) as Rc<dyn Any>)),
                Err(error) => self.failure = Some(error),
            }
        }
    }
}

/// A module's parameters as they are now. They share their memory with it, and lazy ones stay lazy.
pub(crate) struct Snapshot(Vec<Staged>);

impl Snapshot {
    pub(crate) fn of(module: &impl Module) -> Self {
        statistics::catch_up(module);
        params::for_each(module, Self(Vec::new()))
    }

    pub(crate) fn restore(&self, module: &mut impl Module) {
        commit(module, self.0.clone());
    }
}

impl EachParam for Snapshot {
    fn param<const D: usize, K: Kind>(&mut self, _: &[Segment], param: &Param<Tensor<D, K>>)
    where
        Tensor<D, K>: Parameter,
        Param<Tensor<D, K>>: Module,
    {
        self.0.push(Some(Rc::new(param.clone())));
    }
}

fn commit<M: Module>(module: &mut M, staged: Vec<Staged>) {
    statistics::catch_up(module);
    *module = module.clone().map(&mut Commit(staged.into_iter()));
}

struct Commit(vec::IntoIter<Staged>);

impl Commit {
    fn swap<P: Any + Clone>(&mut self, old: P) -> P {
        let Some(new) = self.0.next().flatten() else { return old };
        Rc::unwrap_or_clone(new.downcast().expect("a module maps the parameters that it visits"))
    }
}

impl ModuleMapper for Commit {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        self.swap(param)
    }

    fn map_int<const D: usize>(&mut self, param: Param<Tensor<D, Int>>) -> Param<Tensor<D, Int>> {
        self.swap(param)
    }

    fn map_bool<const D: usize>(&mut self, param: Param<Tensor<D, Bool>>) -> Param<Tensor<D, Bool>> {
        self.swap(param)
    }
}

/// Burn's records can be made only from their bytes. The tensors must already lie as Burn is to have them.
pub(crate) fn to_burnpack(tensors: &Checkpoint) -> tensorkeep::Result<Bytes> {
    let as_they_are = tensors.clone().allow(Allow::PyTorchLayout).allow(Allow::Empty);
    as_they_are.to_bytes(Format::Burnpack).map(Bytes::from_bytes_vec)
}
