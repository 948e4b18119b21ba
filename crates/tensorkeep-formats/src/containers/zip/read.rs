//! The members of a zip archive, as windows. Opening reads the central directory and nothing else.

use std::{hash::BuildHasher, io, sync::Arc};

use hashbrown::{DefaultHashBuilder, HashTable, hash_table::Entry};
use rawzip::{CompressionMethod, ReaderAt, ZipLocator};
use tensorkeep_core::{
    base::{Budget, Error, ErrorKind, Result, malformed, unsupported},
    io::Window,
};

use super::{
    member::{Member, Names},
    packed::Packed,
    recover,
};
use crate::{
    Opening,
    containers::inflate::{Inflated, Inflaters},
};

pub(crate) struct Archive {
    pub(crate) file: Window,
    names: Names,
    packed: Arc<Packed>,
    /// The members' numbers, by the hash of the name.
    numbers: HashTable<u32>,
    hasher: DefaultHashBuilder,
    opening: Opening,
    inflaters: Arc<Inflaters>,
    /// The size of all members once unpacked.
    pub(crate) unpacked_len: u64,
}

impl Archive {
    pub(crate) fn open(file: &Window, opening: &Opening) -> Result<Self> {
        let list = if opening.lenient { recover::members } else { directory };
        let mut names = Names::default();
        let members = list(file, &mut names, &opening.index)?;
        let (mut numbers, hasher) = (HashTable::with_capacity(members.len()), DefaultHashBuilder::default());
        let name_of = |&number: &u32| names.of(&members[number as usize]);
        for (number, member) in (0..).zip(&members) {
            if member.method != CompressionMethod::STORE {
                opening.decompressed.spend(member.len)?;
            }
            let name = names.of(member);
            let rehash = |other: &u32| hasher.hash_one(name_of(other));
            match numbers.entry(hasher.hash_one(name), |other| name_of(other) == name, rehash) {
                Entry::Vacant(place) => place.insert(number),
                Entry::Occupied(_) => return Err(malformed!("the archive has two members named `{name}`")),
            };
        }
        Ok(Self {
            unpacked_len: members.iter().map(|member| member.len).fold(0, u64::saturating_add),
            file: file.clone(),
            names,
            packed: Packed::new(file.clone(), members),
            numbers,
            hasher,
            opening: opening.clone(),
            inflaters: Arc::default(),
        })
    }

    /// The members' names, in the file's order.
    pub(crate) fn names(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.packed.members.iter().map(|member| self.names.of(member))
    }

    #[cfg(feature = "pytorch")]
    pub(crate) fn name(&self, number: usize) -> Option<&str> {
        self.packed.members.get(number).map(|member| self.names.of(member))
    }

    /// A member's place in [`names`](Self::names).
    pub(crate) fn number(&self, name: &str) -> Option<usize> {
        let has_name = |&number: &u32| self.names.of(&self.packed.members[number as usize]) == name;
        self.numbers.find(self.hasher.hash_one(name), has_name).map(|&number| number as usize)
    }

    /// A member's unpacked bytes, and their CRC-32 if there is one to check.
    pub(crate) fn member(&self, name: &str) -> Result<Option<(Window, Option<u32>)>> {
        self.number(name).map(|number| self.member_at(number)).transpose()
    }

    pub(crate) fn member_at(&self, number: usize) -> Result<(Window, Option<u32>)> {
        let (member, packed) = (&self.packed.members[number], self.packed.window(number)?);
        let bytes = match member.method {
            _ if member.encrypted => return Err(unsupported!("the archive is encrypted; unpack it with its password")),
            CompressionMethod::STORE => packed,
            CompressionMethod::DEFLATE => Window::new(Inflated::new(packed, member.len, &self.inflaters)),
            other => {
                let name = self.names.of(member);
                return Err(unsupported!("`{name}` is compressed with {other}; zip it again with deflate"));
            }
        };
        // PyTorch writes 0 when told not to compute checksums.
        Ok((bytes, Some(member.crc).filter(|&crc| crc != 0 && self.opening.checksums)))
    }

    /// Says that the first few hundred bytes of every member are about to be read.
    #[cfg(feature = "numpy")]
    pub(crate) fn will_read_starts(&self) {
        /// Enough for the local header, and for a deflate stream's tables.
        const START: u64 = 4096;
        for member in &self.packed.members {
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
fn directory(file: &Window, names: &mut Names, budget: &Budget) -> Result<Vec<Member>> {
    let mut buffer = vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
    let search = &mut buffer[..file.len().clamp(64, 4096) as usize];
    let archive = ZipLocator::new().locate_in_reader(Reader(file), search, file.len());
    let archive = archive.map_err(|(_, error)| translate(error))?;

    let (mut listed, mut records) = (Vec::new(), archive.entries(&mut buffer));
    while let Some(record) = records.next_entry().map_err(translate)? {
        listed.push(Member {
            name: names.add(record.file_path().as_ref(), budget)?,
            header: record.local_header_offset(),
            limit: 0,
            packed_len: record.compressed_size_hint(),
            len: record.uncompressed_size_hint(),
            crc: record.crc32(),
            method: record.compression_method(),
            encrypted: record.flags().is_encrypted(),
        });
    }
    listed.sort_unstable_by_key(|member| member.header);
    let mut next = archive.directory_offset().min(file.len());
    for member in listed.iter_mut().rev() {
        member.limit = std::mem::replace(&mut next, member.header);
        member.check(names)?;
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
