//! The superblock, and the numbers that every other structure is made of.

use tensorkeep_core::{
    base::{Error, ErrorKind, Result, malformed, unsupported},
    io::{Cursor, Window},
};

use super::checksums::lookup3;
use crate::Opening;

/// The least that following an address is charged, so that the budget bounds the time that a tangle of them takes.
const JUMP_COST: u64 = 64;

pub(super) struct File<'a> {
    pub(super) window: &'a Window,
    pub(super) opening: &'a Opening,
    /// How many bytes an address takes, and how many a length.
    pub(super) address_size: usize,
    pub(super) length_size: usize,
}

impl<'a> File<'a> {
    /// Reads the superblock, and returns the address of the root group too.
    pub(super) fn open(window: &'a Window, opening: &'a Opening) -> Result<(Self, u64)> {
        let [version] = window.array(8)?;
        let (sizes_at, addresses_at) = match version {
            0 => (13, 24),
            1 => (13, 28),
            2 | 3 => (9, 12),
            _ => return Err(too_new("superblock", version)),
        };
        let [address_size, length_size] = window.array(sizes_at)?.map(usize::from);
        if ![address_size, length_size].iter().all(|size| matches!(size, 2 | 4 | 8)) {
            return Err(damaged("superblock"));
        }
        let file = Self { window, opening, address_size, length_size };

        let mut fields = file.at(0)?;
        fields.skip(addresses_at)?;
        let (base, _, end) = (fields.address()?, fields.optional_address()?, fields.address()?);
        window.require(end.saturating_sub(base))?;
        if version < 2 {
            let (_driver, _root_name) = (fields.optional_address()?, fields.length()?);
        }
        let root = fields.address()?;
        if version >= 2 {
            fields.checksum("superblock")?;
        }
        Ok((file, root))
    }

    /// The structure at `address`.
    pub(super) fn at(&self, address: u64) -> Result<Fields<'_>> {
        self.opening.index.spend(JUMP_COST)?;
        Ok(self.fields(self.window.slice(address, self.window.len().saturating_sub(address))?))
    }

    /// The structure at `address`, past the `signature` that it must start with.
    pub(super) fn signed(&self, address: u64, signature: &[u8; 4]) -> Result<Fields<'_>> {
        let mut fields = self.at(address)?;
        if fields.array()? != *signature {
            return Err(malformed!("its HDF5 index lacks the `{}` at byte {address}", signature.escape_ascii()));
        }
        Ok(fields)
    }

    /// The structure that `window` holds.
    pub(super) fn fields(&self, window: Window) -> Fields<'_> {
        Fields { file: self, cursor: Cursor::new(window.clone()), window }
    }

    /// Part of the index, brought into memory by one read.
    pub(super) fn load(&self, address: u64, len: u64) -> Result<Window> {
        self.opening.index.spend(JUMP_COST)?;
        Ok(Window::memory(self.opening.read_index(&self.window.slice(address, len)?)?))
    }

    /// Adds to a list, within the budget.
    pub(super) fn push<T>(&self, list: &mut Vec<T>, item: T) -> Result<()> {
        self.opening.index.push(list, item)
    }
}

/// One structure, read from front to back. All its numbers are little-endian.
pub(super) struct Fields<'a> {
    file: &'a File<'a>,
    window: Window,
    cursor: Cursor,
}

impl Fields<'_> {
    pub(super) fn position(&self) -> u64 {
        self.cursor.position()
    }

    pub(super) fn remaining(&self) -> u64 {
        self.cursor.remaining()
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.cursor.array()
    }

    pub(super) fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub(super) fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub(super) fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    /// An integer of `size` bytes.
    pub(super) fn uint(&mut self, size: usize) -> Result<u64> {
        let mut bytes = [0; 8];
        for byte in bytes.get_mut(..size).ok_or_else(|| damaged("size of an integer"))? {
            *byte = self.u8()?;
        }
        Ok(u64::from_le_bytes(bytes))
    }

    /// An integer in which all bits set stand for none.
    pub(super) fn optional_uint(&mut self, size: usize) -> Result<Option<u64>> {
        Ok(Some(self.uint(size)?).filter(|value| value.count_ones() as usize != 8 * size))
    }

    pub(super) fn length(&mut self) -> Result<u64> {
        self.uint(self.file.length_size)
    }

    pub(super) fn address(&mut self) -> Result<u64> {
        self.uint(self.file.address_size)
    }

    pub(super) fn optional_address(&mut self) -> Result<Option<u64>> {
        self.optional_uint(self.file.address_size)
    }

    /// Steps over the next `len` bytes, and returns where they lie.
    pub(super) fn skip(&mut self, len: u64) -> Result<Window> {
        self.cursor.skip(len)
    }

    pub(super) fn bytes(&mut self, len: u64) -> Result<Vec<u8>> {
        self.file.opening.index.spend_allocation(len.min(self.remaining()))?;
        self.cursor.bytes(len)
    }

    /// Text in a field of `len` bytes, which zeros may pad.
    pub(super) fn text(&mut self, len: u64) -> Result<String> {
        Ok(padded_text(&self.bytes(len)?))
    }

    /// Text that a zero ends.
    pub(super) fn terminated_text(&mut self) -> Result<String> {
        let mut bytes = Vec::new();
        while let byte @ 1.. = self.u8()? {
            self.file.push(&mut bytes, byte)?;
        }
        Ok(padded_text(&bytes))
    }

    /// Reads the checksum that ends a structure, and compares it with all the bytes before it.
    pub(super) fn checksum(&mut self, structure: &str) -> Result<()> {
        let (covered, recorded) = (self.window.slice(0, self.position())?, self.u32()?);
        let opening = self.file.opening;
        if opening.checksums && lookup3(&opening.read_index(&covered)?) != recorded {
            return Err(malformed!("an HDF5 {structure} doesn't match its checksum"));
        }
        Ok(())
    }
}

pub(super) fn padded_text(bytes: &[u8]) -> String {
    let len = bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len());
    String::from_utf8_lossy(&bytes[..len]).into_owned()
}

/// The fewest bytes that can hold `largest`.
pub(super) fn size_for(largest: u64) -> usize {
    largest.max(1).ilog2() as usize / 8 + 1
}

pub(super) fn damaged(structure: &str) -> Error {
    malformed!("an HDF5 {structure} is not well formed")
}

pub(super) fn too_new(structure: &str, version: u8) -> Error {
    unsupported!("it has an HDF5 {structure} of version {version}, which can't be read; copy it with h5py's defaults")
}

/// Once the superblock has shown that the file is all there, a read past an end is damage of another kind.
pub(super) fn not_truncated(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Truncated { .. } => malformed!("an HDF5 structure reaches outside its bounds"),
        _ => error,
    }
}
