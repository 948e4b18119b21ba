//! The zip container: `ROOT/data.pkl`, and each storage as `ROOT/data/KEY`.

use std::sync::Arc;

use hashbrown::HashMap;

use super::{
    storage::{StorageId, Storages},
    walk,
};
use crate::{
    checkpoint::Checkpoint,
    error::{ErrorKind, Result, malformed, unsupported},
    format::Format,
    formats::{opening::Opening, zip::Archive},
    limits::budget,
    pickle::{self, Id, Pickle},
    source::{Cursor, Window},
    tensor::{Storage, Tensor},
};

pub(crate) fn read_zip(file: &Window, opening: &Opening) -> Result<Checkpoint> {
    let archive = Archive::open(file, opening)?;
    let root = root_folder(&archive)?;
    if archive.member(&format!("{root}constants.pkl"))?.is_some() {
        return Err(unsupported!("TorchScript archives are not supported; save the module's `state_dict()`"));
    }
    let big_endian = match archive.read(&format!("{root}byteorder"))?.as_deref() {
        None | Some(b"little") => false,
        Some(b"big") => true,
        Some(_) => return Err(malformed!("its `byteorder` record is neither `little` nor `big`")),
    };
    let mut budget = budget!(opening.limits, index_bytes);
    let bytes = archive.read(&format!("{root}data.pkl"))?.unwrap_or_default();
    let pickle = pickle::load(&mut Cursor::new(Window::memory(bytes)), &mut budget)?;

    let mut storages = Members { archive: &archive, root, big_endian, opened: HashMap::new() };
    walk::checkpoint(&pickle, &mut storages, Format::PyTorchZip, archive.unpacked_len, opening, budget)
}

/// The folder that holds `data.pkl`, with its slash. It is named after the file as first saved.
fn root_folder(archive: &Archive) -> Result<&str> {
    let roots = archive.names().into_iter().filter_map(|name| name.strip_suffix("data.pkl"));
    let mut roots: Vec<_> = roots.filter(|root| root.is_empty() || root.ends_with('/')).collect();
    let depth = |root: &str| root.matches('/').count();
    let shallowest = roots.iter().map(|root| depth(root)).min();
    roots.retain(|root| Some(depth(root)) == shallowest);
    match roots[..] {
        [root] => Ok(root),
        [] => {
            Err(ErrorKind::NotACheckpoint { looks_like: Some("a zip archive of other files; unpack it first") }.into())
        }
        _ => Err(unsupported!("the archive holds several checkpoints; zip each folder on its own")),
    }
}

struct Members<'a> {
    archive: &'a Archive,
    root: &'a str,
    big_endian: bool,
    opened: HashMap<Box<str>, Option<Arc<Storage>>>,
}

impl Storages for Members<'_> {
    fn resolve(&mut self, pickle: &Pickle, key: Id) -> Result<Tensor> {
        let id = StorageId::parse(pickle, key)?;
        if !self.opened.contains_key(id.key) {
            let member = self.archive.member(&[self.root, "data/", id.key].concat())?;
            self.opened.insert(id.key.into(), member.map(|(window, crc)| Storage::stored(window, crc)));
        }
        id.over(self.opened[id.key].clone(), self.big_endian)
    }
}
