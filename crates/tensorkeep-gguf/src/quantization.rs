//! Which type each tensor gets, as `llama-quantize` chooses.

use std::{fmt, str::FromStr};

use tensorkeep_core::{
    base::{DType, Error, Result, invalid},
    tensor::Tensor,
};
use tensorkeep_quantize::BlockType::{self, Q4_0, Q4_K, Q5_0, Q5_1, Q5_K, Q6_K, Q8_0};

use crate::places::{EMBEDDING, HEAD};

/// The type of a GGUF, which decides that of each of its tensors.
///
/// It prints and parses as llama.cpp spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(non_camel_case_types, reason = "these are the names that everyone knows")]
pub enum Quantization {
    /// 32-bit floats.
    F32 = 0,
    /// 16-bit floats.
    F16 = 1,
    /// 16-bit floats with the range of 32-bit ones.
    BF16 = 32,
    /// 8.5 bits a weight.
    Q8_0 = 7,
    /// 4.5 bits a weight, with 6.6 for the head.
    Q4_0 = 2,
    /// 4.5 bits for most weights, and 6.6 for those that matter most.
    Q4_K_M = 15,
    /// 5.5 bits for most weights, and 6.6 for those that matter most.
    Q5_K_M = 17,
    /// 6.6 bits a weight.
    Q6_K = 18,
}

impl Quantization {
    /// Every type.
    pub const ALL: &[Self] =
        &[Self::F32, Self::F16, Self::BF16, Self::Q8_0, Self::Q4_0, Self::Q4_K_M, Self::Q5_K_M, Self::Q6_K];

    /// The type of most of its matrices.
    fn usual(self) -> TensorType {
        match self {
            Self::F32 => TensorType::Float(DType::F32),
            Self::F16 => TensorType::Float(DType::F16),
            Self::BF16 => TensorType::Float(DType::BF16),
            Self::Q8_0 => TensorType::Blocks(Q8_0),
            Self::Q4_0 => TensorType::Blocks(Q4_0),
            Self::Q4_K_M => TensorType::Blocks(Q4_K),
            Self::Q5_K_M => TensorType::Blocks(Q5_K),
            Self::Q6_K => TensorType::Blocks(Q6_K),
        }
    }

    /// The float type that loses nothing of any matrix.
    pub(crate) fn keeping(tensors: &[Tensor]) -> Self {
        let matrices = || tensors.iter().filter(|tensor| !stays_f32(tensor.name(), tensor.shape()));
        let fits = |kind: &Self| matrices().all(|matrix| TensorType::Float(matrix.dtype()) == kind.usual());
        [Self::BF16, Self::F16].into_iter().find(fits).unwrap_or(Self::F32)
    }
}

impl fmt::Display for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

impl FromStr for Quantization {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|kind| kind.to_string().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let known: Vec<String> = Self::ALL.iter().map(Self::to_string).collect();
            invalid!("`{name}` is not a supported GGUF output type; those are {}", known.join(", "))
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TensorType {
    Float(DType),
    Blocks(BlockType),
}

impl TensorType {
    pub(crate) fn number(self) -> u32 {
        match self {
            Self::Float(DType::F16) => 1,
            Self::Float(DType::BF16) => 30,
            Self::Float(_) => 0,
            Self::Blocks(blocks) => blocks.number(),
        }
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(dtype) => dtype.fmt(f),
            Self::Blocks(blocks) => blocks.fmt(f),
        }
    }
}

/// Vectors, norms, routers and convolutions are small, and llama.cpp computes with them in no other type.
pub(crate) fn stays_f32(name: &str, shape: &[usize]) -> bool {
    let is_vector = shape.iter().rev().skip(1).all(|&len| len == 1);
    let is_exempt = ["_norm.weight", "ffn_gate_inp.weight", "ssm_conv1d"].iter().any(|part| name.contains(part));
    is_vector || is_exempt || !name.ends_with("weight")
}

/// What of a model bears on the choice, beside its tensors.
#[derive(Clone, Copy)]
pub(crate) struct Traits {
    pub(crate) has_eight_experts: bool,
    /// Whether llama.cpp takes it for a model of 70 billion weights, whose few value heads deserve more bits.
    pub(crate) is_70b: bool,
}

/// The type of each of `tensors`.
pub(crate) fn choose(quantization: Quantization, tensors: &[Tensor], traits: Traits) -> Vec<TensorType> {
    let layers_with = |has: fn(&str) -> bool| {
        let mut layers: Vec<usize> =
            tensors.iter().filter(|tensor| has(tensor.name())).filter_map(|tensor| layer_of(tensor.name())).collect();
        layers.sort_unstable();
        layers
    };
    let chooser = Chooser {
        quantization,
        traits,
        is_tied: tensors.iter().all(|tensor| tensor.name() != HEAD),
        layers: layers_with(|_| true).last().map_or(0, |last| last.saturating_add(1)),
        with_values: layers_with(makes_values),
    };
    let type_of = |tensor: &Tensor| match (quantization.usual(), tensor.shape()) {
        (TensorType::Blocks(usual), &[.., row]) if !stays_f32(tensor.name(), tensor.shape()) => {
            fitted(chooser.wanted(tensor.name(), usual, row), row)
        }
        _ if stays_f32(tensor.name(), tensor.shape()) => TensorType::Float(DType::F32),
        (usual, _) => usual,
    };
    tensors.iter().map(type_of).collect()
}

struct Chooser {
    quantization: Quantization,
    traits: Traits,
    is_tied: bool,
    layers: usize,
    /// The layer of each tensor that makes values, in order.
    with_values: Vec<usize>,
}

impl Chooser {
    fn wanted(&self, name: &str, usual: BlockType, row: usize) -> BlockType {
        if name == HEAD || (self.is_tied && name == EMBEDDING) {
            return if usual == Q8_0 || !row.is_multiple_of(usual.values()) { Q8_0 } else { Q6_K };
        }
        let Some(layer) = layer_of(name) else { return usual };
        let is_mix = matches!(self.quantization, Quantization::Q4_K_M | Quantization::Q5_K_M);
        if self.traits.has_eight_experts {
            if makes_values(name) || name.ends_with("attn_k.weight") {
                return Q8_0;
            }
            if name.ends_with("attn_output.weight") && usual == Q4_K {
                return Q5_K;
            }
        }
        if makes_values(name) {
            let place = self.with_values.partition_point(|&other| other < layer);
            if is_mix && gets_more_bits(place, self.with_values.len()) {
                return Q6_K;
            }
            return if self.traits.is_70b && usual == Q4_K { Q5_K } else { usual };
        }
        if is_mix && name.contains("ffn_down") && gets_more_bits(layer, self.layers) { Q6_K } else { usual }
    }
}

/// The first and last eighth do, and every third between.
fn gets_more_bits(place: usize, count: usize) -> bool {
    place < count / 8 || place >= count.saturating_mul(7) / 8 || (place - count / 8) % 3 == 2
}

/// `wanted`, or the nearest type of which a row is whole blocks.
fn fitted(wanted: BlockType, row: usize) -> TensorType {
    let with_short_blocks = match wanted {
        Q4_K => Q5_0,
        Q5_K => Q5_1,
        Q6_K => Q8_0,
        other => other,
    };
    let fitting = [wanted, with_short_blocks].into_iter().find(|blocks| row.is_multiple_of(blocks.values()));
    fitting.map_or(TensorType::Float(DType::F16), TensorType::Blocks)
}

fn makes_values(name: &str) -> bool {
    ["attn_v.weight", "attn_qkv.weight", "attn_qkv_gate.weight"].iter().any(|end| name.ends_with(end))
}

pub(crate) fn layer_of(name: &str) -> Option<usize> {
    name.strip_prefix("blk.")?.split('.').next()?.parse().ok()
}
