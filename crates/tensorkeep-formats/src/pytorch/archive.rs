//! The zip container: `ROOT/data.pkl`, and each storage as `ROOT/data/KEY`. TorchScript adds code and constants.

use std::sync::Arc;

use tensorkeep_core::{
    base::{ErrorKind, Result, malformed, unsupported},
    io::{Cursor, Window},
    tensor::{Storage, Tensor},
};

use super::{
    records::Records,
    script::{self, ScriptClasses},
    storage::{StorageId, Storages},
    walk::{self, Container},
};
use crate::{
    Contents, Format, Opening, Value,
    common::{carried, cost},
    containers::{
        pickle::{self, Id, Pickle},
        zip::Archive,
    },
};

/// Our metadata, as a JSON object of texts. PyTorch ignores members that it doesn't know.
pub(super) const CARRIED_MEMBER: &str = "tensorkeep.json";

pub(crate) fn read_zip(archive: &Archive, opening: &Opening) -> Result<Contents> {
    Ok(opening.remember(read_records(archive, root_folder(archive)?, opening)?, &archive.file))
}

/// `root` is the folder that holds `data.pkl`, with its slash.
pub(super) fn read_records(archive: &impl Records, root: &str, opening: &Opening) -> Result<Contents> {
    let record = |name: &str| archive.read(&[root, name].concat());
    let big_endian = is_big_endian(archive, root)?;
    let mut is_checked = vec![false; archive.names().len()];
    let mut read = |name: &str, format, classes: &ScriptClasses| -> Result<Contents> {
        let mut input = Cursor::new(Window::memory(record(&format!("{name}.pkl"))?.unwrap_or_default()));
        let pickle = pickle::load(&mut input, &opening.index)?;
        drop(input);
        let mut storages = Members {
            archive,
            folder: format!("{root}{name}/"),
            big_endian,
            next: 0,
            opened: vec![None; archive.names().len()],
        };
        let container =
            Container { storages: &mut storages, format, stored: archive.total_len(), classes: Some(classes) };
        let checkpoint = walk::checkpoint(&pickle, container, opening)?;
        // A storage that no tensor has kept, as an old parameter's gradient is not, is checked by none.
        for (is_checked, storage) in is_checked.iter_mut().zip(&storages.opened) {
            *is_checked |= storage.as_ref().is_some_and(|storage| Arc::strong_count(storage) > 1);
        }
        if let Some(number) = archive.number(&format!("{root}{name}.pkl")) {
            is_checked[number] = true;
        }
        Ok(checkpoint)
    };

    if archive.number(&format!("{root}constants.pkl")).is_none() {
        let mut checkpoint = read("data", Format::PyTorchZip, &ScriptClasses::new())?;
        add_carried(&mut checkpoint, archive, root, opening)?;
        keep_other_members(&mut checkpoint, archive, &is_checked, opening)?;
        return Ok(checkpoint);
    }
    let classes = script::classes(archive, root, &opening.index)?;
    let mut checkpoint = read("data", Format::TorchScript, &classes)?;
    add_constants(&mut checkpoint, &read("constants", Format::TorchScript, &classes)?);
    keep_other_members(&mut checkpoint, archive, &is_checked, opening)?;
    Ok(checkpoint)
}

pub(super) fn is_big_endian(archive: &impl Records, root: &str) -> Result<bool> {
    match archive.read(&format!("{root}byteorder"))?.as_deref() {
        None | Some(b"little") => Ok(false),
        Some(b"big") => Ok(true),
        Some(_) => Err(malformed!("its `byteorder` record is neither `little` nor `big`")),
    }
}

/// Puts a program's constants among the values. `state_dict()` leaves them out, though a frozen module has all its
/// weights there.
pub(super) fn add_constants(checkpoint: &mut Contents, constants: &Contents) {
    if !constants.tensors().is_empty() {
        let entries =
            constants.tensors().iter().map(|tensor| (tensor.name().into(), Value::Tensor(tensor.clone().into())));
        checkpoint.values.push_entry("CONSTANTS", Value::Map(entries.collect()));
    }
}

/// Gives `checkpoint` what our own member carries. Returns whether the file has one.
pub(super) fn add_carried(
    checkpoint: &mut Contents,
    archive: &impl Records,
    root: &str,
    opening: &Opening,
) -> Result<bool> {
    let Some(json) = archive.read(&format!("{root}{CARRIED_MEMBER}"))? else { return Ok(false) };
    opening.index.spend(cost::json(&json))?;
    let metadata =
        serde_json::from_slice(&json).map_err(|error| malformed!("`{CARRIED_MEMBER}` can't be read: {error}"))?;
    let pickled = std::mem::take(&mut checkpoint.values);
    carried::unpack(checkpoint, metadata, opening)?;
    if checkpoint.values.is_empty() && !pickled.is_empty() {
        checkpoint.values = pickled;
    }
    Ok(true)
}

/// Keeps for `verify` the members that are not checked at opening or with a tensor.
fn keep_other_members(
    checkpoint: &mut Contents,
    archive: &impl Records,
    is_checked: &[bool],
    opening: &Opening,
) -> Result<()> {
    for (number, name) in archive.names().enumerate().filter(|&(number, _)| !is_checked[number]) {
        opening.keep_member(checkpoint, name, archive.open(number))?;
    }
    Ok(())
}

/// The folder that holds `data.pkl`, with its slash. It is named after the file as first saved.
pub(super) fn root_folder(archive: &Archive) -> Result<&str> {
    let names = archive.names();
    let roots = names.clone().filter_map(|name| name.strip_suffix("data.pkl"));
    let mut roots: Vec<_> = roots.filter(|root| root.is_empty() || root.ends_with('/')).collect();
    let depth = |root: &str| root.matches('/').count();
    let shallowest = roots.iter().map(|root| depth(root)).min();
    roots.retain(|root| Some(depth(root)) == shallowest);
    match roots[..] {
        [root] => Ok(root),
        [] if names.clone().any(|name| name.ends_with("/model.json")) => {
            Err(unsupported!("this is TorchScript from before PyTorch 1.3; load it there and save its `state_dict()`"))
        }
        [] if names.clone().any(|name| name.ends_with("/.data/serialization_id")) => {
            Err(malformed!("it has no `data.pkl`, which is what a `torch.save` that failed leaves"))
        }
        [] => {
            Err(ErrorKind::NotACheckpoint { looks_like: Some("a zip archive of other files; unpack it first") }.into())
        }
        _ => Err(unsupported!("the archive holds several checkpoints; zip each folder on its own")),
    }
}

struct Members<'a, R> {
    archive: &'a R,
    folder: String,
    big_endian: bool,
    /// The member after the last one that was asked for. Storages lie in the pickle's order, so it is a good guess.
    next: usize,
    /// By the member's number.
    opened: Vec<Option<Arc<Storage>>>,
}

impl<R: Records> Storages for Members<'_, R> {
    fn resolve(&mut self, pickle: &Pickle, key: Id) -> Result<Tensor> {
        let id = StorageId::parse(pickle, key)?;
        let folder_len = self.folder.len();
        self.folder += id.key;
        let is_next = self.archive.name(self.next) == Some(&self.folder);
        let number = if is_next { Some(self.next) } else { self.archive.number(&self.folder) };
        self.folder.truncate(folder_len);
        let Some(number) = number else { return id.over(None, self.big_endian) };
        self.next = number + 1;
        if self.opened[number].is_none() {
            self.opened[number] = Some(self.archive.open(number).map(|(window, crc)| Storage::stored(window, crc))?);
        }
        id.over(self.opened[number].clone(), self.big_endian)
    }
}
