//! Arithmetic on the whole words that codes are packed into.

use crate::{
    base::{DType, Result, malformed},
    tensor::{
        Tensor,
        computed::{Formula, Input, Inputs},
    },
};

/// The `I32` matrix `words` with `addends` added along each row, over and over. Sums wrap round.
pub fn add_to_words(words: &Tensor, addends: &'static [u32]) -> Result<Tensor> {
    let (DType::I32, &[_, columns]) = (words.dtype(), words.shape()) else {
        return Err(malformed!("it is not a matrix of 32-bit words").at_tensor(words.name()));
    };
    let input = vec![Input::Streamed(words.clone())];
    Ok(Tensor::computed(Sum { addends, columns }, input, DType::I32, words.shape())?.named(words.name()))
}

struct Sum {
    addends: &'static [u32],
    columns: usize,
}

impl Formula for Sum {
    type Number = u32;

    fn compute(&self, inputs: &mut Inputs<'_>, first: usize, output: &mut [u32]) -> Result<()> {
        inputs.read(0, first, output)?;
        for (position, word) in (first..).zip(output) {
            *word = word.wrapping_add(self.addends[position % self.columns % self.addends.len()]);
        }
        Ok(())
    }
}
