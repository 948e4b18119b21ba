//! A folder in memory, and edits that keep its files well formed but make them disagree.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    sync::{Arc, LazyLock},
};

use arbitrary::Arbitrary;
use tensorkeep::{FolderSource, Result, Source};

use crate::{
    fixture,
    json::{MOST_EDITS, Node, edit_json},
};

#[derive(Arbitrary, Debug)]
pub enum Edit {
    Remove,
    /// Changes one byte of its path, such as a digit of a rank.
    Rename {
        at: u8,
        to: u8,
    },
    /// Gives it the content of a file of any folder.
    Replace {
        folder: u8,
        file: u8,
    },
    /// Adds a file of any folder.
    Add {
        folder: u8,
        file: u8,
    },
    Truncate(u16),
    Overwrite {
        at: u16,
        bytes: Vec<u8>,
    },
    /// Changes one of the small integers of a pickle, such as a chunk's offset.
    Integer {
        number: u8,
        to: u8,
    },
    /// Changes one node of a JSON file, or of a safetensors header.
    Json {
        node: u16,
        to: Node,
    },
}

#[derive(Clone, Default)]
pub struct Files(BTreeMap<String, Arc<[u8]>>);

static FOLDERS: LazyLock<Vec<Files>> = LazyLock::new(|| {
    let families = subfolders(&fixture(""));
    families.iter().flat_map(|family| subfolders(family)).map(|folder| Files::read(&folder)).collect()
});

fn subfolders(folder: &Path) -> Vec<Box<Path>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path().into_boxed_path());
    let mut subfolders: Vec<_> = paths.filter(|path| path.is_dir()).collect();
    subfolders.sort();
    subfolders
}

/// One of all the fixtures that are folders.
pub fn folder(number: u8) -> &'static Files {
    &FOLDERS[usize::from(number) % FOLDERS.len()]
}

impl Files {
    pub fn read(folder: &Path) -> Self {
        let mut files = BTreeMap::new();
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let name = entry.file_name().into_string().unwrap();
            if entry.path().is_dir() {
                files.extend(
                    Self::read(&entry.path()).0.into_iter().map(|(path, file)| (format!("{name}/{path}"), file)),
                );
            } else {
                files.insert(name, fs::read(entry.path()).unwrap().into());
            }
        }
        Self(files)
    }

    pub fn with(mut self, path: &str, bytes: impl AsRef<[u8]>) -> Self {
        self.0.insert(path.into(), bytes.as_ref().into());
        self
    }

    /// Each edit comes with the number of the file that it is made to.
    pub fn edited(&self, edits: Vec<(u8, Edit)>) -> Self {
        let mut files = self.clone();
        for (file, edit) in edits.into_iter().take(MOST_EDITS) {
            files.edit(file, edit);
        }
        files
    }

    fn file(&self, number: u8) -> Option<(String, Vec<u8>)> {
        let (path, bytes) = self.0.iter().nth(usize::from(number).checked_rem(self.0.len())?)?;
        Some((path.clone(), bytes.to_vec()))
    }

    /// `None` if the edit doesn't apply to that file.
    fn edit(&mut self, number: u8, edit: Edit) -> Option<()> {
        let (mut path, mut bytes) = self.file(number)?;
        match edit {
            Edit::Remove => return self.0.remove(&path).map(drop),
            Edit::Rename { at, to } => {
                let mut renamed = path.clone().into_bytes();
                renamed[usize::from(at) % path.len()] = to;
                let renamed = String::from_utf8(renamed).ok()?;
                self.0.remove(&path);
                path = renamed;
            }
            Edit::Replace { folder: other, file } => (_, bytes) = folder(other).file(file)?,
            Edit::Add { folder: other, file } => (path, bytes) = folder(other).file(file)?,
            Edit::Truncate(len) => bytes.truncate(len.into()),
            Edit::Overwrite { at, bytes: new } => {
                bytes.get_mut(at.into()..)?.get_mut(..new.len())?.copy_from_slice(&new)
            }
            Edit::Integer { number, to } => {
                const BININT1: u8 = b'K';
                let opcode = (0..bytes.len()).filter(|&at| bytes[at] == BININT1).nth(number.into())?;
                *bytes.get_mut(opcode + 1)? = to;
            }
            Edit::Json { node, to } if path.ends_with(".safetensors") => {
                let (len, rest) = bytes.split_first_chunk()?;
                let (header, data) = rest.split_at_checked(u64::from_le_bytes(*len) as usize)?;
                let header = edit_json(header, node, to)?;
                bytes = [&(header.len() as u64).to_le_bytes(), &header[..], data].concat();
            }
            Edit::Json { node, to } => bytes = edit_json(&bytes, node, to)?,
        }
        self.0.insert(path, bytes.into());
        Some(())
    }
}

impl FolderSource for Files {
    fn paths(&self) -> Result<Vec<String>> {
        Ok(self.0.keys().cloned().collect())
    }

    fn open(&self, path: &str) -> Result<Option<Box<dyn Source>>> {
        assert!(!path.split('/').any(|part| part == ".."), "`{path}` leaves the folder");
        Ok(self.0.get(path).map(|bytes| Box::new(File(bytes.clone())) as _))
    }
}

struct File(Arc<[u8]>);

impl Source for File {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    /// It panics on a read past the end, which the library promises never to make.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
        Ok(())
    }
}
