//! The numbered types that a GGUF tensor can have.

use super::{blocks::BlockType, quants};
use crate::base::{DType, Result, shape, unsupported};

pub(super) enum TensorType {
    Plain(DType),
    Blocks(BlockType),
}

impl TensorType {
    /// The gaps in the numbering are types that ggml has withdrawn.
    pub(super) fn numbered(number: u32) -> Result<Self> {
        let blocks = |name, values, bytes, dequantize| Self::Blocks(BlockType { name, values, bytes, dequantize });
        Ok(match number {
            0 => Self::Plain(DType::F32),
            1 => Self::Plain(DType::F16),
            2 => blocks("Q4_0", 32, 18, Some(quants::q4_0)),
            3 => blocks("Q4_1", 32, 20, Some(quants::q4_1)),
            6 => blocks("Q5_0", 32, 22, Some(quants::q5_0)),
            7 => blocks("Q5_1", 32, 24, Some(quants::q5_1)),
            8 => blocks("Q8_0", 32, 34, Some(quants::q8_0)),
            // ggml's size. The `gguf` package still counts 40 bytes, from when the two scales were F32.
            9 => blocks("Q8_1", 32, 36, None),
            10 => blocks("Q2_K", 256, 84, Some(quants::q2_k)),
            11 => blocks("Q3_K", 256, 110, Some(quants::q3_k)),
            12 => blocks("Q4_K", 256, 144, Some(quants::q4_k)),
            13 => blocks("Q5_K", 256, 176, Some(quants::q5_k)),
            14 => blocks("Q6_K", 256, 210, Some(quants::q6_k)),
            15 => blocks("Q8_K", 256, 292, None),
            16 => blocks("IQ2_XXS", 256, 66, None),
            17 => blocks("IQ2_XS", 256, 74, None),
            18 => blocks("IQ3_XXS", 256, 98, None),
            19 => blocks("IQ1_S", 256, 50, None),
            20 => blocks("IQ4_NL", 32, 18, None),
            21 => blocks("IQ3_S", 256, 110, None),
            22 => blocks("IQ2_S", 256, 82, None),
            23 => blocks("IQ4_XS", 256, 136, None),
            24 => Self::Plain(DType::I8),
            25 => Self::Plain(DType::I16),
            26 => Self::Plain(DType::I32),
            27 => Self::Plain(DType::I64),
            28 => Self::Plain(DType::F64),
            29 => blocks("IQ1_M", 256, 56, None),
            30 => Self::Plain(DType::BF16),
            34 => blocks("TQ1_0", 256, 54, None),
            35 => blocks("TQ2_0", 256, 66, None),
            39 => blocks("MXFP4", 32, 17, None),
            40 => blocks("NVFP4", 64, 36, None),
            41 => blocks("Q1_0", 128, 18, None),
            _ => {
                return Err(unsupported!(
                    "its GGUF type number {number} is unknown: the file is from a newer llama.cpp or a fork, or uses a \
                     withdrawn type"
                ));
            }
        })
    }

    /// The bytes that a tensor of this type takes in the file.
    pub(super) fn stored_len(&self, shape: &[usize]) -> Result<u64> {
        let len = match self {
            Self::Plain(dtype) => shape::byte_len(*dtype, shape)?,
            Self::Blocks(blocks) => blocks.stored_shape(shape)?.iter().product(),
        };
        Ok(len as u64)
    }
}
