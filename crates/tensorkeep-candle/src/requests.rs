//! What a model asks its `VarBuilder` for, found by building it from stand-ins.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
};

use candle_core::{DType, Device, Error, Result, Shape, Tensor};
use candle_nn::{Init, VarBuilder, var_builder::SimpleBackend};
use tensorkeep::{Checkpoint, LayerKind, adapter::Slot};

use crate::tensors;

/// A tensor that a model asks for.
pub(crate) struct Request {
    pub(crate) name: String,
    pub(crate) shape: Shape,
    /// The widest type that it is asked for in.
    pub(crate) dtype: DType,
    pub(crate) init: Init,
    pub(crate) times: usize,
}

/// The tensors that `model` asks for, in its order.
///
/// Models find out which layers a checkpoint has by asking and failing, so names that `checkpoint` lacks fail at first.
/// If the model can't be built so, every name is granted, and the planner is left to find their tensors.
pub(crate) fn of<M>(
    checkpoint: &Checkpoint,
    dtype: DType,
    device: &Device,
    model: &mut impl FnMut(VarBuilder<'_>) -> Result<M>,
) -> Result<Vec<Request>> {
    let mut rehearse = |grants_any_name| {
        let asked = Mutex::default();
        let backend = StandIns { checkpoint, grants_any_name, asked: &asked };
        model(VarBuilder::from_backend(Box::new(backend), dtype, device.clone()))?;
        Ok(asked.into_inner().unwrap_or_else(PoisonError::into_inner).requests)
    };
    rehearse(false).or_else(|_: Error| rehearse(true))
}

/// The requests, as the planner wants them described.
pub(crate) fn slots(requests: &[Request]) -> tensorkeep::Result<Vec<Slot>> {
    let weights = requests.iter().filter(|request| layer_and_leaf(&request.name).1 == "weight");
    let kinds: HashMap<&str, LayerKind> =
        weights.map(|weight| (layer_and_leaf(&weight.name).0, layer_kind(weight))).collect();
    let describe = |request: &Request| {
        let mut slot = Slot::new(&request.name, tensors::from_candle(request.dtype)?, request.shape.dims());
        slot.layer = kinds.get(layer_and_leaf(&request.name).0).copied().unwrap_or(LayerKind::Other);
        Ok(slot)
    };
    requests.iter().map(describe).collect()
}

fn layer_and_leaf(name: &str) -> (&str, &str) {
    name.rsplit_once('.').unwrap_or(("", name))
}

/// candle-nn's layers show what they are by how they would initialize their weight.
fn layer_kind(weight: &Request) -> LayerKind {
    match (weight.init, weight.shape.rank()) {
        (Init::Const(1.0), 1) => LayerKind::Norm,
        (Init::Randn { mean: 0.0, stdev: 1.0 }, 2) => LayerKind::Embedding,
        (Init::Kaiming { .. }, 2) => LayerKind::Linear,
        (Init::Kaiming { .. }, 3..) => LayerKind::Conv,
        _ => LayerKind::Other,
    }
}

#[derive(Default)]
struct Asked {
    requests: Vec<Request>,
    places: HashMap<String, usize>,
}

impl Asked {
    fn note(&mut self, new: Request) -> Result<()> {
        let Some(&place) = self.places.get(&new.name) else {
            self.places.insert(new.name.clone(), self.requests.len());
            self.requests.push(new);
            return Ok(());
        };
        let first = &mut self.requests[place];
        if first.shape != new.shape {
            let Request { name, shape, .. } = new;
            return Err(Error::msg(format!("the model asks for `{name}` as {:?} and as {shape:?}", first.shape)));
        }
        if new.dtype.size_in_bytes() > first.dtype.size_in_bytes() {
            first.dtype = new.dtype;
        }
        first.times += 1;
        Ok(())
    }
}

struct StandIns<'a> {
    checkpoint: &'a Checkpoint,
    grants_any_name: bool,
    asked: &'a Mutex<Asked>,
}

impl SimpleBackend for StandIns<'_> {
    fn get(&self, shape: Shape, name: &str, init: Init, dtype: DType, device: &Device) -> Result<Tensor> {
        if !self.grants_any_name && !self.checkpoint.contains(name) {
            return Err(Error::CannotFindTensor { path: name.into() });
        }
        let request = Request { name: name.into(), shape: shape.clone(), dtype, init, times: 1 };
        self.asked.lock().unwrap_or_else(PoisonError::into_inner).note(request)?;
        Tensor::ones((), dtype, device)?.broadcast_as(shape)
    }

    /// With no shape to go by, only the checkpoint's own name finds a tensor.
    fn get_unchecked(&self, name: &str, dtype: DType, device: &Device) -> Result<Tensor> {
        let shape = self.checkpoint.tensor(name).map_err(Error::wrap)?.shape();
        self.get(shape.into(), name, Init::default(), dtype, device)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.checkpoint.contains(name)
    }
}
