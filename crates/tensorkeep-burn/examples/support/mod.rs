//! What the examples share.
#![allow(dead_code, reason = "no example uses all of it")]

pub(crate) mod killing;

use std::error::Error;

use burn::{
    nn::Embedding,
    tensor::{Device, Int, Tensor},
};
use tensorkeep::Checkpoint;

pub(crate) type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const TOLERANCE: f32 = 1e-3;

/// The input that PyTorch's outputs were recorded for.
pub(crate) fn tokens(count: i64, device: &Device) -> Tensor<2, Int> {
    (Tensor::<1, Int>::arange(0..count, device) * 997 + 2000).unsqueeze()
}

/// The embeddings of the first `count` positions, as a batch of one.
pub(crate) fn first_rows(table: &Embedding, count: usize) -> Tensor<3> {
    table.weight.val().narrow(0, 0, count).unsqueeze()
}

/// The logit of every 128th word, for a model whose output layer is its embedding. Only those were recorded.
pub(crate) fn some_logits(hidden: Tensor<3>, embedding: &Embedding) -> Tensor<3> {
    let table = embedding.weight.val();
    let words = Tensor::<1, Int>::arange_step(0..table.dims()[0] as i64, 128, &table.device());
    hidden.matmul(table.select(0, words).transpose().unsqueeze())
}

/// Compares with the output that `scripts/python -m burn_references` recorded under `name`.
pub(crate) fn compare_with_pytorch<const D: usize>(name: &str, output: Tensor<D>) -> Result {
    let expected = Checkpoint::from_bytes(include_bytes!("outputs.safetensors"))?.tensor(name)?.read()?;
    assert_eq!(output.dims(), expected.shape());
    let output = output.into_data();
    let differences = output.iter::<f32>().zip(expected.as_slice::<f32>()?).map(|(ours, theirs)| (ours - theirs).abs());
    let largest = differences.max_by(f32::total_cmp).unwrap_or(f32::NAN);
    println!("{name}: the largest difference from PyTorch's output is {largest:.1e}");
    if largest < TOLERANCE { Ok(()) } else { Err(format!("that is more than {TOLERANCE}").into()) }
}
