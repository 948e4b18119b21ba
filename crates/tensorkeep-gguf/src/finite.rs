//! Refusing NaN and infinity as a float tensor is read. The encoders do the same for those that are quantized.

use std::ops::BitAnd;

use bytemuck::Pod;
use tensorkeep_core::{
    base::{DType, Result, invalid},
    tensor::{Formula, Input, Inputs, Tensor},
};

/// `tensor` as `dtype`, which is F32, F16 or BF16. Reading it fails on a value that is not finite.
pub(crate) fn finite(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    let input = vec![Input::Streamed(tensor.clone().cast(dtype)?)];
    let checked = match dtype {
        DType::F16 => Tensor::computed(Finite { dtype, exponent: 0x7c00_u16 }, input, dtype, tensor.shape()),
        DType::BF16 => Tensor::computed(Finite { dtype, exponent: 0x7f80_u16 }, input, dtype, tensor.shape()),
        _ => Tensor::computed(Finite { dtype, exponent: 0x7f80_0000_u32 }, input, dtype, tensor.shape()),
    };
    Ok(Tensor { allows_lossy_cast: tensor.allows_lossy_cast, ..checked?.named(tensor.name()) })
}

struct Finite<Bits> {
    dtype: DType,
    /// The bits that are all set in NaN and infinity alone.
    exponent: Bits,
}

impl<Bits: Pod + Ord + BitAnd<Output = Bits> + Send + Sync> Formula for Finite<Bits> {
    type Number = Bits;

    fn compute(&self, inputs: &mut Inputs<'_>, first: usize, output: &mut [Bits]) -> Result<()> {
        inputs.read(0, first, output)?;
        // Without an early exit, the loop is vectorized.
        if output.iter().fold(false, |found, &bits| found | (bits & self.exponent == self.exponent)) {
            return Err(invalid!("it has a weight that is NaN, infinite or too large for {}", self.dtype));
        }
        Ok(())
    }
}
