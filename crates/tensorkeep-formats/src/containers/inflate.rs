//! A deflate stream as a source.
//!
//! Such a stream can only be unpacked from its start. Reads in order carry on with a paused decoder, and never hold
//! the content whole. Reads out of order start again, which would take quadratic time. So once a stream has wasted
//! about two passes that way, it is unpacked once more, to a temporary file that serves all later reads.

use std::{
    collections::VecDeque,
    io::{self, Read},
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use flate2::bufread::DeflateDecoder;
use tensorkeep_core::{
    base::{Error, Result, malformed},
    io::{Cursor, Source, Spill, Spilled, Window},
};

/// Enough for each thread, or each of several views of one storage, to carry on where it stopped.
const PAUSED_DECODERS: usize = 32;
/// Unpacking this many bytes again costs less than keeping a decoder for them.
const CHEAP_RESTART: u64 = 1024;
/// Wasted bytes that never justify a temporary file.
const FREE_WASTE: u64 = 1 << 20;

type Decoder = DeflateDecoder<Cursor>;

/// What the streams of one archive share, so that no number of them runs out of memory or file handles.
#[derive(Default)]
pub(crate) struct Inflaters {
    streams: AtomicU64,
    /// The most recent first.
    paused: Mutex<VecDeque<Paused>>,
    spill: Mutex<Spill>,
}

struct Paused {
    stream: u64,
    decoder: Decoder,
}

/// The unpacked bytes of a deflate stream.
pub(crate) struct Inflated {
    packed: Window,
    len: u64,
    shared: Arc<Inflaters>,
    /// Its number among the archive's streams.
    number: u64,
    /// Bytes that were decoded only to reach others.
    wasted: AtomicU64,
    spilled: OnceLock<Unpacked>,
}

/// A stream's content, in a temporary file.
struct Unpacked {
    bytes: Spilled,
    len: u64,
    /// What ended it early, if it is damaged.
    damage: Option<Error>,
}

impl Inflated {
    pub(crate) fn new(packed: Window, len: u64, shared: &Arc<Inflaters>) -> Self {
        let number = shared.streams.fetch_add(1, Relaxed);
        Self { packed, len, shared: shared.clone(), number, wasted: AtomicU64::new(0), spilled: OnceLock::new() }
    }

    fn restart(&self) -> Decoder {
        Decoder::new(Cursor::new(self.packed.clone()))
    }

    /// The paused decoder that is nearest before `offset`.
    fn resume(&self, offset: u64) -> Option<Decoder> {
        let mut paused = lock(&self.shared.paused);
        let is_usable = |&i: &usize| paused[i].stream == self.number && paused[i].decoder.total_out() <= offset;
        let nearest = (0..paused.len()).filter(is_usable).max_by_key(|&i| paused[i].decoder.total_out())?;
        paused.remove(nearest).map(|paused| paused.decoder)
    }

    fn read_packed(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let work = |decoder: &Decoder| decoder.total_out().max(decoder.total_in());
        let mut decoder = self.resume(offset).unwrap_or_else(|| self.restart());
        let (work_before, gap) = (work(&decoder), offset - decoder.total_out());
        let read = io::copy(&mut decoder.by_ref().take(gap), &mut io::sink()).and_then(|_| decoder.read_exact(buffer));
        self.wasted.fetch_add((work(&decoder) - work_before).saturating_sub(buffer.len() as u64), Relaxed);
        read.map_err(translate)?;

        if (CHEAP_RESTART..self.len).contains(&decoder.total_out()) {
            let mut paused = lock(&self.shared.paused);
            paused.truncate(PAUSED_DECODERS - 1);
            paused.push_front(Paused { stream: self.number, decoder });
        }
        Ok(())
    }

    fn read_spilled(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let mut spill = lock(&self.shared.spill);
        let spilled = match self.spilled.get() {
            Some(spilled) => spilled,
            None => self.unpack_to(&mut spill).map(|spilled| self.spilled.get_or_init(|| spilled))?,
        };
        drop(spill);
        if offset + buffer.len() as u64 > spilled.len {
            return Err(spilled.damage.clone().unwrap_or_else(|| translate(io::ErrorKind::UnexpectedEof.into())));
        }
        Ok(spilled.bytes.read_at(offset, buffer)?)
    }

    /// Unpacks the stream as far as it is intact.
    fn unpack_to(&self, spill: &mut Spill) -> Result<Unpacked> {
        let mut spilled = Unpacked { bytes: spill.put(&[])?, len: 0, damage: None };
        let (mut content, mut block) = (self.restart().take(self.len), vec![0; 64 << 10]);
        loop {
            match content.read(&mut block).map_err(translate) {
                Ok(0) => return Ok(spilled),
                Ok(len) => {
                    spill.extend(&spilled.bytes, &block[..len])?;
                    spilled.len += len as u64;
                }
                Err(error) if error.is_damage() => return Ok(Unpacked { damage: Some(error), ..spilled }),
                Err(error) => return Err(error),
            }
        }
    }
}

impl Source for Inflated {
    fn size(&self) -> u64 {
        self.len
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let one_pass = self.len.max(self.packed.len());
        if self.wasted.load(Relaxed).saturating_sub(FREE_WASTE) / 2 > one_pass {
            self.read_spilled(offset, buffer)
        } else {
            self.read_packed(offset, buffer)
        }
    }

    fn name(&self) -> Option<&str> {
        self.packed.name()
    }

    /// The packed stream has no offsets of its own, so all of it is wanted.
    fn will_read(&self, _: u64, _: u64) -> bool {
        if self.spilled.get().is_none() {
            self.packed.will_read(0, self.packed.len());
        }
        false
    }

    fn is_sequential(&self) -> bool {
        true
    }
}

/// An error of the packed bytes' own source is passed on, and any other is the stream's fault.
fn translate(error: io::Error) -> Error {
    error.downcast::<Error>().unwrap_or_else(|cause| malformed!("bad compressed data: {cause}"))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
