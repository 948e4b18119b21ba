//! The types that can be encoded.

use std::fmt;

/// A quantized ggml type: a way to store a fixed number of weights in a fixed number of bytes.
///
/// It prints as ggml's tools spell it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(non_camel_case_types, reason = "these are the names that everyone knows")]
pub enum BlockType {
    /// 32 weights of 4 bits, with a scale.
    Q4_0 = 2,
    /// 32 weights of 5 bits, with a scale.
    Q5_0 = 6,
    /// 32 weights of 5 bits, with a scale and a minimum.
    Q5_1 = 7,
    /// 32 weights of 8 bits, with a scale.
    Q8_0 = 8,
    /// 8 runs of 32 weights of 4 bits, each with a scale and a minimum.
    Q4_K = 12,
    /// 8 runs of 32 weights of 5 bits, each with a scale and a minimum.
    Q5_K = 13,
    /// 16 runs of 16 weights of 6 bits, each with a scale.
    Q6_K = 14,
}

impl BlockType {
    /// Every type.
    pub const ALL: [Self; 7] = [Self::Q4_0, Self::Q5_0, Self::Q5_1, Self::Q8_0, Self::Q4_K, Self::Q5_K, Self::Q6_K];

    /// Its number in ggml, and in a GGUF file's list of tensors.
    pub const fn number(self) -> u32 {
        self as u32
    }

    /// The weights in a block. A row must be a whole number of blocks.
    pub const fn values(self) -> usize {
        match self {
            Self::Q4_0 | Self::Q5_0 | Self::Q5_1 | Self::Q8_0 => 32,
            Self::Q4_K | Self::Q5_K | Self::Q6_K => 256,
        }
    }

    /// The bytes of a block.
    pub const fn bytes(self) -> usize {
        match self {
            Self::Q4_0 => 18,
            Self::Q5_0 => 22,
            Self::Q5_1 => 24,
            Self::Q8_0 => 34,
            Self::Q4_K => 144,
            Self::Q5_K => 176,
            Self::Q6_K => 210,
        }
    }
}

impl fmt::Display for BlockType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}
