//! Checksums of storages, put together from blocks that were read in any order.

use alloc::{collections::BTreeMap, string::String, sync::Arc, vec::Vec};

use crc32fast::Hasher;

use super::losses::CastLosses;
use crate::{
    base::{Error, ErrorKind, Result, memory, parallel},
    tensor::{Content, Storage, Tensor},
};

const GAP_READ: u64 = 256 << 10;
/// How many storages can be read in turns, as a formula's inputs are, and still keep to one segment each.
const INTERLEAVED: usize = 16;

/// What to do about a storage with a checksum, of which only a part was read.
#[derive(Clone, Copy, PartialEq)]
pub enum Coverage {
    /// Leave it unchecked, and read nothing more.
    ViewedBytes,
    /// Read the rest, to check it.
    WholeStorages,
}

/// What a read has found so far.
#[derive(Default)]
pub(super) struct Tally {
    /// Parts of storages that have yet to add up to a whole.
    segments: Vec<Segment>,
    pub(super) losses: CastLosses,
}

struct Segment {
    storage: Arc<Storage>,
    /// A tensor to blame.
    tensor: Arc<str>,
    start: u64,
    end: u64,
    crc: Hasher,
}

/// A range of a storage that was read, in numbers that another process can use: the name of its tensor, the storage's
/// own CRC and length, the range's start and end, and the range's CRC.
pub(super) type ReadRange = (String, u32, u64, u64, u64, u32);

impl Tally {
    /// Runs two halves of a read, perhaps at the same time.
    pub(super) fn of_both(
        front: impl FnOnce() -> Result<Self> + Send,
        back: impl FnOnce() -> Result<Self> + Send,
    ) -> Result<Self> {
        let (front, back) = parallel::join(front, back);
        let mut tally = front?;
        tally.merge(back?)?;
        Ok(tally)
    }

    /// What has been read of the storages that are not yet whole.
    pub(super) fn ranges(&self) -> Vec<ReadRange> {
        let range = |segment: &Segment| {
            let (expected, len) = segment.storage_key()?;
            Some(((*segment.tensor).into(), expected, len, segment.start, segment.end, segment.crc.clone().finalize()))
        };
        self.segments.iter().filter_map(range).collect()
    }

    /// Counts as read the ranges that lie in those storages.
    pub(super) fn adopt(&mut self, ranges: &[ReadRange]) {
        let mut storages = BTreeMap::new();
        for segment in &self.segments {
            storages.insert((segment.tensor.clone(), segment.storage_key()), segment.storage.clone());
        }
        for &(ref name, expected, len, start, end, crc) in ranges {
            let key: (Arc<str>, _) = (name.as_str().into(), Some((expected, len)));
            if let Some(storage) = storages.get(&key).filter(|_| start <= end && end <= len) {
                let crc = Hasher::new_with_initial_len(crc, end - start);
                self.segments.push(Segment { storage: storage.clone(), tensor: key.0, start, end, crc });
            }
        }
    }

    /// Notes that `bytes` were read from `offset`. Empty bytes only mark the storage as used.
    pub(super) fn record(
        &mut self,
        storage: &Arc<Storage>,
        tensor: &Arc<str>,
        offset: u64,
        bytes: &[u8],
    ) -> Result<()> {
        if !matches!(storage.content, Content::Stored { crc: Some(_), .. }) {
            return Ok(());
        }
        let mut crc = Hasher::new();
        crc.update(bytes);
        let end = offset + bytes.len() as u64;
        self.push(Segment { storage: storage.clone(), tensor: tensor.clone(), start: offset, end, crc })
    }

    /// Gives up on checking the storages that `tensor` has read only in part.
    pub(super) fn forget(&mut self, tensor: &str) {
        while self.segments.pop_if(|segment| *segment.tensor == *tensor).is_some() {}
    }

    /// Adds what was read next.
    pub(super) fn merge(&mut self, next: Self) -> Result<()> {
        self.losses.merge(next.losses);
        next.segments.into_iter().try_for_each(|segment| self.push(segment))
    }

    fn push(&mut self, mut segment: Segment) -> Result<()> {
        let recent = self.segments.len().saturating_sub(INTERLEAVED);
        let runs_on =
            |earlier: &Segment| Arc::ptr_eq(&earlier.storage, &segment.storage) && earlier.end == segment.start;
        if let Some(position) = self.segments[recent..].iter().rposition(runs_on) {
            let mut earlier = self.segments.remove(recent + position);
            earlier.append(&segment);
            segment = earlier;
        }
        if segment.start == 0 && segment.end == segment.storage.len() {
            return segment.verify();
        }
        self.segments.push(segment);
        Ok(())
    }

    /// Checks at once the storages that `tensor` was read from, unless they are far larger than it, and so shared.
    pub(super) fn settle_own_storages(&mut self, tensor: &Tensor, coverage: Coverage) -> Result<()> {
        let most_bytes = (tensor.element_count() as u64).saturating_mul(size_of::<f64>() as u64);
        let is_own = |segment: &mut Segment| segment.tensor == tensor.name && segment.storage.len() <= most_bytes;
        let own = Self { segments: self.segments.extract_if(.., is_own).collect(), ..Self::default() };
        own.settle(coverage).map(drop)
    }

    /// Checks the storages that were read in scattered parts, and returns what the casts were allowed to lose.
    pub(super) fn settle(mut self, coverage: Coverage) -> Result<CastLosses> {
        self.segments.sort_by_key(|segment| (Arc::as_ptr(&segment.storage), segment.start));
        for parts in self.segments.chunk_by(|a, b| Arc::ptr_eq(&a.storage, &b.storage)) {
            let (storage, tensor) = (parts[0].storage.clone(), parts[0].tensor.clone());
            let mut whole = Segment { storage, tensor, start: 0, end: 0, crc: Hasher::new() };
            for part in parts {
                if coverage == Coverage::WholeStorages {
                    whole.read_up_to(part.start)?;
                }
                if part.start == whole.end {
                    whole.append(part);
                }
            }
            if coverage == Coverage::WholeStorages {
                whole.read_up_to(whole.storage.len())?;
            }
            if whole.end == whole.storage.len() {
                whole.verify()?;
            }
        }
        self.losses.check()?;
        Ok(self.losses)
    }
}

impl Segment {
    fn storage_key(&self) -> Option<(u32, u64)> {
        let Content::Stored { crc, .. } = self.storage.content else { return None };
        Some((crc?, self.storage.len()))
    }

    fn append(&mut self, next: &Self) {
        self.crc.combine(&next.crc);
        self.end = next.end;
    }

    fn read_up_to(&mut self, end: u64) -> Result<()> {
        let Content::Stored { window, .. } = &self.storage.content else { return Ok(()) };
        window.will_read(self.end, end.saturating_sub(self.end));
        let mut block = memory::zeroed(end.saturating_sub(self.end).min(GAP_READ) as usize)?;
        while self.end < end {
            let block = &mut block[..(end - self.end).min(GAP_READ) as usize];
            window.read_at(self.end, block).map_err(|error| error.at_tensor(&self.tensor))?;
            self.crc.update(block);
            self.end += block.len() as u64;
        }
        Ok(())
    }

    fn verify(self) -> Result<()> {
        match (&self.storage.content, self.crc.finalize()) {
            (&Content::Stored { ref window, crc: Some(expected) }, actual) if actual != expected => {
                let mismatch = ErrorKind::Checksum { expected, actual };
                let kind = if self.storage.has_copied_crc { ErrorKind::StaleChecksum } else { mismatch };
                Err(Error::from(kind).in_file(window.name()).at_tensor(&self.tensor))
            }
            _ => Ok(()),
        }
    }
}
