//! Shards, and the JSON index that says which of them holds each tensor.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use crate::{
    base::{Error, ErrorKind, Result, invalid, malformed},
    checkpoint::{Checkpoint, Value},
    formats::{
        Format, Omission, Opening, ReadAny,
        common::{
            carried::{self, Native},
            ordered::Ordered,
        },
    },
    io::{Folder, Window},
    tensor::Tensor,
};

pub(crate) const INDEX_NAME: &str = "model.safetensors.index.json";

#[derive(Serialize, Deserialize)]
pub(crate) struct Index {
    #[serde(default)]
    metadata: Option<BTreeMap<String, serde_json::Value>>,
    weight_map: Ordered<String>,
}

impl Index {
    pub(crate) fn read(file: &Window, opening: &Opening) -> Result<Self> {
        let json = opening.read_index(file)?;
        serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json)).map_err(|error| {
            match error.is_eof() {
                true => ErrorKind::Truncated { missing: None }.into(),
                false => malformed!("its index of shards can't be read: {error}"),
            }
        })
    }

    /// The shard of each tensor, so with repeats.
    pub(crate) fn shards(&self) -> impl Iterator<Item = &str> {
        self.weight_map.0.iter().map(|(_, shard)| shard.as_str())
    }

    fn text_metadata(&self) -> BTreeMap<String, String> {
        self.metadata.iter().flatten().filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into()))).collect()
    }

    /// Whether we wrote it.
    pub(crate) fn is_ours(&self) -> bool {
        carried::is_in(&self.text_metadata())
    }

    /// The file's bytes, with `prefix` before each shard's name.
    pub(crate) fn to_json(&self, prefix: &str) -> Result<Vec<u8>> {
        let entries = self.weight_map.0.iter().map(|(name, shard)| (name.clone(), format!("{prefix}{shard}")));
        let index = Self { metadata: self.metadata.clone(), weight_map: Ordered(entries.collect()) };
        serde_json::to_vec_pretty(&index).map_err(|error| invalid!("{error}"))
    }
}

pub(crate) fn read(index: &Index, folder: &dyn Folder, opening: &Opening, read_any: ReadAny<'_>) -> Result<Checkpoint> {
    let disagreement =
        |name: &str, what: String| -> Error { malformed!("the index and the shards disagree: {what}").at_tensor(name) };
    let mut checkpoint = Checkpoint::new();
    let mut shards: HashMap<&str, Checkpoint> = HashMap::new();
    let homes: HashMap<&str, &str> = index.weight_map.0.iter().map(|(name, shard)| (&**name, &**shard)).collect();
    for (name, shard_name) in &index.weight_map.0 {
        if !shards.contains_key(&**shard_name) {
            let shard = read_any(&folder.require(shard_name)?)?;
            if let Some(stray) = shard.tensors().iter().find(|tensor| homes.get(tensor.name()) != Some(&&**shard_name))
            {
                return Err(disagreement(
                    stray.name(),
                    format!("`{shard_name}` holds it, but the index doesn't say so"),
                ));
            }
            adopt_extras(&mut checkpoint, &shard);
            shards.insert(shard_name, shard);
        }
        let tensor = shards[&**shard_name].get(name).cloned();
        opening.add(
            &mut checkpoint,
            tensor.ok_or_else(|| disagreement(name, format!("it is missing from `{shard_name}`")))?,
        )?;
    }
    if index.is_ours() {
        carried::unpack(&mut checkpoint, index.text_metadata(), opening)?;
    }
    checkpoint.set_format(Format::Sharded);
    Ok(checkpoint)
}

/// Takes over all that a shard has beside its tensors.
fn adopt_extras(whole: &mut Checkpoint, shard: &Checkpoint) {
    whole.convention = whole.convention.or(shard.convention);
    whole.metadata.extend(shard.metadata.clone());
    whole.origin.add_classes(&shard.origin);
    if let Value::Map(entries) = &shard.values {
        entries.iter().for_each(|(key, value)| whole.values.push_entry(key, value.clone()));
    }
}

/// A checkpoint cut into files.
pub(crate) struct Shards {
    pub(crate) files: Vec<(String, Checkpoint)>,
    pub(crate) index: Index,
}

impl Shards {
    pub(crate) fn has(&self, name: &str) -> bool {
        self.files.binary_search_by_key(&name, |(name, _)| name).is_ok()
    }

    pub(crate) fn use_other_names(&mut self) {
        let names = self
            .files
            .iter_mut()
            .map(|(name, _)| name)
            .chain(self.index.weight_map.0.iter_mut().map(|(_, shard)| shard));
        names.for_each(|name| *name = name.replace("model-", "model-b-"));
    }
}

/// Fills each shard in order up to `max_bytes` of tensors. A larger tensor gets a shard to itself.
pub(crate) fn divide(checkpoint: &Checkpoint, max_bytes: u64, omitted: &mut Vec<Omission>) -> Result<Shards> {
    let mut shards: Vec<Checkpoint> = Vec::new();
    let mut room = None;
    for tensor in checkpoint.tensors() {
        room = room.and_then(|room: u64| room.checked_sub(tensor.byte_len()));
        if room.is_none() {
            shards.push(Checkpoint::new());
            room = Some(max_bytes.saturating_sub(tensor.byte_len()));
        }
        shards.last_mut().map_or(Ok(()), |shard| shard.push(tensor.clone()))?;
    }

    let count = shards.len();
    let mut weight_map = Vec::new();
    let files = shards.into_iter().enumerate().map(|(number, mut shard)| {
        let name = format!("model-{:05}-of-{count:05}.safetensors", number + 1);
        weight_map.extend(shard.tensors().iter().map(|tensor| (tensor.name().into(), name.clone())));
        (shard.convention, shard.metadata) = (checkpoint.convention, checkpoint.metadata.clone());
        (name, shard)
    });
    let files = files.collect();

    // What spans shards, such as ties and values, goes in the index.
    let carried = carried::pack(checkpoint, Native { ids: true, values: false }, omitted)?.with_crcs([])?;
    let total_size: u64 = checkpoint.tensors().iter().map(Tensor::byte_len).sum();
    let metadata =
        carried.into_iter().map(|(key, text)| (key, text.into())).chain([("total_size".into(), total_size.into())]);
    Ok(Shards { files, index: Index { metadata: Some(metadata.collect()), weight_map: Ordered(weight_map) } })
}
