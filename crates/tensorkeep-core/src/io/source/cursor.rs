//! Reading a window from front to back.

use std::io::{self, BufRead, Read, Seek, SeekFrom};

use super::window::Window;
use crate::base::{ErrorKind, Result};

/// Read-ahead starts small after a jump, so that the index between two storages pulls in little of their data.
const FIRST_READ: usize = 256;
const LARGEST_READ: usize = 64 << 10;

/// A buffered position in a [`Window`], for parsers of formats that are streams.
pub struct Cursor {
    window: Window,
    buffer: Vec<u8>,
    /// Where the buffer starts in the window.
    start: u64,
    consumed: usize,
}

impl Cursor {
    pub fn new(window: Window) -> Self {
        Self { window, buffer: Vec::new(), start: 0, consumed: 0 }
    }

    pub fn position(&self) -> u64 {
        self.start + self.consumed as u64
    }

    pub fn remaining(&self) -> u64 {
        self.window.len().saturating_sub(self.position())
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        if let Some(&bytes) = self.buffer[self.consumed..].first_chunk() {
            self.consumed += N;
            return Ok(bytes);
        }
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    pub fn bytes(&mut self, len: u64) -> Result<Vec<u8>> {
        self.require(len)?;
        let mut bytes = crate::base::memory::zeroed(len as usize)?;
        self.fill(&mut bytes).map(|()| bytes)
    }

    /// Steps over the next `len` bytes without reading them, and returns where they lie.
    pub fn skip(&mut self, len: u64) -> Result<Window> {
        let skipped = self.window.slice(self.position(), len)?;
        self.jump(self.position() + len);
        Ok(skipped)
    }

    fn jump(&mut self, position: u64) {
        match position.checked_sub(self.start).filter(|&ahead| ahead <= self.buffer.len() as u64) {
            Some(ahead) => self.consumed = ahead as usize,
            None => {
                self.buffer.clear();
                (self.start, self.consumed) = (position, 0);
            }
        }
    }

    fn require(&self, len: u64) -> Result<()> {
        match len <= self.remaining() {
            true => Ok(()),
            false => Err(ErrorKind::Truncated { missing: None }.into()),
        }
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.require(bytes.len() as u64)?;
        Ok(self.read_exact(bytes)?)
    }
}

impl BufRead for Cursor {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.consumed == self.buffer.len() && self.remaining() > 0 {
            let len = self.remaining().min((self.buffer.len() * 2).clamp(FIRST_READ, LARGEST_READ) as u64);
            (self.start, self.consumed) = (self.position(), 0);
            self.buffer.resize(len as usize, 0);
            self.window.read_at(self.start, &mut self.buffer).inspect_err(|_| self.buffer.clear())?;
        }
        Ok(&self.buffer[self.consumed..])
    }

    fn consume(&mut self, len: usize) {
        self.consumed += len;
    }
}

impl Read for Cursor {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let len = self.fill_buf()?.read(bytes)?;
        self.consume(len);
        Ok(len)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(delta) => self.position().saturating_add_signed(delta),
            SeekFrom::End(delta) => self.window.len().saturating_add_signed(delta),
        };
        self.jump(position);
        Ok(position)
    }
}
