//! A weighted sum of tensors of one shape.

use std::marker::PhantomData;

use bytemuck::Pod;

use crate::{
    base::{DType, Result, invalid},
    tensor::{
        Tensor,
        computed::{Formula, Input, Inputs},
        kernels,
    },
};

/// The sum of each tensor times its weight, added up in `f64`, in the type of the first.
pub fn weighted_sum(terms: &[(Tensor, f64)]) -> Result<Tensor> {
    let (first, _) = terms.first().ok_or_else(|| invalid!("there is nothing to add up"))?;
    let is_double = terms.iter().any(|(tensor, _)| tensor.dtype().component() == DType::F64);
    let working = match (first.dtype().is_complex(), is_double) {
        (false, false) => DType::F32,
        (false, true) => DType::F64,
        (true, false) => DType::C64,
        (true, true) => DType::C128,
    };

    let (mut inputs, mut weights) = (Vec::new(), Vec::new());
    for (tensor, weight) in terms {
        if tensor.shape() != first.shape() {
            return Err(invalid!("{:?} can't be added to {:?}", tensor.shape(), first.shape()).at_tensor(tensor.name()));
        }
        // Zero times an infinity would be NaN.
        if *weight != 0.0 {
            inputs.push(Input::Streamed(tensor.clone().cast(working)?));
            weights.push(*weight);
        }
    }
    let sum = if is_double {
        Tensor::computed(Sum::<f64> { weights, number: PhantomData }, inputs, working, first.shape())?
    } else {
        Tensor::computed(Sum::<f32> { weights, number: PhantomData }, inputs, working, first.shape())?
    };
    sum.cast(first.dtype())
}

trait Float: Pod + Into<f64> + Send + Sync {
    fn nearest(value: f64) -> Self;
}

impl Float for f32 {
    fn nearest(value: f64) -> Self {
        value as f32
    }
}

impl Float for f64 {
    fn nearest(value: f64) -> Self {
        value
    }
}

struct Sum<T> {
    weights: Vec<f64>,
    number: PhantomData<T>,
}

impl<T: Float> Formula for Sum<T> {
    type Number = T;

    fn compute(&self, inputs: &mut Inputs<'_>, first: usize, output: &mut [T]) -> Result<()> {
        // A sum that starts from -0.0 keeps the sign of a zero.
        let mut sums = vec![-0.0; output.len()];
        for (input, &weight) in self.weights.iter().enumerate() {
            inputs.read(input, first, output)?;
            kernels::vectorized(|| {
                for (sum, &term) in sums.iter_mut().zip(&*output) {
                    *sum += weight * term.into();
                }
            });
        }
        kernels::vectorized(|| {
            for (value, &sum) in output.iter_mut().zip(&sums) {
                *value = T::nearest(sum);
            }
        });
        Ok(())
    }
}
