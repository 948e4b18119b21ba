//! An object's header: the messages that make it a group, a dataset or a named type.

use hashbrown::HashSet;
use tensorkeep_core::{
    base::{Result, unsupported},
    io::Window,
};

use super::file::{Fields, File, damaged};

/// The kinds of message that are read.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Dataspace = 0x01,
    LinkInfo = 0x02,
    Datatype = 0x03,
    FillValue = 0x05,
    Link = 0x06,
    ExternalFiles = 0x07,
    Layout = 0x08,
    Filters = 0x0b,
    Attribute = 0x0c,
    Continuation = 0x10,
    SymbolTable = 0x11,
    AttributeInfo = 0x15,
}

struct Message {
    kind: u16,
    /// Whether it only says which other object has the real message.
    is_shared: bool,
    content: Window,
}

pub(super) struct Object<'a> {
    pub(super) file: &'a File<'a>,
    messages: Vec<Message>,
}

#[derive(Clone, Copy)]
enum Version {
    One,
    Two { has_creation_order: bool },
}

impl<'a> Object<'a> {
    pub(super) fn read(file: &'a File<'a>, address: u64) -> Result<Self> {
        let mut object = Self { file, messages: Vec::new() };
        let version = object.read_first_block(address)?;

        // A continuation names another block of messages, which can have continuations in turn.
        let (mut next, mut seen) = (0, HashSet::new());
        while let Some(message) = object.messages.get(next) {
            next += 1;
            if message.kind != Kind::Continuation as u16 {
                continue;
            }
            let mut fields = file.fields(message.content.clone());
            let (address, len) = (fields.address()?, fields.length()?);
            let mut block = file.fields(file.load(address, len)?);
            let is_signed = matches!(version, Version::One) || block.array()? == *b"OCHK";
            if !is_signed || !seen.insert(address) {
                return Err(damaged("object header"));
            }
            object.read_messages(block, version)?;
        }
        Ok(object)
    }

    fn read_first_block(&mut self, address: u64) -> Result<Version> {
        let mut prefix = self.file.at(address)?;
        let (version, len) = match prefix.array()? {
            [1, 0, _, _] => {
                let (_references, len, _padding) = (prefix.u32()?, prefix.u32()?, prefix.u32()?);
                (Version::One, len.into())
            }
            [b'O', b'H', b'D', b'R'] => {
                let [_version, flags] = prefix.array()?;
                let (has_times, has_attribute_limits) = (flags & 0x20 != 0, flags & 0x10 != 0);
                prefix.skip(16 * u64::from(has_times) + 4 * u64::from(has_attribute_limits))?;
                let len_with_checksum = prefix.uint(1 << (flags & 3))?.saturating_add(4);
                (Version::Two { has_creation_order: flags & 4 != 0 }, len_with_checksum)
            }
            _ => return Err(damaged("object header")),
        };
        let mut block = self.file.fields(self.file.load(address, prefix.position().saturating_add(len))?);
        block.skip(prefix.position())?;
        self.read_messages(block, version)?;
        Ok(version)
    }

    fn read_messages(&mut self, mut block: Fields<'_>, version: Version) -> Result<()> {
        let (kind_size, unused, checksum_size) = match version {
            Version::One => (2, 3, 0),
            Version::Two { has_creation_order } => (1, 2 * u64::from(has_creation_order), 4),
        };
        while block.remaining() >= kind_size as u64 + 3 + unused + checksum_size {
            let (kind, len, flags) = (block.uint(kind_size)? as u16, block.u16()?, block.u8()?);
            block.skip(unused)?;
            let message = Message { kind, is_shared: flags & 2 != 0, content: block.skip(len.into())? };
            self.file.push(&mut self.messages, message)?;
        }
        if checksum_size > 0 {
            block.skip(block.remaining().saturating_sub(checksum_size))?;
            block.checksum("object header")?;
        }
        Ok(())
    }

    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Message> {
        self.messages.iter().filter(move |message| message.kind == kind as u16)
    }

    pub(super) fn has(&self, kind: Kind) -> bool {
        self.of_kind(kind).next().is_some()
    }

    /// The content of every message of a kind.
    pub(super) fn all(&self, kind: Kind) -> Result<Vec<Window>> {
        self.of_kind(kind).map(|message| content(self.file, kind, &message.content, message.is_shared)).collect()
    }

    pub(super) fn find(&self, kind: Kind) -> Result<Option<Fields<'a>>> {
        let Some(message) = self.of_kind(kind).next() else { return Ok(None) };
        Ok(Some(self.file.fields(content(self.file, kind, &message.content, message.is_shared)?)))
    }
}

/// A message's content, which is in another object if it `is_shared`.
pub(super) fn content(file: &File<'_>, kind: Kind, stored: &Window, is_shared: bool) -> Result<Window> {
    if !is_shared {
        return Ok(stored.clone());
    }
    let mut fields = file.fields(stored.clone());
    let ([2, _] | [3, 2]) = fields.array()? else {
        return Err(unsupported!("its HDF5 objects share messages; copy it with h5py's defaults"));
    };
    let owner = Object::read(file, fields.address()?)?;
    let original = owner.of_kind(kind).find(|message| !message.is_shared);
    original.map(|message| message.content.clone()).ok_or_else(|| damaged("shared message"))
}
