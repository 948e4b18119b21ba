//! Where unpacked chunks wait for their next read: in memory, or in a temporary file if they are too many.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use tensorkeep_core::base::{Result, allocation};

/// Rows that are read in order cross a whole band of chunks, again and again. This holds the usual band.
const MEMORY_BYTES: u64 = 32 << 20;
/// A temporary file goes once all of its chunks have been read, so a new one is begun after this many bytes.
const SPILL_FILE_BYTES: u64 = 256 << 20;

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
    spill_file: Weak<Mutex<File>>,
}

/// One chunk's state.
#[derive(Default)]
pub(super) struct Entry(Mutex<State>);

#[derive(Default)]
struct State {
    place: Option<Place>,
    /// What is left of the reader's pass over it.
    unread: usize,
}

#[derive(Clone)]
enum Place {
    Memory(Arc<Vec<u8>>),
    Spilled { file: Arc<Mutex<File>>, start: u64 },
}

impl Cache {
    /// Fills `buffer` from `offset` in a chunk of `len` bytes, which `unpack` gives if it isn't kept.
    pub(super) fn read(
        &self,
        entry: &Arc<Entry>,
        len: usize,
        unpack: impl FnOnce() -> Result<Vec<u8>>,
        offset: u64,
        buffer: &mut [u8],
    ) -> Result<()> {
        // Held while unpacking, so that threads that want the same chunk unpack it once.
        let mut state = locked(&entry.0);
        let is_new = state.place.is_none();
        if is_new && state.unread > 0 {
            self.spills.store(true, Relaxed);
        }
        let place = match &state.place {
            Some(place) => place.clone(),
            None => Place::Memory(unpack()?.into()),
        };
        let unread = if state.unread == 0 { len } else { state.unread };
        state.unread = unread.saturating_sub(buffer.len());
        let is_done_with = state.unread == 0 && matches!(place, Place::Spilled { .. });
        state.place = (!is_done_with).then(|| place.clone());
        drop(state);

        if is_new {
            self.keep(entry, len);
        }
        match place {
            Place::Memory(bytes) => buffer.copy_from_slice(&bytes[offset as usize..][..buffer.len()]),
            Place::Spilled { file, start } => {
                let mut file = locked(&file);
                file.seek(SeekFrom::Start(start + offset))?;
                file.read_exact(buffer)?;
            }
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
            let mut state = locked(&oldest.0);
            if let Some(Place::Memory(bytes)) = state.place.take()
                && state.unread > 0
                && self.spills.load(Relaxed)
            {
                // A chunk that can't be spilled is only unpacked again.
                state.place = kept.spill(&bytes).ok();
            }
        }
        kept.chunks.push_back((entry.clone(), cost));
    }
}

impl Kept {
    fn spill(&mut self, bytes: &[u8]) -> io::Result<Place> {
        let file = match self.spill_file.upgrade() {
            Some(file) => file,
            None => Arc::new(Mutex::new(tempfile::tempfile()?)),
        };
        let mut writer = locked(&file);
        let start = writer.seek(SeekFrom::End(0))?;
        writer.write_all(bytes)?;
        drop(writer);
        self.spill_file = if start < SPILL_FILE_BYTES { Arc::downgrade(&file) } else { Weak::new() };
        Ok(Place::Spilled { file, start })
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
