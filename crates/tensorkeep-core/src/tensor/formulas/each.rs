//! A function of each value on its own.

use crate::{
    base::{DType, Result, invalid},
    tensor::{
        Tensor,
        computed::{Formula, Input, Inputs},
    },
};

/// `function` of each value of a float tensor. The result has at least 32 bits, since a constant that is added to a
/// small number would push its digits out of a narrower type.
pub fn of_each(tensor: &Tensor, function: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Result<Tensor> {
    if !tensor.dtype().is_float() {
        return Err(invalid!("it is {}, and not a float tensor", tensor.dtype()).at_tensor(tensor.name()));
    }
    let input = vec![Input::Streamed(tensor.clone().cast(DType::F64)?)];
    let result = Tensor::computed(Each(function), input, DType::F64, tensor.shape())?;
    result.cast(if tensor.dtype() == DType::F64 { DType::F64 } else { DType::F32 })
}

struct Each<F>(F);

impl<F: Fn(f64) -> f64 + Send + Sync + 'static> Formula for Each<F> {
    type Number = f64;

    fn compute(&self, inputs: &mut Inputs<'_>, first: usize, output: &mut [f64]) -> Result<()> {
        inputs.read(0, first, output)?;
        output.iter_mut().for_each(|value| *value = self.0(*value));
        Ok(())
    }
}
