//! Recording a run of a model, to compare with its original's.
//!
//! ```no_run
//! use burn::{nn::LinearConfig, tensor::{Device, Tensor, activation::relu}};
//! use tensorkeep_burn::trace::{self, Tap};
//!
//! let device = Device::default();
//! let layer = LinearConfig::new(3, 2).init(&device);
//! let reference = tensorkeep::trace::open("trace.safetensors")?;
//! let x: Tensor<2> = trace::input(&reference, "0", &device)?;
//! let run = trace::record(&reference, || relu(layer.forward(x).tap("layer")))?;
//! println!("{}", reference.compare(&run)?);
//! # Ok::<(), tensorkeep::Error>(())
//! ```

use std::fmt::Display;

use burn_core::tensor::{Device, Tensor, kind::Basic};
use tensorkeep::{
    Error, Result, TensorData,
    trace::{Trace, taps},
};

use crate::dtypes;

/// The input of this name that a trace was recorded on, in the device's own type.
pub fn input<const D: usize, K: Basic>(trace: &Trace, name: &str, device: &Device) -> Result<Tensor<D, K>> {
    let data = trace.input(name)?;
    if data.shape().len() != D {
        let shape = data.shape();
        return Err(Error::custom(format!("the trace's input `{name}` is {shape:?}, and not a tensor of {D} axes")));
    }
    Ok(Tensor::from_data(dtypes::into_burn_data(data.clone())?, device))
}

/// Records `run`, which must run a model on the [inputs](input) of `reference`, on this thread.
///
/// The trace has the outputs, and each value that was [tapped](Tap) on the way.
pub fn record<O: Outputs>(reference: &Trace, run: impl FnOnce() -> O) -> Result<Trace> {
    taps::record(reference, || run().values())
}

/// Marks the values that a trace keeps. While none is recorded, these read nothing and format no name.
pub trait Tap: Sized {
    /// Notes this value as the output of the layer `name`, and hands it on.
    #[must_use]
    fn tap(self, name: impl Display) -> Self;

    /// Passes this value to `layer`, and notes its input and output. The taps inside get `name` as a prefix.
    fn through<O: Outputs>(self, name: impl Display, layer: impl FnOnce(Self) -> O) -> O;
}

impl<const D: usize> Tap for Tensor<D> {
    fn tap(self, name: impl Display) -> Self {
        taps::tap(name, || value_of(&self));
        self
    }

    fn through<O: Outputs>(self, name: impl Display, layer: impl FnOnce(Self) -> O) -> O {
        taps::enter(name, || value_of(&self));
        let outputs = layer(self);
        taps::leave(|| outputs.values());
        outputs
    }
}

/// What a model or a layer returns: a tensor, or a pair or list of them.
pub trait Outputs {
    /// Reads the tensors, with the main one first.
    fn values(&self) -> Result<Vec<TensorData>>;
}

impl<const D: usize, K: Basic> Outputs for Tensor<D, K> {
    fn values(&self) -> Result<Vec<TensorData>> {
        Ok(vec![value_of(self)?])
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

fn value_of<const D: usize, K: Basic>(tensor: &Tensor<D, K>) -> Result<TensorData> {
    dtypes::from_burn_data(tensor.try_to_data().map_err(Error::custom)?)
}
