//! A filtered chunk as a source. It can only be unpacked whole, so it is read through a cache.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use tensorkeep_core::{
    base::Result,
    io::{Source, Window},
};

use super::{
    chunk_cache::{Cache, Entry},
    filters::Filters,
};

/// What the chunks of a dataset have in common.
pub(super) struct Unpacker {
    pub(super) filters: Filters,
    /// The size of a chunk once unpacked.
    pub(super) len: usize,
    pub(super) checksums: bool,
    pub(super) cache: Arc<Cache>,
}

pub(super) struct Chunk {
    stored: Window,
    skipped_filters: u32,
    unpacker: Arc<Unpacker>,
    cached: Arc<Entry>,
}

impl Chunk {
    /// `used` of its bytes lie inside the dataset.
    pub(super) fn new(stored: Window, skipped_filters: u32, used: usize, unpacker: &Arc<Unpacker>) -> Self {
        unpacker.cache.total_len.fetch_add(unpacker.len as u64, Relaxed);
        Self { stored, skipped_filters, unpacker: unpacker.clone(), cached: Entry::new(used).into() }
    }
}

impl Source for Chunk {
    fn size(&self) -> u64 {
        self.unpacker.len as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let Unpacker { filters, len, checksums, cache } = &*self.unpacker;
        let unpack = || filters.undo(self.stored.to_vec()?, self.skipped_filters, *len, *checksums);
        cache.read(&self.cached, unpack, offset, buffer)
    }

    fn name(&self) -> Option<&str> {
        self.stored.name()
    }

    fn will_read(&self, _: u64, _: u64) -> bool {
        self.stored.will_read(0, self.stored.len())
    }
}
