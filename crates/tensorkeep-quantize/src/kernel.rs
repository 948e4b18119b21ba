//! The encoders as compiled for one instruction set, and the choice among those.

use tensorkeep_core::base::{Error, Result, invalid};

use crate::{BlockType, encoders::encode_groups, lanes, meter::Squares};

/// No type holds a weight of 10⁹, so a sum of squares this large has one that is far beyond. Those can overflow in the
/// search and leave a scale of zero, where smaller ones leave an infinite scale, and so an infinite error.
const BEYOND_ANY_TYPE: f64 = 1e30;

/// The encoders for one instruction set. All kernels give the same bytes.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    pub(crate) name: &'static str,
    pub(crate) lanes: usize,
    /// Encodes a multiple of `lanes` blocks.
    pub(crate) encode_groups: fn(BlockType, &[f32], &mut [u8]) -> Squares,
}

impl Kernel {
    const PORTABLE: Self = Self { name: "portable", lanes: 1, encode_groups: encode_groups::<f32> };

    /// Those that this processor can run, the fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        lanes::vector_kernels().chain([Self::PORTABLE])
    }

    pub(crate) fn fastest() -> Self {
        lanes::vector_kernels().next().unwrap_or(Self::PORTABLE)
    }

    /// The instruction set, such as `AVX2`.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// How many blocks it encodes at once.
    pub fn lanes(self) -> usize {
        self.lanes
    }

    /// Encodes whole blocks on this thread. It fails if a weight is NaN, infinite or too large for the type.
    ///
    /// # Panics
    ///
    /// Unless `weights` and `output` are the same whole number of blocks.
    pub fn encode(self, block_type: BlockType, weights: &[f32], output: &mut [u8]) -> Result<Squares> {
        let (values, bytes) = (block_type.values(), block_type.bytes());
        let count = weights.len() / values;
        assert_eq!((weights.len(), output.len()), (count * values, count * bytes), "they are not the same blocks");

        let in_groups = count - count % self.lanes;
        let (grouped, rest) = weights.split_at(in_groups * values);
        let (grouped_output, rest_output) = output.split_at_mut(in_groups * bytes);
        let mut squares = (self.encode_groups)(block_type, grouped, grouped_output);
        if !rest.is_empty() {
            // Blocks of zeros fill the last group, and add nothing to the sums.
            let (mut padded, mut encoded) = (vec![0.0; self.lanes * values], vec![0; self.lanes * bytes]);
            padded[..rest.len()].copy_from_slice(rest);
            squares = squares + (self.encode_groups)(block_type, &padded, &mut encoded);
            rest_output.copy_from_slice(&encoded[..rest_output.len()]);
        }
        if squares.errors.is_finite() && squares.weights < BEYOND_ANY_TYPE {
            return Ok(squares);
        }
        Err(explain_failure(block_type, weights))
    }
}

fn explain_failure(block_type: BlockType, weights: &[f32]) -> Error {
    if let Some(weight) = weights.iter().find(|weight| !weight.is_finite()) {
        let what = if weight.is_nan() { "NaN" } else { "infinite" };
        return invalid!("it has a weight that is {what}, so it can't be quantized to {block_type}");
    }
    let largest = weights.iter().fold(0.0, |largest, weight| weight.abs().max(largest));
    invalid!("it has a weight of magnitude {largest:e}, which overflows the 16-bit scales of {block_type}")
}
