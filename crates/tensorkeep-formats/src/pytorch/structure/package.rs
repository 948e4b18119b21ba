//! What lies around a file's main pickle, read again and written around a new one.

use std::sync::Arc;

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{IndexMap, Result, unsupported},
    io::{Cursor, Source, Window},
    tensor::{Storage, Tensor},
};

use super::{
    calls::{Calls, persistent_ids},
    supplied::Supplied,
};
use crate::{
    Contents, Edge, Format, Opening, Output,
    common::{
        carried::{self, Native},
        layouts::Layouts,
    },
    containers::{
        pickle::{self, Pickle},
        zip::{Archive, TensorMember, ZipWriter},
    },
    contents::Original,
    pytorch::{
        archive::{self, CARRIED_MEMBER},
        legacy::{self, Table},
        pickler::Pickler,
        storage::{StorageId, Storages, class_name},
        tar,
        walk::{self, Container},
        write::{RECORDS, ROOT},
    },
};

/// The members of a zip that are written anew, or that describe how PyTorch laid out the old one.
const NOT_COPIED: [&str; 5] =
    ["data.pkl", CARRIED_MEMBER, ".format_version", ".storage_alignment", ".data/serialization_id"];

pub(super) struct Package {
    pub(super) pickle: Window,
    format: Format,
    wrapping: Wrapping,
}

enum Wrapping {
    Zip(Box<Zip>),
    /// `preamble` is the pickles that come before the main one.
    Legacy {
        preamble: Vec<u8>,
        table: Table,
    },
    Tar(tar::Objects),
    /// It is to become a zip.
    Supplied(Supplied),
    None,
}

struct Zip {
    archive: Archive,
    root: String,
    /// What our own member holds, if the file has one.
    carried: Option<Contents>,
}

/// A storage that a pickle refers to.
struct Stored {
    /// What is written for it.
    bytes: Tensor,
    /// What a reading of the pickle is given for it.
    storage: Arc<Storage>,
    element_width: u64,
}

impl Package {
    pub(super) fn open(original: &Original, format: Format, opening: &Opening) -> Result<Self> {
        let file = &original.file;
        let (pickle, wrapping) = match format {
            _ if let Some(tensors) = &original.supplied => {
                (file.clone(), Wrapping::Supplied(Supplied(tensors.clone())))
            }
            Format::PyTorchZip => {
                let archive = Archive::open(file, opening)?;
                let root = archive::root_folder(&archive)?.to_string();
                let pickle = archive.read(&format!("{root}data.pkl"))?.unwrap_or_default();
                let mut carried = Contents::new();
                let carried = archive::add_carried(&mut carried, &archive, &root, opening)?.then_some(carried);
                (Window::memory(pickle), Wrapping::Zip(Zip { archive, root, carried }.into()))
            }
            Format::PyTorchLegacy => {
                let mut input = Cursor::new(file.clone());
                pickle::load(&mut input, &opening.index)?;
                let legacy::Sections { main_start, table, .. } = legacy::read(file, &mut input, opening)?;
                let preamble = file.slice(0, main_start)?.to_vec()?;
                (file.slice(main_start, file.len() - main_start)?, Wrapping::Legacy { preamble, table })
            }
            Format::PyTorchTar => {
                let (pickle, objects) = tar::open(file, opening)?;
                (pickle, Wrapping::Tar(objects))
            }
            _ => (file.clone(), Wrapping::None),
        };
        Ok(Self { pickle, format, wrapping })
    }

    /// Whether the values lie in our own member and not in the pickle, as in a flat file that we wrote.
    pub(super) fn carries_values(&self) -> bool {
        matches!(&self.wrapping, Wrapping::Zip(zip) if zip.carried.as_ref().is_some_and(|ours| !ours.values.is_empty()))
    }

    /// What the file's own `pickle` refers to.
    pub(super) fn old_storages(&self, pickle: &Pickle) -> Result<Box<dyn Storages>> {
        Ok(match &self.wrapping {
            Wrapping::Tar(objects) => Box::new(objects.clone()),
            Wrapping::Supplied(tensors) => Box::new(tensors.clone()),
            _ => Box::new(self.table(&self.storages(pickle, &HashMap::new())?)?),
        })
    }

    fn table(&self, storages: &IndexMap<&str, Stored>) -> Result<Table> {
        let storages = storages.iter().map(|(&key, stored)| (key.into(), stored.storage.clone())).collect();
        let big_endian = match &self.wrapping {
            Wrapping::Zip(zip) => archive::is_big_endian(&zip.archive, &zip.root)?,
            _ => false,
        };
        Ok(Table { storages, big_endian })
    }

    /// What `pickle` opens as.
    pub(super) fn checkpoint(
        &self,
        pickle: &Pickle,
        storages: &mut dyn Storages,
        opening: &Opening,
    ) -> Result<Contents> {
        walk::checkpoint(pickle, Container { storages, format: self.format, stored: u64::MAX, classes: None }, opening)
    }

    /// The storages that `pickle` refers to, by key: old ones, and those that hold the values of `new`.
    fn storages<'p>(&self, pickle: &'p Pickle, new: &HashMap<String, Tensor>) -> Result<IndexMap<&'p str, Stored>> {
        let mut storages = IndexMap::default();
        for (_, key) in persistent_ids(pickle).filter(|&(id, _)| class_name(pickle, id).is_none()) {
            let id = StorageId::parse(pickle, key)?;
            if storages.contains_key(id.key) {
                continue;
            }
            let (bytes, storage) = match new.get(id.key) {
                Some(tensor) => (tensor.clone(), Storage::stored(Window::new(Unwritten(tensor.byte_len())), None)),
                None => {
                    let Some(storage) = self.old_storage(id.key)? else { continue };
                    (Tensor::bytes_of(storage.clone())?.named(format!("storage {}", id.key)), storage)
                }
            };
            storages.insert(id.key, Stored { bytes, storage, element_width: id.dtype.width() as u64 });
        }
        Ok(storages)
    }

    fn old_storage(&self, key: &str) -> Result<Option<Arc<Storage>>> {
        Ok(match &self.wrapping {
            Wrapping::Zip(zip) => {
                let member = zip.archive.member(&format!("{}data/{key}", zip.root))?;
                member.map(|(window, crc)| Storage::stored(window, crc))
            }
            Wrapping::Legacy { table, .. } => table.storages.get(key).cloned(),
            _ => None,
        })
    }

    /// Writes the file of `checkpoint`, whose main pickle is `emitted`.
    pub(super) fn write(
        &self,
        checkpoint: &Contents,
        emitted: &Window,
        calls: &Calls,
        opening: &Opening,
        output: &mut Output<'_>,
    ) -> Result<()> {
        let pickle = pickle::load(&mut Cursor::new(emitted.clone()), &opening.index)?;
        let storages = self.storages(&pickle, &calls.storages)?;
        let mut table = self.table(&storages)?;
        if table.big_endian && !calls.storages.is_empty() {
            return Err(unsupported!("the tensors of a big-endian file can be renamed or dropped, but not changed"));
        }
        check_tensors(&self.checkpoint(&pickle, &mut table, opening)?, checkpoint)?;

        let emitted = bytes(emitted.clone(), None)?;
        match &self.wrapping {
            Wrapping::Zip(_) | Wrapping::Supplied(_) => self.write_zip(checkpoint, emitted, storages, output),
            _ if !checkpoint.metadata.is_empty() => Err(unsupported!("a {} file has no metadata", self.format)),
            Wrapping::Legacy { preamble, .. } => write_legacy(preamble, emitted, &storages, output),
            _ => output.write_framed(&[&emitted], |_, _, _| Ok(())),
        }
    }

    fn write_zip(
        &self,
        checkpoint: &Contents,
        pickle: Tensor,
        storages: IndexMap<&str, Stored>,
        output: &mut Output<'_>,
    ) -> Result<()> {
        let old = if let Wrapping::Zip(zip) = &self.wrapping { Some(zip) } else { None };
        let root = old.map_or(ROOT, |old| &old.root);
        let mut members = vec![(format!("{root}data.pkl"), pickle)];
        match old {
            Some(old) => members.extend(old.other_members()?),
            None => {
                for (name, record) in RECORDS {
                    members.push((format!("{root}{name}"), bytes(Window::memory(record), None)?));
                }
            }
        }
        let has_news = !checkpoint.metadata.is_empty() || !Layouts::of(checkpoint).is_empty();
        if has_news || old.is_some_and(|old| old.carried.is_some()) {
            let json = self.carried(checkpoint, output)?;
            members.push((format!("{root}{CARRIED_MEMBER}"), bytes(Window::memory(json), None)?));
        }
        members.extend(storages.into_iter().map(|(key, stored)| (format!("{root}data/{key}"), stored.bytes)));

        let members: Vec<_> = members
            .iter()
            .map(|(name, tensor)| TensorMember { name: name.clone(), prefix: Vec::new(), tensor })
            .collect();
        let mut zip = ZipWriter::default();
        zip.add_tensors(output, &members)?;
        zip.finish(output)
    }

    /// What our own member is to hold.
    fn carried(&self, checkpoint: &Contents, output: &mut Output<'_>) -> Result<String> {
        let mut warnings = Vec::new();
        let mut packed =
            carried::pack(checkpoint, Native { ids: false, values: !self.carries_values() }, &mut warnings)?;
        if self.carries_values() {
            output.written.warnings.extend(warnings);
        }
        carried::to_json(&packed.with_crcs([])?)
    }
}

impl Zip {
    /// The members that are copied as they are, by name.
    fn other_members(&self) -> Result<Vec<(String, Tensor)>> {
        let is_replaced = |name: &str| NOT_COPIED.contains(&name) || name.starts_with("data/");
        let mut members = Vec::new();
        for (number, name) in self.archive.names().enumerate() {
            if !name.ends_with('/') && !name.strip_prefix(&self.root).is_some_and(is_replaced) {
                let (window, crc) = self.archive.member_at(number)?;
                members.push((name.into(), bytes(window, crc)?.named(name)));
            }
        }
        Ok(members)
    }
}

fn bytes(window: Window, crc: Option<u32>) -> Result<Tensor> {
    Tensor::bytes_of(Storage::stored(window, crc))
}

fn write_legacy(
    preamble: &[u8],
    pickle: Tensor,
    storages: &IndexMap<&str, Stored>,
    output: &mut Output<'_>,
) -> Result<()> {
    let mut keys = Pickler::default();
    keys.ops(b"\x80\x02](");
    storages.keys().try_for_each(|key| keys.text(key))?;
    keys.ops(b"e.");

    output.write(preamble)?;
    let parts: Vec<_> = [&pickle].into_iter().chain(storages.values().map(|stored| &stored.bytes)).collect();
    output.write_framed(&parts, |output, part, edge| match (part.checked_sub(1), edge) {
        (None, Edge::After { .. }) => output.write(&keys.bytes),
        (Some(number), Edge::Before) => {
            let stored = &storages[number];
            output.write(&(stored.bytes.byte_len() / stored.element_width).to_le_bytes())
        }
        _ => Ok(()),
    })
}

/// Refuses a new pickle whose tensors are not those that it was made for.
fn check_tensors(made: &Contents, wanted: &Contents) -> Result<()> {
    let is_made = |tensor: &&Tensor| {
        made.get(tensor.name()).is_some_and(|made| made.dtype == tensor.dtype && made.shape == tensor.shape)
    };
    let lacking = wanted.tensors().iter().find(|tensor| !is_made(tensor));
    match lacking.or_else(|| made.tensors().iter().find(|tensor| !wanted.contains(tensor.name()))) {
        Some(tensor) => Err(super::placing::no_place(tensor.name())),
        None => Ok(()),
    }
}

/// Stands for a new storage of this length. Opening a pickle reads no dense tensor.
struct Unwritten(u64);

impl Source for Unwritten {
    fn size(&self) -> u64 {
        self.0
    }

    fn read_at(&self, _: u64, _: &mut [u8]) -> Result<()> {
        Err(unsupported!("it is part of a quantized or sparse tensor, and can't be changed alone"))
    }
}
