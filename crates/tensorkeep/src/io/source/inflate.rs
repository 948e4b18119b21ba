//! A deflate stream as a source.

use std::{
    io::{self, Read},
    sync::{Mutex, MutexGuard, PoisonError},
};

use flate2::bufread::DeflateDecoder;

use super::{contract::Source, cursor::Cursor, window::Window};
use crate::base::{Error, Result, malformed};

/// Enough for each of several views of one storage to carry on where it stopped.
const PAUSED_DECODERS: usize = 8;

/// The unpacked bytes of a deflate stream, never held whole. A read that goes backwards starts the stream again.
pub(crate) struct Inflated {
    packed: Window,
    len: u64,
    paused: Mutex<Vec<DeflateDecoder<Cursor>>>,
}

impl Inflated {
    pub(crate) fn new(packed: Window, len: u64) -> Self {
        Self { packed, len, paused: Mutex::default() }
    }

    fn paused(&self) -> MutexGuard<'_, Vec<DeflateDecoder<Cursor>>> {
        self.paused.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn decoder_before(&self, offset: u64) -> DeflateDecoder<Cursor> {
        let mut paused = self.paused();
        let usable = (0..paused.len()).filter(|&i| paused[i].total_out() <= offset);
        match usable.max_by_key(|&i| paused[i].total_out()) {
            Some(nearest) => paused.remove(nearest),
            None => DeflateDecoder::new(Cursor::new(self.packed.clone())),
        }
    }
}

impl Source for Inflated {
    fn size(&self) -> u64 {
        self.len
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let mut decoder = self.decoder_before(offset);
        let gap = offset - decoder.total_out();
        io::copy(&mut decoder.by_ref().take(gap), &mut io::sink()).and_then(|_| decoder.read_exact(buffer)).map_err(
            |error| error.downcast::<Error>().unwrap_or_else(|cause| malformed!("bad compressed data: {cause}")),
        )?;
        if decoder.total_out() < self.len {
            let mut paused = self.paused();
            paused.truncate(PAUSED_DECODERS - 1);
            paused.insert(0, decoder);
        }
        Ok(())
    }

    fn name(&self) -> Option<&str> {
        self.packed.name()
    }

    /// The packed stream has no offsets of its own, so all of it is wanted.
    fn will_read(&self, _: u64, _: u64) -> bool {
        self.packed.will_read(0, self.packed.len());
        false
    }

    fn is_sequential(&self) -> bool {
        true
    }
}
