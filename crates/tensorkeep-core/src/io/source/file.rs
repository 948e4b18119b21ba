//! A file, read through the handle that opened it.

#[cfg(unix)]
use std::os::unix::fs::MetadataExt;
use std::{
    fs::{File, Metadata},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use super::{contract::Source, handles::Permit};
use crate::base::{Error, ErrorKind, Result, unsupported};

pub struct FileSource {
    handle: Handle,
    name: String,
    opened: Stamp,
}

enum Handle {
    Held {
        file: Arc<File>,
        _permit: Option<Permit>,
    },
    /// Opened anew for each read, and read only if the path still leads to the same file.
    Released {
        path: PathBuf,
        identity: Identity,
    },
}

/// What a write in place changes, and a rename or deletion of the path does not.
#[derive(PartialEq)]
struct Stamp {
    len: u64,
    modified: Option<SystemTime>,
}

impl Stamp {
    fn of(file: &File) -> io::Result<Self> {
        file.metadata().map(|metadata| Self { len: metadata.len(), modified: metadata.modified().ok() })
    }
}

/// What tells a file from another that takes its path, even one that is given its size and its time of writing.
#[derive(PartialEq)]
struct Identity {
    /// Its device and inode, which a later file can get once this one is deleted.
    #[cfg(unix)]
    number: (u64, u64),
    born: Option<SystemTime>,
}

impl Identity {
    fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self {
            #[cfg(unix)]
            number: (metadata.dev(), metadata.ino()),
            born: metadata.created().ok().or_else(|| status_changed(&metadata)),
        })
    }
}

/// No program can set this time. It is only second best, since a new name or mode moves it too.
#[cfg(unix)]
fn status_changed(metadata: &Metadata) -> Option<SystemTime> {
    let since_epoch =
        std::time::Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec().try_into().ok()?);
    SystemTime::UNIX_EPOCH.checked_add(since_epoch)
}

#[cfg(not(unix))]
fn status_changed(_: &Metadata) -> Option<SystemTime> {
    None
}

fn reopen(path: &Path, identity: &Identity) -> Result<File> {
    match File::open(path) {
        Ok(file) if Identity::of(&file)? == *identity => Ok(file),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        _ => Err(ErrorKind::Changed.into()),
    }
}

impl FileSource {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let open = || {
            // Asked first, because opening a pipe waits for its writer.
            if !path.metadata()?.is_file() {
                return Err(unsupported!("this is not a regular file; a checkpoint must be readable at any offset"));
            }
            Self::held(File::open(path)?, name.clone())
        };
        open().map_err(|error: Error| error.in_file(Some(&name)))
    }

    pub fn held(file: File, name: String) -> Result<Self> {
        Ok(Self { opened: Stamp::of(&file)?, handle: Handle::Held { file: file.into(), _permit: None }, name })
    }

    /// Without a permit it gives up the handle, and finds the file again by its `path`.
    pub(super) fn kept_open_if(self, permit: Option<Permit>, path: PathBuf) -> Result<Self> {
        let handle = match self.handle {
            Handle::Held { file, .. } if permit.is_some() => Handle::Held { file, _permit: permit },
            Handle::Held { file, .. } => Handle::Released { path, identity: Identity::of(&file)? },
            released => released,
        };
        Ok(Self { handle, ..self })
    }
}

impl Source for FileSource {
    fn size(&self) -> u64 {
        self.opened.len
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let file = match &self.handle {
            Handle::Held { file, .. } => &**file,
            Handle::Released { path, identity } => &reopen(path, identity)?,
        };
        let read = read_quickly(file, offset, buffer);
        // Checked afterwards, so that it also covers a write that raced with the read.
        match Stamp::of(file)? == self.opened {
            true => Ok(read?),
            false => Err(ErrorKind::Changed.into()),
        }
    }

    fn name(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn on_disk(&self, offset: u64) -> Result<Option<(Arc<File>, u64)>> {
        let file = match &self.handle {
            Handle::Held { file, .. } => file.clone(),
            Handle::Released { path, identity } => reopen(path, identity)?.into(),
        };
        if Stamp::of(&file)? == self.opened { Ok(Some((file, offset))) } else { Err(ErrorKind::Changed.into()) }
    }
}

/// On AMD processors the kernel's copy is several times slower when, within a page, the buffer lies a few bytes past
/// the data. A page-aligned tensor and a `Vec` do just that, so there the data is read further back and then moved.
fn read_quickly(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
    const SHIFT: usize = 128;
    let distance = (buffer.as_ptr().addr() as u64).wrapping_sub(offset) % 4096;
    if !cfg!(target_arch = "x86_64") || buffer.len() < 32 << 10 || !(1..32).contains(&distance) {
        return read_exact_at(file, offset, buffer);
    }
    let bulk = buffer.len() - SHIFT;
    read_exact_at(file, offset + SHIFT as u64, &mut buffer[..bulk])?;
    buffer.copy_within(..bulk, SHIFT);
    read_exact_at(file, offset, &mut buffer[..SHIFT])
}

#[cfg(unix)]
pub(super) fn read_exact_at(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, buffer, offset)
}

#[cfg(windows)]
pub(super) fn read_exact_at(file: &File, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
    while !buffer.is_empty() {
        let read = std::os::windows::fs::FileExt::seek_read(file, buffer, offset)?;
        if read == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        (offset, buffer) = (offset + read as u64, &mut buffer[read..]);
    }
    Ok(())
}

/// The remaining targets, such as WASI, have one thread, so the handle's position is ours alone.
#[cfg(not(any(unix, windows)))]
pub(super) fn read_exact_at(mut file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
    io::Seek::seek(&mut file, io::SeekFrom::Start(offset))?;
    io::Read::read_exact(&mut file, buffer)
}

#[cfg(test)]
mod tests {
    use std::{fs, io::Write};

    use super::{File, FileSource, Source};
    use crate::base::ErrorKind;

    #[test]
    fn a_file_that_is_not_held_is_never_mistaken_for_its_replacement() {
        let folder = tempfile::tempdir().unwrap();
        let (path, other) = (folder.path().join("shard"), folder.path().join("other"));
        fs::write(&path, "old").unwrap();
        let source = FileSource::open(&path).unwrap().kept_open_if(None, path.clone()).unwrap();
        let mut bytes = [0; 3];
        source.read_at(0, &mut bytes).unwrap();
        assert_eq!(&bytes, b"old");

        fs::write(&other, "new").unwrap();
        File::options().write(true).open(&other).unwrap().set_modified(source.opened.modified.unwrap()).unwrap();
        fs::rename(&other, &path).unwrap();
        assert!(matches!(source.read_at(0, &mut bytes).unwrap_err().kind(), ErrorKind::Changed));
        fs::remove_file(&path).unwrap();
        assert!(matches!(source.read_at(0, &mut bytes).unwrap_err().kind(), ErrorKind::Changed));
        assert_eq!(&bytes, b"old");
    }

    #[test]
    fn a_read_is_right_wherever_its_buffer_lies() {
        let (mut file, bytes) =
            (tempfile::tempfile().unwrap(), (0..50_000u32).map(|n| (n % 251) as u8).collect::<Vec<_>>());
        file.write_all(&bytes).unwrap();
        let mut buffer = vec![0; 40_000];
        for offset in (0..4096).step_by(8) {
            super::read_quickly(&file, offset as u64, &mut buffer).unwrap();
            assert!(buffer == bytes[offset..][..buffer.len()]);
        }
    }
}
