//! The named files that `torch.save` writes, whether they are still in their zip or not.

use tensorkeep_core::{base::Result, io::Window};

use crate::containers::zip::Archive;

pub(super) trait Records {
    /// Their paths.
    fn names(&self) -> impl ExactSizeIterator<Item = &str> + Clone;

    /// A record's place in [`names`](Self::names).
    fn number(&self, name: &str) -> Option<usize>;

    /// The name at a place, if there is one.
    fn name(&self, number: usize) -> Option<&str>;

    /// A record's bytes, and their CRC-32 if there is one to check.
    fn open(&self, number: usize) -> Result<(Window, Option<u32>)>;

    /// The whole of a record that is part of the index.
    fn read(&self, name: &str) -> Result<Option<Vec<u8>>>;

    /// The size of them all.
    fn total_len(&self) -> u64;
}

impl Records for Archive {
    fn names(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.names()
    }

    fn number(&self, name: &str) -> Option<usize> {
        self.number(name)
    }

    fn name(&self, number: usize) -> Option<&str> {
        self.name(number)
    }

    fn open(&self, number: usize) -> Result<(Window, Option<u32>)> {
        self.member_at(number)
    }

    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.read(name)
    }

    fn total_len(&self) -> u64 {
        self.unpacked_len
    }
}
