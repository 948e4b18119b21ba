//! Burn's quantization schemes, in the spellings of 0.22 and of the releases just before it.

use alloc::{format, string::String, vec::Vec};

use ciborium::Value as Cbor;
use serde::{Deserialize, Serialize};
use tensorkeep_core::base::{DType, Result, invalid};

/// A scheme, field for field as Burn 0.22 has it.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Scheme {
    pub(super) value: Code,
    pub(super) store: Store,
    mode: Mode,
    tensor: Option<Scale>,
    block: Option<Block>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Code {
    Q8F,
    Q8S,
    Q4F,
    Q4S,
    Q2F,
    Q2S,
    E5M2,
    E4M3,
    E2M1,
}

/// A packed store names the axis along which codes share a word, counting from the last.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Store {
    Native,
    PackedNative(usize),
    PackedU32(usize),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Mode {
    Symmetric,
    Lookup,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Scale {
    F32,
    F16,
    BF16,
    UE8M0,
    UE4M3,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Block {
    size: BlockSize,
    dtype: Scale,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct BlockSize {
    storage: [u8; 5],
    len: u8,
}

#[derive(Deserialize)]
struct OldScheme {
    value: Code,
    param: Scale,
    store: Store,
    level: OldLevel,
    mode: Mode,
}

#[derive(Deserialize)]
enum OldLevel {
    Tensor,
    Block(BlockSize),
}

impl Scheme {
    /// The scheme of a tensor of this shape, or the name of what stands in the way of decoding it.
    pub(super) fn parse(spelling: &Cbor, shape: &[usize]) -> Result<Self, String> {
        let (scheme, is_old) = match (spelling.deserialized::<Self>(), spelling.deserialized::<OldScheme>()) {
            (Ok(scheme), _) => (scheme, false),
            (_, Ok(old)) => (old.into(), true),
            _ => return Err("Burn quantization of an unknown scheme".into()),
        };
        let is_native = scheme.store == Store::Native;
        let obstacle = match scheme {
            Self { mode: Mode::Lookup, .. } => "with a lookup table",
            // The file doesn't say which backend wrote it. In these two cases the CPU ones differ from the rest: they
            // store integers whatever the code's type, and they used to cut the flat data into runs.
            _ if is_native && scheme.value.is_float() => "with backend-specific codes",
            _ if is_native && is_old && !scheme.blocks_are_runs(shape) => "with backend-specific blocks",
            _ => return Ok(scheme),
        };
        Err(format!("{} {obstacle}", scheme.name()))
    }

    pub(super) fn spelling(&self) -> Result<Cbor> {
        Cbor::serialized(self).map_err(|error| invalid!("{error}"))
    }

    /// The same with a byte for each code.
    pub(super) fn unpacked(self) -> Self {
        Self { store: Store::Native, ..self }
    }

    pub(super) fn name(&self) -> String {
        format!("{:?} per {}", self.value, if self.block.is_some() { "block" } else { "tensor" })
    }

    /// How far one scale reaches along each axis.
    pub(super) fn block_shape(&self, shape: &[usize]) -> Vec<usize> {
        let Some(Block { size, .. }) = self.block else { return shape.iter().map(|&len| len.max(1)).collect() };
        let extents = size.storage.iter().take(size.len.into()).take(shape.len()).map(|&extent| usize::from(extent));
        core::iter::repeat_n(1, shape.len() - extents.len()).chain(extents).collect()
    }

    pub(super) fn has_blocks(&self) -> bool {
        self.block.is_some()
    }

    pub(super) fn scale_dtype(&self) -> DType {
        self.block.map(|block| block.dtype).or(self.tensor).map_or(DType::F32, Scale::dtype)
    }

    /// The type of the one scale that multiplies those of all the blocks.
    pub(super) fn outer_scale_dtype(&self) -> Option<DType> {
        self.block.and(self.tensor).map(Scale::dtype)
    }

    /// Whether the blocks are also what cutting the row-major values into equal runs gives.
    fn blocks_are_runs(&self, shape: &[usize]) -> bool {
        let block = self.block_shape(shape);
        let mut axes = shape.iter().zip(block).rev().skip_while(|&(&len, extent)| len.max(1) == extent);
        axes.next().is_none_or(|(len, extent)| len.is_multiple_of(extent)) && axes.all(|(_, extent)| extent == 1)
    }
}

impl From<OldScheme> for Scheme {
    fn from(OldScheme { value, param, store, level, mode }: OldScheme) -> Self {
        match level {
            OldLevel::Tensor => Self { value, store, mode, tensor: Some(param), block: None },
            OldLevel::Block(size) => {
                Self { value, store, mode, tensor: None, block: Some(Block { size, dtype: param }) }
            }
        }
    }
}

impl Code {
    pub(super) fn bits(self) -> u64 {
        match self {
            Self::Q8F | Self::Q8S | Self::E5M2 | Self::E4M3 => 8,
            Self::Q4F | Self::Q4S | Self::E2M1 => 4,
            Self::Q2F | Self::Q2S => 2,
        }
    }

    pub(super) fn is_float(self) -> bool {
        matches!(self, Self::E5M2 | Self::E4M3 | Self::E2M1)
    }
}

impl Scale {
    fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::F16 => DType::F16,
            Self::BF16 => DType::BF16,
            Self::UE8M0 => DType::F8E8M0,
            Self::UE4M3 => DType::F8E4M3,
        }
    }
}
