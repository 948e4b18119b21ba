//! The encoders, each written once for any lanes.
//!
//! A lane has a whole block, so the code reads as if it had one: nothing passes between lanes, and each sum is made in
//! the order of its weights. That order, and that of the operations in each expression, is ggml's. Changing either
//! changes the rounding, and so now and then the bytes.

mod direct;
mod packing;
mod q4_k;
mod q6_k;
mod run;

use self::{packing::Output, run::Sums};
use crate::{BlockType, lanes::Floats, meter::Squares};

/// Encodes a whole number of groups, each of as many blocks as there are lanes.
#[inline(always)]
pub(crate) fn encode_groups<F: Floats>(block_type: BlockType, weights: &[f32], output: &mut [u8]) -> Squares {
    let groups = weights.chunks_exact(F::LANES * block_type.values());
    let mut total = Sums::<F>::new();
    for (group, bytes) in groups.zip(output.chunks_exact_mut(F::LANES * block_type.bytes())) {
        let output = Output::new(bytes, block_type.bytes());
        let sums = match block_type {
            BlockType::Q4_0 | BlockType::Q5_0 => direct::q4_0_or_q5_0(block_type, group, output),
            BlockType::Q5_1 => direct::q5_1(group, output),
            BlockType::Q8_0 => direct::q8_0(group, output),
            BlockType::Q4_K | BlockType::Q5_K => q4_k::q4_k_or_q5_k(block_type, group, output),
            BlockType::Q6_K => q6_k::q6_k(group, output),
        };
        total.add(sums);
    }
    total.total()
}
