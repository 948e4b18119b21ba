//! Where unpacked chunks wait for their next read: in memory, or in a temporary file if they are too many.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use tensorkeep_core::{
    base::{Result, allocation},
    io::{Spill, Spilled},
};

/// Rows that are read in order cross a whole band of chunks, again and again. This holds the usual band.
const MEMORY_BYTES: u64 = 32 << 20;

/// The unpacked chunks of one file.
#[derive(Default)]
pub(super) struct Cache {
    kept: Mutex<Kept>,
    /// Set once a half-read chunk has had to be unpacked again, which shows a band that memory can't hold.
    spills: AtomicBool,
    /// What all the file's filtered chunks unpack to.
    pub(super) total_len: AtomicU64,
}

#[derive(Default)]
struct Kept {
    /// Those in memory with their cost, the oldest first.
    chunks: VecDeque<(Arc<Entry>, u64)>,
    bytes: u64,
    spill: Spill,
}

/// One chunk's state.
pub(super) struct Entry {
    /// How many of its bytes lie inside the dataset, which is not all of them at an edge.
    used: usize,
    state: Mutex<State>,
}

impl Entry {
    pub(super) fn new(used: usize) -> Self {
        Self { used, state: Mutex::default() }
    }
}

#[derive(Default)]
struct State {
    place: Option<Place>,
    /// What is left of the reader's pass over it.
    unread: usize,
}

#[derive(Clone)]
enum Place {
    Memory(Arc<Vec<u8>>),
    Spilled(Spilled),
}

impl Cache {
    /// Fills `buffer` from `offset` in a chunk, which `unpack` gives if it isn't kept.
    pub(super) fn read(
        &self,
        entry: &Arc<Entry>,
        unpack: impl FnOnce() -> Result<Vec<u8>>,
        offset: u64,
        buffer: &mut [u8],
    ) -> Result<()> {
        // Held while unpacking, so that threads that want the same chunk unpack it once.
        let mut state = locked(&entry.state);
        let is_new = state.place.is_none();
        if is_new && state.unread > 0 {
            self.spills.store(true, Relaxed);
        }
        let place = match &state.place {
            Some(place) => place.clone(),
            None => Place::Memory(unpack()?.into()),
        };
        let unread = if state.unread == 0 { entry.used } else { state.unread };
        state.unread = unread.saturating_sub(buffer.len());
        let is_done_with = state.unread == 0 && matches!(place, Place::Spilled(_));
        state.place = (!is_done_with).then(|| place.clone());
        drop(state);

        if let (true, Place::Memory(bytes)) = (is_new, &place) {
            self.keep(entry, bytes.capacity());
        }
        match place {
            Place::Memory(bytes) => buffer.copy_from_slice(&bytes[offset as usize..][..buffer.len()]),
            Place::Spilled(spilled) => spilled.read_at(offset, buffer)?,
        }
        Ok(())
    }

    /// However large chunks are, each thread's stays, since it is read a little at a time.
    fn keep(&self, entry: &Arc<Entry>, len: usize) {
        let cost = allocation(len as u64) + allocation(size_of::<Vec<u8>>() as u64);
        let mut kept = locked(&self.kept);
        kept.bytes += cost;
        while kept.bytes > MEMORY_BYTES
            && kept.chunks.len() >= rayon::current_num_threads()
            && let Some((oldest, cost)) = kept.chunks.pop_front()
        {
            kept.bytes -= cost;
            let mut state = locked(&oldest.state);
            if let Some(Place::Memory(bytes)) = state.place.take()
                && state.unread > 0
                && self.spills.load(Relaxed)
            {
                // A chunk that can't be spilled is only unpacked again.
                state.place = kept.spill.put(&bytes).ok().map(Place::Spilled);
            }
        }
        kept.chunks.push_back((entry.clone(), cost));
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
