//! What `torch.export.save` writes: a zip of programs, each with its state dict and its constants.
//!
//! The newest archives describe raw tensors in JSON. Earlier ones hold each of those dicts as a `torch.save` file.

use std::sync::Arc;

use hashbrown::HashMap;
use serde::Deserialize;
use tensorkeep_core::{
    base::{Axes, Convention, DType, Result, malformed, unsupported},
    tensor::{Step, Storage, Tensor},
};

use super::{
    archive::{add_constants, is_big_endian, read_records, root_folder},
    dtypes,
    storage::{elements, missing},
    tensors::strided,
};
use crate::{
    Contents, Format, Opening,
    common::{cost, ordered::Ordered},
    containers::zip::Archive,
};

/// The member that marks an archive with a root folder.
const MARKER: &str = "archive_format";
/// The member that marks one of the first, flat archives.
const FLAT_MARKER: &str = "serialized_exported_program.json";

#[derive(Deserialize)]
struct Payloads {
    config: Ordered<Payload>,
}

#[derive(Deserialize)]
struct Payload {
    path_name: String,
    use_pickle: bool,
    /// None for a constant that is no tensor.
    tensor_meta: Option<Description>,
}

#[derive(Deserialize)]
struct Description {
    dtype: u32,
    sizes: Vec<Number<usize>>,
    strides: Vec<Number<u64>>,
    storage_offset: Number<u64>,
}

#[derive(Deserialize)]
struct Number<T> {
    as_int: T,
}

pub(crate) fn is_export(archive: &Archive) -> bool {
    archive.number(FLAT_MARKER).is_some() || marked_folder(archive).is_some()
}

/// The archive's root folder, with its slash.
fn marked_folder(archive: &Archive) -> Option<&str> {
    let mut roots = archive.names().filter_map(|name| name.strip_suffix(MARKER));
    roots.find(|root| root.is_empty() || root.find('/') == Some(root.len() - 1))
}

pub(crate) fn read_export(archive: &Archive, opening: &Opening) -> Result<Contents> {
    let root = marked_folder(archive).unwrap_or_default();
    let big_endian = is_big_endian(archive, root)?;
    let mut reader = Reader { archive, root, opening, big_endian, storages: HashMap::new() };
    let mut checkpoint =
        if archive.number(FLAT_MARKER).is_some() { reader.flat_program()? } else { reader.programs()? };
    // The outer checksums cover the members of any zip inside.
    checkpoint.origin.other_members.clear();
    for (number, name) in archive.names().enumerate() {
        let is_viewed = reader.storages.get(name).is_some_and(|storage| Arc::strong_count(storage) > 1);
        if !is_viewed {
            opening.keep_member(&mut checkpoint, name, archive.member_at(number))?;
        }
    }
    checkpoint.convention = Some(Convention::PyTorch);
    checkpoint.set_format(Format::PyTorchExport);
    Ok(checkpoint)
}

struct Reader<'a> {
    archive: &'a Archive,
    root: &'a str,
    opening: &'a Opening,
    big_endian: bool,
    /// By their paths, so that tied weights stay tied.
    storages: HashMap<String, Arc<Storage>>,
}

impl Reader<'_> {
    fn flat_program(&self) -> Result<Contents> {
        // The earliest releases gave these `torch.save` files the wrong extension.
        let saved = |stem| match self.saved(&format!("{stem}.pt"))? {
            None => self.saved(&format!("{stem}.json")),
            found => Ok(found),
        };
        let mut program = saved("serialized_state_dict")?.ok_or_else(|| missing("serialized_state_dict.pt"))?;
        add_constants(&mut program, &saved("serialized_constants")?.unwrap_or_default());
        Ok(program)
    }

    /// One program as it is, or several under their names.
    fn programs(&mut self) -> Result<Contents> {
        let folder = format!("{}models/", self.root);
        let names: Vec<_> =
            self.archive.names().filter_map(|name| name.strip_prefix(&folder)?.strip_suffix(".json")).collect();
        match names[..] {
            [] => Err(unsupported!(
                "this .pt2 archive has no exported program, and a model that AOTInductor compiled has its weights \
                 in machine code; save the model's `state_dict()`, or the program with `torch.export.save`"
            )),
            [only] => self.program(only),
            _ => {
                let mut all = Contents::new();
                for name in names {
                    let values = self.opening.absorb(&mut all, name, self.program(name)?)?;
                    all.values.push_entry(name, values);
                }
                Ok(all)
            }
        }
    }

    fn program(&mut self, name: &str) -> Result<Contents> {
        let mut program = self.dict(name, "weights")?;
        add_constants(&mut program, &self.dict(name, "constants")?);
        Ok(program)
    }

    /// A program's `weights` or `constants`.
    fn dict(&mut self, program: &str, kind: &str) -> Result<Contents> {
        let folder = format!("{}data/{kind}/", self.root);
        if let Some(dict) = self.saved(&format!("{folder}{program}.pt"))? {
            return Ok(dict);
        }
        let listing = format!("{folder}{program}_{kind}_config.json");
        let json = self.archive.read(&listing)?.ok_or_else(|| malformed!("it has no `{listing}`"))?;
        self.opening.index.spend(cost::json(&json))?;
        let payloads: Payloads =
            serde_json::from_slice(&json).map_err(|error| malformed!("`{listing}` can't be read: {error}"))?;

        let mut dict = Contents::new();
        for (name, payload) in payloads.config.0 {
            let Some(description) = &payload.tensor_meta else { continue };
            let path = format!("{folder}{}", payload.path_name);
            if payload.use_pickle {
                let subclass = self.saved(&path)?.ok_or_else(|| missing(&path).at_tensor(&name))?;
                let values = self.opening.absorb(&mut dict, &name, subclass)?;
                if !values.is_empty() {
                    dict.values.push_entry(&name, values);
                }
            } else {
                let tensor = self.opening.tolerate(self.tensor(path, description));
                self.opening.add(&mut dict, tensor.map_err(|error| error.at_tensor(&name))?.named(name))?;
            }
        }
        self.opening.check_expansion(dict.tensors(), self.archive.unpacked_len)?;
        Ok(dict)
    }

    fn tensor(&mut self, path: String, description: &Description) -> Result<Tensor> {
        if !self.storages.contains_key(&path) {
            let (bytes, crc) = self.archive.member(&path)?.ok_or_else(|| missing(&path))?;
            self.storages.insert(path.clone(), Storage::stored(bytes, crc));
        }
        let storage = self.storages[&path].clone();
        let shape: Axes<usize> = description.sizes.iter().map(|len| len.as_int).collect();
        let Some(dtype) = dtypes::by_export_number(description.dtype) else {
            let name = format!("torch.export type {}", description.dtype);
            return Tensor::of_unknown_type(&name, Tensor::bytes_of(storage)?, shape);
        };
        // A fake or meta tensor is saved without bytes.
        if storage.len() == 0 && !shape.contains(&0) {
            return Tensor::placeholder(dtype, shape);
        }
        let mut whole = elements(storage, DType::U8, 0, 0)?;
        if self.big_endian {
            whole = whole.then(Step::SwapBytes);
        }
        let strides: Vec<_> = description.strides.iter().map(|stride| stride.as_int).collect();
        strided(&whole, dtype, description.storage_offset.as_int, shape, &strides)
    }

    /// A member that `torch.save` wrote.
    fn saved(&self, path: &str) -> Result<Option<Contents>> {
        match self.archive.member(path)? {
            None => Ok(None),
            // Some releases write nothing for an empty dict.
            Some((file, _)) if file.len() == 0 => Ok(Some(Contents::new())),
            Some((file, _)) => {
                let inner = Archive::open(&file, self.opening)?;
                read_records(&inner, root_folder(&inner)?, self.opening).map(Some)
            }
        }
    }
}
