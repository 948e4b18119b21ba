//! What binds an index to the content of its shards.

use std::num::ParseIntError;

use serde::{Deserialize, Serialize};
use tensorkeep_core::{
    base::Result,
    io::{Folder, Window},
};

use crate::{Opening, Written};

/// The CRC-32 of a safetensors shard's header.
///
/// The header has the name, type, shape and CRC of each tensor, so this stands for all of the shard, and checking it
/// reads no tensor.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Seal(u32);

impl Seal {
    /// A seal that takes as much room as any, for counting an index's bytes before its shards are written.
    pub const BLANK: Self = Self(0);

    /// The seal of the file that a save has just written.
    pub fn of(written: &Written) -> Self {
        let (_, header_crc) = written.index;
        Self(header_crc)
    }

    pub(super) fn fits(self, file: &Window) -> Result<bool> {
        const LENGTH_FIELD: u64 = 8;
        if file.len() < LENGTH_FIELD {
            return Ok(false);
        }
        let header_len = u64::from_le_bytes(file.array(0)?).saturating_add(LENGTH_FIELD);
        let Ok(header) = file.slice(0, header_len) else { return Ok(false) };
        Ok(crc32fast::hash(&Opening::default().read_index(&header)?) == self.0)
    }
}

impl From<Seal> for String {
    fn from(seal: Seal) -> Self {
        format!("{:08x}", seal.0)
    }
}

impl TryFrom<String> for Seal {
    type Error = ParseIntError;

    fn try_from(digits: String) -> Result<Self, ParseIntError> {
        u32::from_str_radix(&digits, 16).map(Self)
    }
}

/// A shard that has been written.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SealedShard {
    pub name: String,
    pub seal: Seal,
}

impl SealedShard {
    /// Whether `folder` still has all of `shards` as they were written.
    pub fn are_in(shards: &[Self], folder: &dyn Folder) -> Result<bool> {
        for shard in shards {
            match folder.open(&shard.name)? {
                Some(file) if shard.seal.fits(&file)? => {}
                _ => return Ok(false),
            }
        }
        Ok(true)
    }
}
