//! What the examples that run real models share.

use std::error::Error;

use burn::tensor::Tensor;
use tensorkeep::Checkpoint;

pub(crate) type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const TOLERANCE: f32 = 1e-4;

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
