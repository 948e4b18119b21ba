//! Checking a zip's member whole, before any tensor is read from it.
//!
//! The zip has one checksum for a member, which is a whole file. No tensor is all of that, so the reader can't check it
//! in passing.

use std::sync::{
    Arc, Mutex, PoisonError,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use tensorkeep_core::{
    base::{ErrorKind, Result},
    io::{Source, Window},
};

const BLOCK: u64 = 256 << 10;

/// One switch for all the members of an archive. It is off while the archive opens, so that opening stays lazy.
#[derive(Clone, Default)]
pub(super) struct Guard(Arc<AtomicBool>);

impl Guard {
    pub(super) fn over(&self, member: Window, expected: u32) -> Window {
        Window::new(Guarded { member, expected, actual: Mutex::new(None), guard: self.clone() })
    }

    pub(super) fn turn_on(&self) {
        self.0.store(true, Relaxed);
    }
}

struct Guarded {
    member: Window,
    expected: u32,
    actual: Mutex<Option<u32>>,
    guard: Guard,
}

impl Guarded {
    fn check(&self) -> Result<()> {
        if !self.guard.0.load(Relaxed) {
            return Ok(());
        }
        let mut known = self.actual.lock().unwrap_or_else(PoisonError::into_inner);
        let actual = known.map_or_else(|| self.crc(), Ok)?;
        *known = Some(actual);
        if actual != self.expected {
            return Err(ErrorKind::Checksum { expected: self.expected, actual }.into());
        }
        Ok(())
    }

    fn crc(&self) -> Result<u32> {
        let (len, mut crc) = (self.member.len(), crc32fast::Hasher::new());
        self.member.will_read(0, len);
        for start in (0..len).step_by(BLOCK as usize) {
            crc.update(&self.member.slice(start, BLOCK.min(len - start))?.to_vec()?);
        }
        Ok(crc.finalize())
    }
}

impl Source for Guarded {
    fn size(&self) -> u64 {
        self.member.len()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.check()?;
        self.member.read_at(offset, buffer)
    }

    fn name(&self) -> Option<&str> {
        self.member.name()
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        self.member.as_bytes().filter(|_| self.check().is_ok())
    }

    /// The check comes first, so that a remote source hears of the ranges in the order in which they are read.
    fn will_read(&self, offset: u64, len: u64) -> bool {
        self.check().is_ok() && self.member.will_read(offset, len)
    }

    fn is_sequential(&self) -> bool {
        self.member.is_sequential()
    }
}
