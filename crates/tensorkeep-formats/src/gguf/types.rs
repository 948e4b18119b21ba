//! The numbered types that a GGUF tensor can have.

use tensorkeep_core::{
    base::{DType, Result, shape},
    tensor::kernels::vectorized,
};

use super::{blocks::BlockType, quants};

pub(super) enum TensorType {
    Plain(DType),
    Blocks(BlockType),
    /// From a newer llama.cpp or a fork, or withdrawn.
    Unknown(u32),
}

/// A block type with a loop of its own around `$decode`, whose signature must have the same two lengths.
macro_rules! decoded {
    ($name:literal, $values:literal, $bytes:literal, $decode:path) => {{
        fn dequantize(stored: &[u8], output: &mut [quants::Single]) {
            vectorized(
                #[inline(always)]
                || {
                    let (blocks, outputs) = (stored.as_chunks::<$bytes>().0, output.as_chunks_mut::<$values>().0);
                    for (block, values) in blocks.iter().zip(outputs) {
                        $decode(block, values);
                    }
                },
            );
        }
        TensorType::Blocks(BlockType { name: $name, values: $values, bytes: $bytes, dequantize: Some(dequantize) })
    }};
}

fn listed(name: &'static str, values: usize, bytes: usize) -> TensorType {
    TensorType::Blocks(BlockType { name, values, bytes, dequantize: None })
}

impl TensorType {
    /// The gaps in the numbering are types that ggml has withdrawn.
    pub(super) fn numbered(number: u32) -> Self {
        match number {
            0 => Self::Plain(DType::F32),
            1 => Self::Plain(DType::F16),
            2 => decoded!("Q4_0", 32, 18, quants::q4_0),
            3 => decoded!("Q4_1", 32, 20, quants::q4_1),
            6 => decoded!("Q5_0", 32, 22, quants::q5_0),
            7 => decoded!("Q5_1", 32, 24, quants::q5_1),
            8 => decoded!("Q8_0", 32, 34, quants::q8_0),
            // ggml's size. The `gguf` package still counts 40 bytes, from when the two scales were F32.
            9 => listed("Q8_1", 32, 36),
            10 => decoded!("Q2_K", 256, 84, quants::q2_k),
            11 => decoded!("Q3_K", 256, 110, quants::q3_k),
            12 => decoded!("Q4_K", 256, 144, quants::q4_k),
            13 => decoded!("Q5_K", 256, 176, quants::q5_k),
            14 => decoded!("Q6_K", 256, 210, quants::q6_k),
            15 => listed("Q8_K", 256, 292),
            16 => decoded!("IQ2_XXS", 256, 66, quants::iq2_xxs),
            17 => decoded!("IQ2_XS", 256, 74, quants::iq2_xs),
            18 => decoded!("IQ3_XXS", 256, 98, quants::iq3_xxs),
            19 => decoded!("IQ1_S", 256, 50, quants::iq1_s),
            20 => decoded!("IQ4_NL", 32, 18, quants::iq4_nl),
            21 => decoded!("IQ3_S", 256, 110, quants::iq3_s),
            22 => decoded!("IQ2_S", 256, 82, quants::iq2_s),
            23 => decoded!("IQ4_XS", 256, 136, quants::iq4_xs),
            24 => Self::Plain(DType::I8),
            25 => Self::Plain(DType::I16),
            26 => Self::Plain(DType::I32),
            27 => Self::Plain(DType::I64),
            28 => Self::Plain(DType::F64),
            29 => decoded!("IQ1_M", 256, 56, quants::iq1_m),
            30 => Self::Plain(DType::BF16),
            34 => decoded!("TQ1_0", 256, 54, quants::tq1_0),
            35 => decoded!("TQ2_0", 256, 66, quants::tq2_0),
            39 => decoded!("MXFP4", 32, 17, quants::mxfp4),
            40 => decoded!("NVFP4", 64, 36, quants::nvfp4),
            41 => listed("Q1_0", 128, 18),
            42 => listed("Q2_0", 64, 18),
            43 => Self::Plain(DType::F8E4M3),
            _ => Self::Unknown(number),
        }
    }

    /// The bytes that a tensor of this type takes in the file. An unknown type is taken to need none.
    pub(super) fn stored_len(&self, shape: &[usize]) -> Result<u64> {
        let len = match self {
            Self::Plain(dtype) => shape::byte_len(*dtype, shape)?,
            Self::Blocks(blocks) => blocks.stored_shape(shape)?.iter().product(),
            Self::Unknown(_) => 0,
        };
        Ok(len as u64)
    }
}
