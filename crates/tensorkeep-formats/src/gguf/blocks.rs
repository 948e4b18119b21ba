//! Tensors whose rows are runs of quantized blocks.

use tensorkeep_core::{
    base::{DType, Result, malformed, shape},
    io::Window,
    tensor::{Decoder, Parts, Tensor},
};

use super::quants::Single;
use crate::common::ranges::tensor_at;

/// The most values that a block of any type has.
const LARGEST_BLOCK: usize = 256;

/// Fills the second slice with the values of the whole blocks in the first.
type Dequantize = fn(&[u8], &mut [Single]);

/// A way to store a fixed number of values in a fixed number of bytes.
#[derive(Clone, Copy)]
pub(super) struct BlockType {
    pub(super) name: &'static str,
    pub(super) values: usize,
    pub(super) bytes: usize,
    /// None for a type that is only listed.
    pub(super) dequantize: Option<Dequantize>,
}

impl BlockType {
    /// The shape of the stored bytes: the same rows, each as long as its blocks.
    pub(super) fn stored_shape(&self, shape: &[usize]) -> Result<Vec<usize>> {
        shape::byte_len(DType::F32, shape)?;
        match shape {
            [rows @ .., len] if len % self.values == 0 => Ok([rows, &[len / self.values * self.bytes]].concat()),
            _ => Err(malformed!("rows of the shape {shape:?} are not whole {} blocks of {}", self.name, self.values)),
        }
    }

    pub(super) fn tensor(self, data: &Window, range: (u64, u64), shape: &[usize]) -> Result<Tensor> {
        let blocks = tensor_at(data, range, DType::U8, &self.stored_shape(shape)?)?.named("blocks");
        let decoder = self.dequantize.map(|dequantize| Box::new(BlockDecoder { kind: self, dequantize }) as _);
        Tensor::encoded(self.name.into(), vec![blocks], decoder, DType::F32, shape.into())
    }
}

struct BlockDecoder {
    kind: BlockType,
    dequantize: Dequantize,
}

impl BlockDecoder {
    /// Fills `output` with some of the values of one block, from number `first`.
    fn decode_part(&self, block: &[u8], first: usize, output: &mut [Single]) {
        let mut whole = [Single::default(); LARGEST_BLOCK];
        (self.dequantize)(block, &mut whole);
        output.copy_from_slice(&whole[first..][..output.len()]);
    }
}

impl Decoder for BlockDecoder {
    fn decode(&self, parts: &mut dyn Parts, first: u64, output: &mut [u8]) -> Result<()> {
        let BlockType { values, bytes, .. } = self.kind;
        let (mut output, _) = output.as_chunks_mut();
        let (first_block, skipped) = (first / values as u64, (first % values as u64) as usize);
        let block_count = (skipped + output.len()).div_ceil(values);
        let stored = parts.bytes(0, first_block * bytes as u64, block_count * bytes)?;
        let mut stored = stored.as_slice();

        // A slice can start and end inside a block. The blocks between go straight to their place.
        if skipped > 0 {
            let (head, rest) = output.split_at_mut(output.len().min(values - skipped));
            self.decode_part(&stored[..bytes], skipped, head);
            (stored, output) = (&stored[bytes..], rest);
        }
        let whole_blocks = output.len() / values;
        let (middle, tail) = output.split_at_mut(whole_blocks * values);
        let (stored_middle, stored_tail) = stored.split_at(whole_blocks * bytes);
        (self.dequantize)(stored_middle, middle);
        if !tail.is_empty() {
            self.decode_part(stored_tail, 0, tail);
        }
        Ok(())
    }
}
