//! What a format has no field for, carried as JSON under one key of its text metadata. See docs/formats.md.

use alloc::{
    boxed::Box,
    collections::BTreeMap,
    format,
    string::{String, ToString},
    vec::Vec,
};

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tensorkeep_core::{
    base::{Budget, Convention, ParamId, Result, Warning, invalid, malformed, unsupported},
    tensor::Tensor,
};

use crate::{
    Contents, Opening, Value,
    common::{
        cost,
        json_value::{self, Json},
        layouts::Layouts,
        ordered::Ordered,
    },
};

const KEY: &str = "tensorkeep";
/// Version 2 added `layouts.orders`. A file without those is written as version 1, which more releases read.
const VERSION: u32 = 2;

/// Reference readers refuse a header of over 100 MB, so larger values stay behind.
const VALUES_LIMIT: usize = 32 << 20;

#[derive(Serialize, Deserialize)]
struct Carried<V> {
    version: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    convention: Option<Convention>,
    /// Whether the metadata's `format` is there only for readers that insist on one.
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    format_added: bool,
    /// Whether the header that we wrote ended in more blanks than other writers leave.
    #[serde(default, skip_serializing_if = "core::ops::Not::not")]
    padded: bool,
    /// In decimal text, since JSON readers round numbers to 53 bits.
    #[serde(default, skip_serializing_if = "Ordered::is_empty")]
    ids: Ordered<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ties: Vec<Vec<String>>,
    /// Names that are not stored, each with the name of the tensor that it stands for.
    #[serde(default, skip_serializing_if = "Ordered::is_empty")]
    aliases: Ordered<String>,
    #[serde(default, skip_serializing_if = "Layouts::is_empty")]
    layouts: Layouts,
    /// The CRC-32 of each tensor's stored bytes, as eight hexadecimal digits.
    #[serde(default, skip_serializing_if = "Ordered::is_empty")]
    crc32: Ordered<String>,
    #[serde(default = "Option::default", skip_serializing_if = "Option::is_none", skip_deserializing)]
    values: Option<V>,
}

/// What the format stores in fields of its own.
#[derive(Clone, Copy, Default)]
pub(crate) struct Native {
    pub(crate) ids: bool,
    pub(crate) values: bool,
}

/// A checkpoint's metadata, complete but for the checksums, which only writing the tensors gives.
pub(crate) struct Packed {
    carried: Carried<Box<RawValue>>,
    pub(crate) metadata: BTreeMap<String, String>,
}

/// Warns of what can't be carried.
pub(crate) fn pack(checkpoint: &Contents, native: Native, warnings: &mut Vec<Warning>) -> Result<Packed> {
    let values = Some(fitting(&checkpoint.values, warnings)?).filter(|values| !native.values && !values.is_empty());
    let with_ids = checkpoint.tensors().iter().filter(|_| !native.ids);
    let layouts = Layouts::of(checkpoint);
    let carried = Carried {
        version: if layouts.need_version_2() { VERSION } else { 1 },
        convention: checkpoint.convention,
        format_added: false,
        padded: false,
        ids: Ordered(with_ids.filter_map(|tensor| Some((tensor.name().into(), tensor.id?.to_string()))).collect()),
        ties: checkpoint.ties().into_iter().map(|names| names.into_iter().map(String::from).collect()).collect(),
        aliases: Ordered(checkpoint.aliases.clone()),
        layouts,
        crc32: Ordered::default(),
        values: values.map(|values| to_raw_value(&Json(&values))).transpose().map_err(|error| invalid!("{error}"))?,
    };
    Ok(Packed { carried, metadata: checkpoint.metadata.clone() })
}

impl Packed {
    /// accelerate takes a file without metadata for PyTorch's, but refuses metadata without a `format`. So ours must
    /// bring one with it, which says nothing of the convention and is gone again when we read the file.
    pub(crate) fn add_format(&mut self) {
        if !self.metadata.contains_key("format") {
            self.metadata.insert("format".into(), "pt".into());
            self.carried.format_added = true;
        }
    }

    /// Says that the header will have our padding, so that one without it is known to be another program's.
    pub(crate) fn note_padding(&mut self) {
        self.carried.padded = true;
    }

    /// The metadata to write. Its length doesn't depend on the checksums' values.
    pub(crate) fn with_crcs<'a>(
        &mut self,
        crcs: impl IntoIterator<Item = (&'a str, u32)>,
    ) -> Result<BTreeMap<String, String>> {
        self.carried.crc32 = Ordered(crcs.into_iter().map(|(name, crc)| (name.into(), format!("{crc:08x}"))).collect());
        let mut metadata = self.metadata.clone();
        metadata.insert(KEY.into(), to_json(&self.carried)?);
        Ok(metadata)
    }
}

/// For a format that has no metadata: names all that stays behind.
pub(crate) fn omit_all(checkpoint: &Contents, warnings: &mut Vec<Warning>) -> Result<()> {
    if let Some((alias, _)) = checkpoint.aliases.first() {
        return Err(unsupported!("this format can't record ties, so it can't be deduplicated").at_tensor(alias));
    }
    let present = [
        (!checkpoint.values.is_empty(), Warning::ValuesLost),
        (checkpoint.metadata.keys().any(|key| key != "format"), Warning::MetadataLost),
        (checkpoint.tensors().iter().any(|tensor| tensor.id.is_some()), Warning::IdsLost),
    ];
    warnings.extend(present.into_iter().filter_map(|(is_present, omission)| is_present.then_some(omission)));
    Ok(())
}

/// `values` without the branches that would take it past the limit.
fn fitting(values: &Value, warnings: &mut Vec<Warning>) -> Result<Value> {
    let mut room = VALUES_LIMIT;
    let mut keep = |path: &str, value: &Value| {
        let left = room.checked_sub(to_json(&(path, Json(value)))?.len());
        room = left.unwrap_or(room);
        warnings.extend(left.is_none().then(|| Warning::LargeValue { path: path.into() }));
        Ok(left.map(|_| value.clone()))
    };
    let Value::Map(entries) = values else { return keep("", values).map(Option::unwrap_or_default) };
    let kept = entries.iter().map(|(key, value)| Ok(keep(key, value)?.map(|value| (key.clone(), value))));
    kept.filter_map(Result::transpose).collect::<Result<_>>().map(Value::Map)
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| invalid!("{error}"))
}

/// Gives `checkpoint` the file's `metadata`, and whatever our key in it carries. Returns whether the key was there.
///
/// Names that the file no longer has are passed over: other tools copy metadata onto changed weights.
pub(crate) fn unpack(checkpoint: &mut Contents, metadata: BTreeMap<String, String>, opening: &Opening) -> Result<bool> {
    unpack_from_header(checkpoint, metadata, false, opening)
}

/// Like [`unpack`], for a header that has our [padding](Packed::note_padding) unless it `lacks_padding`.
pub(crate) fn unpack_from_header(
    checkpoint: &mut Contents,
    mut metadata: BTreeMap<String, String>,
    lacks_padding: bool,
    opening: &Opening,
) -> Result<bool> {
    let json = metadata.remove(KEY);
    checkpoint.metadata = metadata;
    let Some(json) = json else { return Ok(false) };
    let carried = match parse(&json, &opening.index) {
        Err(error) if opening.lenient && error.is_damage() => return Ok(true),
        parsed => parsed?,
    };
    for (name, crc) in carried.crc32.0.iter().filter(|_| opening.checksums) {
        let crc = u32::from_str_radix(crc, 16).map_err(|_| malformed!("`{crc}` is not a checksum").at_tensor(name))?;
        let Some(tensor) = checkpoint.get_mut(name) else { continue };
        tensor.set_crc(crc);
        if carried.padded && lacks_padding {
            tensor.mark_crc_as_copied();
        }
    }

    if carried.format_added {
        checkpoint.metadata.remove("format");
    }
    checkpoint.convention = carried.convention;
    checkpoint.values = carried.values.unwrap_or_default();
    for (name, id) in carried.ids.0 {
        let id = id.parse::<u64>().map_err(|_| malformed!("`{id}` is not a parameter id").at_tensor(&name))?;
        if let Some(tensor) = checkpoint.get_mut(&name) {
            tensor.id = Some(ParamId::from(id));
        }
    }
    carried.layouts.restore(checkpoint);
    let stored_count = checkpoint.tensors().len();
    for (alias, original) in carried.aliases.0 {
        if let Some(tensor) = checkpoint.get(&original).filter(|_| !checkpoint.contains(&alias)).cloned() {
            opening.add(checkpoint, tensor.named(alias))?;
        }
    }
    let (stored, aliases) = checkpoint.tensors().split_at(stored_count);
    opening.check_expansion(aliases, stored.iter().map(Tensor::byte_len).fold(0, u64::saturating_add))?;
    carried.ties.iter().for_each(|names| tie(checkpoint, names));
    Ok(true)
}

pub(crate) fn tie(checkpoint: &mut Contents, names: &[impl AsRef<str>]) {
    let Some(original) = names.iter().find_map(|name| checkpoint.get(name.as_ref())).cloned() else { return };
    for name in names {
        if let Some(tensor) = checkpoint.get_mut(name.as_ref()) {
            tensor.tie_to(&original);
        }
    }
}

fn parse(json: &str, budget: &Budget) -> Result<Carried<Value>> {
    /// What can be learnt without allocating.
    #[derive(Deserialize)]
    struct Outline<'a> {
        version: u32,
        #[serde(borrow)]
        values: Option<&'a RawValue>,
    }
    let damaged = |error| malformed!("its `{KEY}` metadata can't be read: {error}");
    let outline: Outline<'_> = serde_json::from_str(json).map_err(damaged)?;
    if outline.version > VERSION {
        return Err(unsupported!(
            "its `{KEY}` metadata has version {}, which needs a newer tensorkeep",
            outline.version
        ));
    }
    // The values can be most of it, and their own parser knows their true cost.
    let values = outline.values.map_or("null", RawValue::get).as_bytes();
    budget.spend(cost::json(json.as_bytes()) - cost::json(values))?;
    let mut carried: Carried<Value> = serde_json::from_str(json).map_err(damaged)?;
    carried.values = Some(json_value::parse(values, budget, damaged)?);
    Ok(carried)
}

/// Whether we wrote the file that has this metadata.
pub(crate) fn is_in(metadata: &BTreeMap<String, String>) -> bool {
    metadata.contains_key(KEY)
}
