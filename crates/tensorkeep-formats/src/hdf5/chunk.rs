//! A filtered chunk as a source. It can only be unpacked whole, so the latest ones are kept.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use tensorkeep_core::{
    base::{Result, allocation},
    io::{Source, Window},
};

use super::filters::Filters;

/// Rows that are read in order cross a whole band of chunks, again and again. This holds the usual band.
const CACHE_BYTES: u64 = 32 << 20;

/// The unpacked chunks of one file.
#[derive(Default)]
pub(super) struct Cache {
    kept: Mutex<Kept>,
    /// What all the file's filtered chunks unpack to.
    pub(super) total_len: AtomicU64,
}

#[derive(Default)]
struct Kept {
    /// The oldest first.
    chunks: VecDeque<Arc<Vec<u8>>>,
    bytes: u64,
}

impl Cache {
    /// However large chunks are, each thread's stays, since it is read a little at a time.
    fn keep(&self, chunk: &Arc<Vec<u8>>) {
        let cost = |chunk: &Vec<u8>| allocation(chunk.capacity() as u64) + allocation(size_of::<Vec<u8>>() as u64);
        let mut kept = locked(&self.kept);
        kept.bytes += cost(chunk);
        while kept.bytes > CACHE_BYTES
            && kept.chunks.len() >= rayon::current_num_threads()
            && let Some(oldest) = kept.chunks.pop_front()
        {
            kept.bytes -= cost(&oldest);
        }
        kept.chunks.push_back(chunk.clone());
    }
}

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
    /// Alive while the cache keeps it.
    unpacked: Mutex<Weak<Vec<u8>>>,
}

impl Chunk {
    pub(super) fn new(stored: Window, skipped_filters: u32, unpacker: &Arc<Unpacker>) -> Self {
        unpacker.cache.total_len.fetch_add(unpacker.len as u64, Relaxed);
        Self { stored, skipped_filters, unpacker: unpacker.clone(), unpacked: Mutex::default() }
    }

    fn unpacked(&self) -> Result<Arc<Vec<u8>>> {
        // Held meanwhile, so that threads that want the same chunk unpack it once.
        let mut unpacked = locked(&self.unpacked);
        if let Some(bytes) = unpacked.upgrade() {
            return Ok(bytes);
        }
        let Unpacker { filters, len, checksums, cache } = &*self.unpacker;
        let bytes = Arc::new(filters.undo(self.stored.to_vec()?, self.skipped_filters, *len, *checksums)?);
        cache.keep(&bytes);
        *unpacked = Arc::downgrade(&bytes);
        Ok(bytes)
    }
}

impl Source for Chunk {
    fn size(&self) -> u64 {
        self.unpacker.len as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        buffer.copy_from_slice(&self.unpacked()?[offset as usize..][..buffer.len()]);
        Ok(())
    }

    fn name(&self) -> Option<&str> {
        self.stored.name()
    }

    fn will_read(&self, _: u64, _: u64) -> bool {
        self.stored.will_read(0, self.stored.len())
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
