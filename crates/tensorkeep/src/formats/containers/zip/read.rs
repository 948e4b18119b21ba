//! The members of a zip archive, as windows. Opening reads the central directory and nothing else.

use std::{hash::BuildHasher, io, sync::Arc};

use hashbrown::{DefaultHashBuilder, HashTable, hash_table::Entry};
use rawzip::{CompressionMethod, ReaderAt, ZipLocator};

use super::{member::Member, recover};
use crate::{
    base::{Budget, Error, ErrorKind, Result, allocation, malformed},
    formats::Opening,
    io::{Inflaters, Window},
};

pub(crate) struct Archive {
    pub(crate) file: Window,
    /// In the file's order.
    members: Vec<(Box<str>, Member)>,
    /// Places in `members`, by the hash of the name.
    numbers: HashTable<usize>,
    hasher: DefaultHashBuilder,
    opening: Opening,
    inflaters: Arc<Inflaters>,
    /// The size of all members once unpacked.
    pub(crate) unpacked_len: u64,
}

impl Archive {
    pub(crate) fn open(file: &Window, opening: &Opening) -> Result<Self> {
        let index = &opening.index;
        let listed = if opening.lenient { recover::members(file, index)? } else { directory(file, index)? };
        let (mut numbers, hasher, mut unpacked_len) =
            (HashTable::with_capacity(listed.len()), DefaultHashBuilder::default(), 0u64);
        for (number, (name, member)) in listed.iter().enumerate() {
            opening.decompressed.spend(if member.method == CompressionMethod::STORE { 0 } else { member.len })?;
            unpacked_len = unpacked_len.saturating_add(member.len);
            match numbers.entry(
                hasher.hash_one(&**name),
                |&other: &usize| listed[other].0 == *name,
                |&other| hasher.hash_one(&*listed[other].0),
            ) {
                Entry::Vacant(place) => place.insert(number),
                Entry::Occupied(_) => return Err(malformed!("the archive has two members named `{name}`")),
            };
        }
        let (file, opening) = (file.clone(), opening.clone());
        Ok(Self { file, members: listed, numbers, hasher, opening, inflaters: Arc::default(), unpacked_len })
    }

    /// The members' names, in the file's order.
    pub(crate) fn names(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.members.iter().map(|(name, _)| &**name)
    }

    /// A member's place in [`names`](Self::names).
    pub(crate) fn number(&self, name: &str) -> Option<usize> {
        self.numbers.find(self.hasher.hash_one(name), |&number| *self.members[number].0 == *name).copied()
    }

    /// A member's unpacked bytes, and their CRC-32 if there is one to check.
    pub(crate) fn member(&self, name: &str) -> Result<Option<(Window, Option<u32>)>> {
        self.number(name).map(|number| self.member_at(number)).transpose()
    }

    pub(crate) fn member_at(&self, number: usize) -> Result<(Window, Option<u32>)> {
        let (name, member) = &self.members[number];
        // PyTorch writes 0 when told not to compute checksums.
        Ok((
            member.open(&self.file, name, &self.inflaters)?,
            Some(member.crc).filter(|&crc| crc != 0 && self.opening.checksums),
        ))
    }

    /// Says that the first few hundred bytes of every member are about to be read.
    #[cfg(feature = "numpy")]
    pub(crate) fn will_read_starts(&self) {
        /// Enough for the local header, and for a deflate stream's tables.
        const START: u64 = 4096;
        for (_, member) in &self.members {
            if !self.file.will_read(member.header, START.min(member.limit - member.header)) {
                return;
            }
        }
    }

    /// The whole of a member that is part of the index, checked.
    pub(crate) fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some((window, crc)) = self.member(name)? else { return Ok(None) };
        let bytes = self.opening.read_index(&window)?;
        match crc.map(|expected| (expected, crc32fast::hash(&bytes))) {
            Some((expected, actual)) if expected != actual => Err(ErrorKind::Checksum { expected, actual }.into()),
            _ => Ok(Some(bytes)),
        }
    }
}

/// The members that the central directory lists, each proven to end before the next begins.
fn directory(file: &Window, budget: &Budget) -> Result<Vec<(Box<str>, Member)>> {
    let mut buffer = vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
    let search = &mut buffer[..file.len().clamp(64, 4096) as usize];
    let archive = ZipLocator::new().locate_in_reader(Reader(file), search, file.len());
    let archive = archive.map_err(|(_, error)| translate(error))?;

    let (mut listed, mut records) = (Vec::new(), archive.entries(&mut buffer));
    while let Some(record) = records.next_entry().map_err(translate)? {
        let name = Member::name(record.file_path().as_ref());
        budget.spend(allocation(name.len() as u64) + Member::COST)?;
        let member = Member {
            header: record.local_header_offset(),
            limit: 0,
            packed_len: record.compressed_size_hint(),
            len: record.uncompressed_size_hint(),
            crc: record.crc32(),
            method: record.compression_method(),
            encrypted: record.flags().is_encrypted(),
        };
        listed.push((name, member));
    }
    listed.sort_unstable_by_key(|(_, member)| member.header);
    let mut next = archive.directory_offset().min(file.len());
    for (name, member) in listed.iter_mut().rev() {
        member.limit = std::mem::replace(&mut next, member.header);
        member.check(name)?;
    }
    Ok(listed)
}

struct Reader<'a>(&'a Window);

impl ReaderAt for Reader<'_> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let len = self.0.len().saturating_sub(offset).min(buffer.len() as u64) as usize;
        self.0.read_at(offset.min(self.0.len()), &mut buffer[..len])?;
        Ok(len)
    }
}

fn translate(error: rawzip::Error) -> Error {
    match error.into_kind() {
        rawzip::ErrorKind::IO(error) if error.kind() != io::ErrorKind::UnexpectedEof => error.into(),
        rawzip::ErrorKind::MissingEndOfCentralDirectory | rawzip::ErrorKind::IO(_) => {
            ErrorKind::Truncated { missing: None }.into()
        }
        other => malformed!("its zip directory can't be read: {other}"),
    }
}
