//! Giving a permit to map to a file, and to every file that is opened through its folder.

use std::{fs::File, path::Path, sync::Arc};

use super::{Folder, MapPermit, Source, UnconfirmedCommit, Window};
use crate::{base::Result, io::location::Found};

impl Found {
    pub fn mappable(self, permit: MapPermit) -> Self {
        let folder = |inner| Box::new(Mappable { inner, permit });
        match self {
            Self::File(inner, beside) => Self::File(Window::new(Mappable { inner, permit }), folder(beside)),
            Self::Folder(inner) => Self::Folder(folder(inner)),
        }
    }
}

struct Mappable<T> {
    inner: T,
    permit: MapPermit,
}

impl Source for Mappable<Window> {
    fn size(&self) -> u64 {
        self.inner.len()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.inner.read_at(offset, buffer)
    }

    fn name(&self) -> Option<&str> {
        self.inner.name()
    }

    fn will_read(&self, offset: u64, len: u64) -> bool {
        self.inner.will_read(offset, len)
    }

    fn is_sequential(&self) -> bool {
        self.inner.is_sequential()
    }

    fn on_disk(&self, offset: u64) -> Result<Option<(Arc<File>, u64)>> {
        self.inner.on_disk(offset)
    }

    fn map_permit(&self) -> Option<MapPermit> {
        Some(self.permit)
    }
}

impl Mappable<Box<dyn Folder>> {
    fn file(&self, inner: Window) -> Window {
        Window::new(Mappable { inner, permit: self.permit })
    }
}

impl Folder for Mappable<Box<dyn Folder>> {
    fn list(&self) -> Result<Vec<String>> {
        self.inner.list()
    }

    fn candidates(&self) -> Result<Vec<String>> {
        self.inner.candidates()
    }

    fn subfolders(&self) -> Result<Vec<String>> {
        self.inner.subfolders()
    }

    fn child(&self, name: &str) -> Result<Box<dyn Folder>> {
        Ok(Box::new(Self { inner: self.inner.child(name)?, permit: self.permit }))
    }

    fn open(&self, path: &str) -> Result<Option<Window>> {
        Ok(self.inner.open(path)?.map(|file| self.file(file)))
    }

    fn open_required(&self, path: &str) -> Result<Option<Window>> {
        Ok(self.inner.open_required(path)?.map(|file| self.file(file)))
    }

    fn can_be_saved_to(&self) -> bool {
        self.inner.can_be_saved_to()
    }

    fn local_path(&self) -> Option<&Path> {
        self.inner.local_path()
    }

    fn keep_opened(&self, wanted: u64) -> Result<()> {
        self.inner.keep_opened(wanted)
    }

    fn unconfirmed_commit(&self) -> Option<UnconfirmedCommit> {
        self.inner.unconfirmed_commit()
    }
}
