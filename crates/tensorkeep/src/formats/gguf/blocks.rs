//! Tensors whose rows are runs of quantized blocks.

use crate::{
    base::{DType, Result, malformed, shape},
    formats::common::ranges::tensor_at,
    io::Window,
    tensor::{Decoder, Parts, Tensor},
};

/// Fills the slice with the values of one whole block.
type Dequantize = fn(&[u8], &mut [f32]);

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

impl Decoder for BlockDecoder {
    fn decode(&self, parts: &mut dyn Parts, first: u64, mut output: &mut [u8]) -> Result<()> {
        let BlockType { values, bytes, .. } = self.kind;
        // A slice can start and end inside a block.
        let (first_block, mut skipped) = (first / values as u64, (first % values as u64) as usize);
        let block_count = (skipped + output.len() / size_of::<f32>()).div_ceil(values);
        let stored = parts.bytes(0, first_block * bytes as u64, block_count * bytes)?;

        let mut decoded = vec![0.0; values];
        for block in stored.chunks_exact(bytes) {
            (self.dequantize)(block, &mut decoded);
            let wanted: &[u8] = bytemuck::cast_slice(&decoded[skipped..]);
            let (filled, rest) = output.split_at_mut(wanted.len().min(output.len()));
            filled.copy_from_slice(&wanted[..filled.len()]);
            (output, skipped) = (rest, 0);
        }
        Ok(())
    }
}
