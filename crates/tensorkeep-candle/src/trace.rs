//! Recording a run of a model, to compare with its original's.
//!
//! ```no_run
//! use candle_core::{DType, Device, Module};
//! use tensorkeep_candle::{Loader, trace::{self, Tap}};
//!
//! let (layer, _) = Loader::open("model.pt")?.build(DType::F32, &Device::Cpu, |builder| candle_nn::linear(3, 2, builder))?;
//! let reference = tensorkeep::trace::open("trace.safetensors")?;
//! let x = trace::input(&reference, "0", &Device::Cpu)?;
//! let run = trace::record(&reference, || layer.forward(&x)?.tap("layer").relu())?;
//! println!("{}", reference.compare(&run)?);
//! # Ok::<(), tensorkeep::RecordError>(())
//! ```

use std::fmt::Display;

use candle_core::{Device, Tensor};
use tensorkeep::{
    Error, Result, TensorData,
    trace::{Trace, taps},
};

use crate::tensors;

/// The input of this name that a trace was recorded on, in its recorded type.
pub fn input(trace: &Trace, name: &str, device: &Device) -> Result<Tensor> {
    tensors::into_tensor(trace.input(name)?.clone(), device)
}

/// Records `run`, which must run a model on the [inputs](input) of `reference`, on this thread.
///
/// The trace has the outputs, and each value that was [tapped](Tap) on the way.
pub fn record<O: Outputs>(reference: &Trace, run: impl FnOnce() -> candle_core::Result<O>) -> Result<Trace> {
    taps::record(reference, || run().map_err(Error::custom)?.values())
}

/// Marks the values that a trace keeps. While none is recorded, these read nothing and format no name.
pub trait Tap: Sized {
    /// Notes this value as the output of the layer `name`, and hands it on.
    #[must_use]
    fn tap(self, name: impl Display) -> Self;

    /// Passes this value to `layer`, and notes its input and output. The taps inside get `name` as a prefix.
    fn through<O: Outputs>(
        &self,
        name: impl Display,
        layer: impl FnOnce(&Self) -> candle_core::Result<O>,
    ) -> candle_core::Result<O>;
}

impl Tap for Tensor {
    fn tap(self, name: impl Display) -> Self {
        taps::tap(name, || tensors::snapshot(&self));
        self
    }

    fn through<O: Outputs>(
        &self,
        name: impl Display,
        layer: impl FnOnce(&Self) -> candle_core::Result<O>,
    ) -> candle_core::Result<O> {
        taps::enter(name, || tensors::snapshot(self));
        let outputs = layer(self);
        taps::leave(|| outputs.as_ref().map_or(Ok(Vec::new()), O::values));
        outputs
    }
}

/// What a model or a layer returns: a tensor, or a pair or list of them.
pub trait Outputs {
    /// Reads the tensors, with the main one first.
    fn values(&self) -> Result<Vec<TensorData>>;
}

impl Outputs for Tensor {
    fn values(&self) -> Result<Vec<TensorData>> {
        Ok(vec![tensors::snapshot(self)?])
    }
}

impl<A: Outputs, B: Outputs> Outputs for (A, B) {
    fn values(&self) -> Result<Vec<TensorData>> {
        Ok([self.0.values()?, self.1.values()?].concat())
    }
}

impl<O: Outputs> Outputs for Vec<O> {
    fn values(&self) -> Result<Vec<TensorData>> {
        Ok(self.iter().map(O::values).collect::<Result<Vec<_>>>()?.concat())
    }
}
