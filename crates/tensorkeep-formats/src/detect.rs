//! Opening a file of any format, which is told by its content.

#[cfg(feature = "std")]
use tensorkeep_core::io::Folder;
use tensorkeep_core::{
    base::{ErrorKind, Result},
    io::Window,
};

#[cfg(feature = "std")]
use super::folder::sharded;
#[cfg(feature = "pytorch")]
use super::pytorch::unpacked;
use super::{
    ENTRIES, Format, Opening,
    entry::{Sign, left_out},
    refusal::refusal,
    signatures::{self, Compression},
};
#[cfg(feature = "archives")]
use super::{
    containers::{compressed, zip::Archive},
    entry::Reader,
};
use crate::Contents;

/// Reaches past the magic number in a TAR header.
const HEAD: u64 = 512;

/// What a file's first bytes show.
enum Outside {
    Format(Format),
    Zip,
    Compressed(Compression),
    /// Perhaps an index of shards.
    Json,
}

/// Opens a file that stands alone.
pub fn read(file: &Window, opening: &Opening) -> Result<Contents> {
    let read = detect(file).and_then(|outside| read_as(outside, file, opening));
    Contents::opened_from(file.name(), read)
}

/// Opens a file that may be the index of others in `folder`.
#[cfg(feature = "std")]
pub(crate) fn read_in(folder: &dyn Folder, file: &Window, opening: &Opening) -> Result<Contents> {
    let name = file.name().unwrap_or_default();
    let read = detect(file).and_then(|outside| match outside {
        Outside::Json if name.ends_with(".json") && name.contains("index") => {
            sharded::read(&sharded::Index::read(file, opening)?, folder, opening, &|shard| read(shard, opening))
        }
        #[cfg(feature = "pytorch")]
        Outside::Format(Format::Pickle) if name.ends_with(super::folder::distributed::METADATA) => {
            super::folder::distributed::read(folder, opening)
        }
        #[cfg(feature = "pytorch")]
        Outside::Format(Format::Pickle) if name.ends_with(unpacked::MAIN_PICKLE) && unpacked::is_unpacked(folder) => {
            unpacked::read(folder, opening)
        }
        #[cfg(feature = "onnx")]
        Outside::Format(Format::Onnx) => super::onnx::read(file, Some(folder), opening),
        #[cfg(feature = "gguf")]
        Outside::Format(Format::Gguf) => super::folder::split_gguf::read_from_part(file, folder, opening),
        outside => read_as(outside, file, opening),
    });
    let mut checkpoint = Contents::opened_from(file.name(), read)?;
    checkpoint.origin.own_files.push(file.file_name().into());
    Ok(checkpoint)
}

fn detect(file: &Window) -> Result<Outside> {
    let head = file.slice(0, file.len().min(HEAD))?.to_vec()?;
    // Formats come before containers, since the length of a safetensors header can look like the start of one.
    let entry = ENTRIES.iter().rfind(|entry| match entry.sign {
        Sign::Magic(magic) => head.starts_with(magic),
        Sign::Start(fits) => fits(&head),
        Sign::Zip | Sign::Inner | Sign::Folder => false,
    });
    match entry {
        Some(entry) => Ok(Outside::Format(entry.format)),
        None if signatures::is_zip(&head) => Ok(Outside::Zip),
        None if let Some(compression) = Compression::of(&head) => Ok(Outside::Compressed(compression)),
        None if signatures::is_json(&head) => Ok(Outside::Json),
        None if signatures::hdf5_start(file)?.is_some() => Ok(Outside::Format(Format::Hdf5)),
        None => Err(refusal(&head, file.name().unwrap_or_default()).into()),
    }
}

fn read_as(outside: Outside, file: &Window, opening: &Opening) -> Result<Contents> {
    match outside {
        Outside::Format(format) => format.read(file, opening),
        #[cfg(feature = "archives")]
        Outside::Zip => read_zip(&Archive::open(file, opening)?, opening),
        #[cfg(feature = "archives")]
        Outside::Compressed(compression) => read_compressed(compression, file, opening),
        #[cfg(not(feature = "archives"))]
        Outside::Zip => Err(left_out("zip")),
        #[cfg(not(feature = "archives"))]
        Outside::Compressed(compression) => Err(left_out(compression.name())),
        // The JSON may be only the user block.
        Outside::Json if signatures::hdf5_start(file)?.is_some() => Format::Hdf5.read(file, opening),
        Outside::Json => Err(ErrorKind::NotACheckpoint { looks_like: Some("JSON text") }.into()),
    }
}

#[cfg(feature = "archives")]
fn read_zip(archive: &Archive, opening: &Opening) -> Result<Contents> {
    super::unread::check_members(archive.names())?;
    for reader in ENTRIES.iter().rev().filter_map(|entry| entry.reader.as_ref()) {
        if let Reader::Zip { claims, read } = *reader
            && claims(archive)
        {
            return read(archive, opening);
        }
    }
    Err(left_out(Format::PyTorchZip))
}

#[cfg(feature = "archives")]
fn read_compressed(compression: Compression, packed: &Window, opening: &Opening) -> Result<Contents> {
    let file = compressed::unpack(compression, packed, opening)?;
    match detect(&file)? {
        Outside::Compressed(_) => {
            Err(ErrorKind::NotACheckpoint { looks_like: Some("a file that was compressed twice; unpack it first") }
                .into())
        }
        outside => read_as(outside, &file, opening),
    }
}
