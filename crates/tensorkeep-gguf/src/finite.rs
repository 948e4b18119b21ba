//! Refusing NaN and infinity as a float tensor is read. The encoders do the same for those that are quantized.

use tensorkeep_core::{
    base::{DType, Result, invalid},
    tensor::{Formula, Input, Inputs, Tensor},
};

/// `tensor` as `dtype`, which is F32, F16 or BF16. Reading it fails on a value that is not finite.
pub(crate) fn finite(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    let input = vec![Input::Streamed(tensor.clone().cast(dtype)?)];
    let checked = Tensor::computed(Finite(dtype), input, dtype, tensor.shape())?.named(tensor.name());
    Ok(Tensor { allows_lossy_cast: tensor.allows_lossy_cast, ..checked })
}

struct Finite(DType);

impl Formula for Finite {
    type Number = u8;

    fn compute(&self, inputs: &mut Inputs<'_>, first: usize, output: &mut [u8]) -> Result<()> {
        inputs.read(0, first, output)?;
        // These are the exponents of all the floats in a word. Only NaN and infinity have all those bits set, and so
        // carry into their sign when the lowest is added.
        let exponents: u64 = match self.0 {
            DType::F16 => 0x7c00_7c00_7c00_7c00,
            DType::BF16 => 0x7f80_7f80_7f80_7f80,
            _ => 0x7f80_0000_7f80_0000,
        };
        let (lowest, signs) = (exponents & !(exponents << 1), (exponents << 1) & !exponents);
        let (words, rest) = output.as_chunks::<8>();
        let mut last = [0; 8];
        last[..rest.len()].copy_from_slice(rest);
        let carried = |word: &[u8; 8]| (u64::from_le_bytes(*word) & exponents) + lowest;
        if words.iter().fold(carried(&last), |all, word| all | carried(word)) & signs != 0 {
            return Err(invalid!("it has a weight that is NaN, infinite or too large for {}", self.0));
        }
        Ok(())
    }
}
