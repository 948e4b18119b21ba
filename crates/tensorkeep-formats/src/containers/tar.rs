//! The files in a TAR archive, as windows. Opening reads their headers and nothing else.

use tar::{EntryType, Header, PaxExtensions};
use tensorkeep_core::{
    base::{Error, ErrorKind, Result, malformed, unsupported},
    io::Window,
};

use crate::{Opening, signatures::has_tar_checksum};

const BLOCK: u64 = 512;

pub(crate) struct Tar {
    /// The regular files with their paths, in the archive's order.
    pub(crate) files: Vec<(String, Window)>,
    /// Whether it has the block of zeros that ends an archive. Without that, later files may have been cut off.
    pub(crate) is_terminated: bool,
}

/// What extended headers say of the next file, because its own header has no room.
#[derive(Default)]
struct Extended {
    path: Option<String>,
    len: Option<u64>,
}

impl Tar {
    /// The `tar` crate's own walk would read an extended header of any size into memory.
    pub(crate) fn open(file: &Window, opening: &Opening) -> Result<Self> {
        let (mut files, mut extended, mut position) = (Vec::new(), Extended::default(), 0);
        while position < file.len() {
            let block: [u8; BLOCK as usize] = file.array(position)?;
            if block.iter().all(|&byte| byte == 0) {
                return Ok(Self { files, is_terminated: true });
            }
            if !has_tar_checksum(&block) {
                return Err(damaged());
            }
            let header = Header::from_byte_slice(&block);
            let len = extended.len.take().map_or_else(|| header.entry_size().map_err(|_| damaged()), Ok)?;
            file.require((position + BLOCK).saturating_add(len))?;
            let content = file.slice(position + BLOCK, len)?;
            position += BLOCK + len.next_multiple_of(BLOCK);

            match header.entry_type() {
                EntryType::XHeader => extended = Extended::parse(&opening.read_index(&content)?)?,
                EntryType::GNULongName => extended.path = Some(path_of(&opening.read_index(&content)?)),
                EntryType::GNUSparse => return Err(sparse()),
                EntryType::Regular | EntryType::Continuous => {
                    let path = extended.path.take().unwrap_or_else(|| path_of(&header.path_bytes()));
                    opening.index.spend_allocation(path.len() as u64)?;
                    opening.index.push(&mut files, (path, content))?;
                }
                _ => extended = Extended::default(),
            }
        }
        Ok(Self { files, is_terminated: false })
    }

    pub(crate) fn file(&self, path: &str) -> Option<&Window> {
        self.files.iter().rfind(|(known, _)| known == path).map(|(_, content)| content)
    }

    pub(crate) fn require_end(&self) -> Result<()> {
        if !self.is_terminated {
            return Err(ErrorKind::Truncated { missing: None }.into());
        }
        Ok(())
    }
}

impl Extended {
    fn parse(records: &[u8]) -> Result<Self> {
        let mut extended = Self::default();
        // A record whose value spans lines doesn't parse, and none of those that count here does that.
        for record in PaxExtensions::new(records).flatten() {
            match record.key_bytes() {
                b"path" => extended.path = Some(path_of(record.value_bytes())),
                b"size" => {
                    extended.len = Some(record.value().ok().and_then(|len| len.parse().ok()).ok_or_else(damaged)?)
                }
                key if key.starts_with(b"GNU.sparse.") => return Err(sparse()),
                _ => {}
            }
        }
        Ok(extended)
    }
}

fn path_of(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').into()
}

fn damaged() -> Error {
    malformed!("its TAR headers can't be read")
}

fn sparse() -> Error {
    unsupported!("its TAR archive has sparse files; unpack it first")
}
