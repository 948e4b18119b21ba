//! A packed list of variable-length integers, as a source of fixed-width elements.

use std::{
    io::{Seek, SeekFrom},
    sync::OnceLock,
};

use tensorkeep_core::{
    base::{Error, ErrorKind, Result, malformed},
    io::{Cursor, Source, Window},
};

use super::protobuf::varint;

/// The integers from one bookmark to the next.
const STRIDE: u64 = 1024;

pub(super) struct Varints {
    list: Window,
    count: u64,
    /// The low bytes of each integer that make an element.
    width: usize,
    /// Where in the list every [`STRIDE`]th integer starts. The first read finds them.
    bookmarks: OnceLock<Vec<u64>>,
}

impl Varints {
    pub(super) fn new(list: Window, count: u64, width: usize) -> Result<Self> {
        if count > list.len() {
            return Err(wrong_count());
        }
        Ok(Self { list, count, width, bookmarks: OnceLock::new() })
    }

    fn bookmarks(&self) -> Result<&[u64]> {
        if let Some(bookmarks) = self.bookmarks.get() {
            return Ok(bookmarks);
        }
        let (mut cursor, mut bookmarks) = (Cursor::new(self.list.clone()), Vec::new());
        for number in 0..self.count {
            if number % STRIDE == 0 {
                bookmarks.push(cursor.position());
            }
            varint(&mut cursor).map_err(|error| match error.kind() {
                ErrorKind::Truncated { .. } => wrong_count(),
                _ => error,
            })?;
        }
        if cursor.remaining() > 0 {
            return Err(wrong_count());
        }
        Ok(self.bookmarks.get_or_init(|| bookmarks))
    }
}

fn wrong_count() -> Error {
    malformed!("its list of values is not as long as its shape says")
}

impl Source for Varints {
    fn size(&self) -> u64 {
        self.count * self.width as u64
    }

    fn read_at(&self, offset: u64, mut buffer: &mut [u8]) -> Result<()> {
        let (first, mut skipped) = (offset / self.width as u64, (offset % self.width as u64) as usize);
        let mut cursor = Cursor::new(self.list.clone());
        cursor.seek(SeekFrom::Start(self.bookmarks()?[(first / STRIDE) as usize]))?;
        for _ in 0..first % STRIDE {
            varint(&mut cursor)?;
        }
        while !buffer.is_empty() {
            let element = varint(&mut cursor)?.to_le_bytes();
            let (filled, rest) = buffer.split_at_mut(buffer.len().min(self.width - skipped));
            filled.copy_from_slice(&element[skipped..][..filled.len()]);
            (buffer, skipped) = (rest, 0);
        }
        Ok(())
    }

    fn name(&self) -> Option<&str> {
        self.list.name()
    }

    /// Even one element needs the bookmarks, and so the whole list.
    fn will_read(&self, _: u64, _: u64) -> bool {
        self.list.will_read(0, self.list.len());
        false
    }
}
