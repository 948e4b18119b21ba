//! The index file, as `transformers` defines it, with our own entries in its `metadata`.

use std::collections::BTreeMap;

use hashbrown::HashSet;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tensorkeep_core::{
    base::{Error, ErrorKind, Result, decode_text, invalid, malformed, unsupported},
    io::{Folder, Window},
};

use super::seal::{Seal, SealedShard};
use crate::{
    Opening,
    common::{carried, ordered::Ordered},
};

/// Its value is an object and not text, so a reader that doesn't know it never takes it for the user's metadata.
const SEALS_KEY: &str = "tensorkeep_shards";
const SEALS_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct IndexJson {
    /// Left unparsed, since most of it means nothing to us.
    #[serde(default)]
    metadata: Option<BTreeMap<String, Box<RawValue>>>,
    weight_map: Ordered<String>,
}

#[derive(Serialize, Deserialize)]
struct SealsJson {
    version: u32,
    header_crc32: BTreeMap<String, Seal>,
}

/// An index that has been read.
pub struct Index {
    /// Each tensor's name, and its shard's.
    pub(super) weight_map: Vec<(String, String)>,
    /// The entries of `metadata` that are text.
    pub(super) metadata: BTreeMap<String, String>,
    /// By the shard's name. It is empty if the writer gave none.
    pub(super) seals: BTreeMap<String, Seal>,
    file_name: String,
    file_crc: u32,
}

impl Index {
    pub fn read(file: &Window, opening: &Opening) -> Result<Self> {
        let bytes = opening.read_json(file)?;
        let text = decode_text(&bytes);
        let json: IndexJson = serde_json::from_slice(text.as_bytes()).map_err(unreadable)?;

        let mut entries = json.metadata.unwrap_or_default();
        let seals = match entries.remove(SEALS_KEY) {
            Some(seals) => read_seals(&seals)?,
            None => BTreeMap::new(),
        };
        let metadata =
            entries.into_iter().filter_map(|(key, value)| Some((key, serde_json::from_str(value.get()).ok()?)));
        Ok(Self {
            weight_map: json.weight_map.0,
            metadata: metadata.collect(),
            seals,
            file_name: file.file_name().into(),
            file_crc: crc32fast::hash(&bytes),
        })
    }

    /// The names of its shards, in the order of their first tensors.
    pub fn shards(&self) -> impl Iterator<Item = &str> {
        let mut seen = HashSet::new();
        self.weight_map.iter().map(|(_, shard)| shard.as_str()).filter(move |shard| seen.insert(*shard))
    }

    /// Whether we wrote it.
    pub fn is_ours(&self) -> bool {
        carried::is_in(&self.metadata)
    }

    /// The index that has taken this one's place in `folder` since it was read, if one has. If the index is gone, so
    /// is the checkpoint.
    pub(super) fn successor(&self, folder: &dyn Folder, opening: &Opening) -> Result<Option<Self>> {
        let file = folder.open(&self.file_name)?.ok_or(ErrorKind::Changed)?;
        if crc32fast::hash(&Opening::default().read_index(&file)?) == self.file_crc {
            return Ok(None);
        }
        Self::read(&file, opening).map(Some)
    }
}

fn read_seals(json: &RawValue) -> Result<BTreeMap<String, Seal>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let Versioned { version } = serde_json::from_str(json.get()).map_err(unreadable)?;
    if version > SEALS_VERSION {
        return Err(unsupported!("its `{SEALS_KEY}` has version {version}, which needs a newer tensorkeep"));
    }
    Ok(serde_json::from_str::<SealsJson>(json.get()).map_err(unreadable)?.header_crc32)
}

fn unreadable(error: serde_json::Error) -> Error {
    if error.is_eof() {
        return ErrorKind::Truncated { missing: None }.into();
    }
    malformed!("its index of shards can't be read: {error}")
}

/// The bytes of an index.
pub(super) fn write(
    weight_map: Vec<(String, String)>,
    text_metadata: &BTreeMap<String, String>,
    total_size: u64,
    shards: &[SealedShard],
) -> Result<Vec<u8>> {
    let unwritable = |error| invalid!("{error}");
    let header_crc32 = shards.iter().map(|shard| (shard.name.clone(), shard.seal)).collect();
    let seals = SealsJson { version: SEALS_VERSION, header_crc32 };

    let mut metadata = BTreeMap::new();
    for (key, text) in text_metadata {
        metadata.insert(key.clone(), to_raw_value(text).map_err(unwritable)?);
    }
    metadata.insert("total_size".into(), to_raw_value(&total_size).map_err(unwritable)?);
    metadata.insert(SEALS_KEY.into(), to_raw_value(&seals).map_err(unwritable)?);
    serde_json::to_vec_pretty(&IndexJson { metadata: Some(metadata), weight_map: Ordered(weight_map) })
        .map_err(unwritable)
}
