//! Encoding as a step of the reader.

use std::ops::Range;

use tensorkeep_core::{
    base::{DType, Result, invalid, memory, parallel},
    tensor::{Formula, Input, Inputs, Tensor},
};

use crate::{BlockType, ErrorMeter, Kernel, Squares};

/// The weights that a thread reads and encodes at a time. They stay in its cache.
const TASK: usize = 128 << 10;
/// Each read of a transposed tensor takes a little from every stored row, so fewer and larger ones pay.
const TRANSPOSED_TASK: usize = 1 << 20;

/// A tensor that is encoded as it is read.
#[derive(Clone, Debug)]
pub struct Quantized {
    /// The encoded bytes, as `U8`. It has the original's name and rows, each as long as its blocks.
    pub blocks: Tensor,
    /// How far they are from the original, once all have been read.
    pub error: ErrorMeter,
}

/// Describes a float tensor's encoding as `block_type`, and reads nothing. Its rows must be whole blocks.
///
/// Reading the result fails if a weight is NaN, infinite, or too large for the type's 16-bit scales.
pub fn quantize(tensor: &Tensor, block_type: BlockType) -> Result<Quantized> {
    if !tensor.dtype().is_float() {
        return Err(invalid!("it is {}, and only floats can be quantized", tensor.dtype()).at_tensor(tensor.name()));
    }
    let (shape, values) = (tensor.shape(), block_type.values());
    let encoded_shape = match shape {
        [rows @ .., len] if len.is_multiple_of(values) => [rows, &[len / values * block_type.bytes()]].concat(),
        _ => {
            let misfit = invalid!("rows of the shape {shape:?} are not whole {block_type} blocks of {values} weights");
            return Err(misfit.at_tensor(tensor.name()));
        }
    };
    let error = ErrorMeter::new(tensor.element_count() / values);
    let task = if tensor.has_scattered_rows() { TRANSPOSED_TASK } else { TASK };
    let encode = Encode { block_type, kernel: Kernel::fastest(), task, meter: error.clone() };
    let weights = Input::Streamed(tensor.clone().cast(DType::F32)?);
    let blocks = Tensor::computed(encode, vec![weights], DType::U8, &encoded_shape)?.named(tensor.name());
    Ok(Quantized { blocks, error })
}

struct Encode {
    block_type: BlockType,
    kernel: Kernel,
    /// In weights.
    task: usize,
    meter: ErrorMeter,
}

impl Encode {
    fn encode_blocks(&self, inputs: &mut Inputs<'_>, blocks: Range<usize>, output: &mut [u8]) -> Result<()> {
        let (values, bytes) = (self.block_type.values(), self.block_type.bytes());
        let mut weights = memory::zeroed(blocks.len() * values)?;
        inputs.read(0, blocks.start * values, &mut weights)?;
        self.meter.measure(blocks.clone(), |part| {
            let (start, end) = (part.start - blocks.start, part.end - blocks.start);
            let (weights, output) = (&weights[start * values..end * values], &mut output[start * bytes..end * bytes]);
            self.encode_in_parallel(weights, output)
        })
    }

    fn encode_in_parallel(&self, weights: &[f32], output: &mut [u8]) -> Result<Squares> {
        if weights.len() <= TASK {
            return self.kernel.encode(self.block_type, weights, output);
        }
        let half = (weights.len() / 2).next_multiple_of(TASK);
        let (front, back) = weights.split_at(half);
        let (front_output, back_output) = output.split_at_mut(self.encoded_len(half));
        let (front, back) = parallel::join(
            || self.encode_in_parallel(front, front_output),
            || self.encode_in_parallel(back, back_output),
        );
        Ok(front? + back?)
    }

    fn encoded_len(&self, weights: usize) -> usize {
        weights / self.block_type.values() * self.block_type.bytes()
    }
}

impl Formula for Encode {
    type Number = u8;

    fn compute(&self, inputs: &mut Inputs<'_>, first: usize, output: &mut [u8]) -> Result<()> {
        let bytes = self.block_type.bytes();
        let blocks = first / bytes..(first + output.len()).div_ceil(bytes);
        if blocks.len() * bytes == output.len() {
            return self.encode_blocks(inputs, blocks, output);
        }
        // The read starts or ends inside a block.
        let mut whole = memory::zeroed(blocks.len() * bytes)?;
        self.encode_blocks(inputs, blocks, &mut whole)?;
        output.copy_from_slice(&whole[first % bytes..][..output.len()]);
        Ok(())
    }

    fn task(&self) -> Option<usize> {
        Some(self.encoded_len(self.task))
    }
}
