//! Mapping ranges of files as private pages.
#![allow(unsafe_code)]

use std::{fs::File, ops::Range, slice, sync::Arc};

use memmap2::{MmapOptions, MmapRaw};

use super::Window;
use crate::base::Result;

/// A smaller range is read as fast as it is mapped.
const SMALLEST_MAPPED: u64 = 64 << 10;
/// A process may have only so many maps, so neighbours share one. All of it stays until the last of them is dropped.
const LARGEST_SHARED_MAP: u64 = 1 << 30;

/// Proof that a caller has accepted the risk of mapping a source.
#[derive(Clone, Copy, Debug)]
pub struct MapPermit(());

impl MapPermit {
    /// # Safety
    ///
    /// Nothing may write to or shorten the files that this is given for, while a [`MappedPages`] of them is alive.
    pub unsafe fn new() -> Self {
        Self(())
    }
}

/// A tensor's bytes in a mapped file. Writing to a page copies it, and changes neither the file nor another read.
#[derive(Debug)]
pub struct MappedPages {
    map: Arc<MmapRaw>,
    /// No other holder of `map` has any of this range.
    range: Range<usize>,
}

impl AsRef<[u8]> for MappedPages {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the range is inside the map and ours alone, and the permit says that the file stays as it is.
        unsafe { slice::from_raw_parts(self.map.as_ptr().add(self.range.start), self.range.len()) }
    }
}

impl AsMut<[u8]> for MappedPages {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for reading. The map is writable.
        unsafe { slice::from_raw_parts_mut(self.map.as_mut_ptr().add(self.range.start), self.range.len()) }
    }
}

impl Window {
    /// Its file and its offset there, if it has a permit, lies on a disk and is large enough to be worth mapping.
    pub(crate) fn mappable(&self) -> Result<Option<(Arc<File>, u64)>> {
        if self.len() < SMALLEST_MAPPED || self.map_permit().is_none() {
            return Ok(None);
        }
        self.on_disk(0)
    }
}

/// A range to map.
pub(crate) struct Wanted {
    /// Where its pages go in the result.
    pub(crate) place: usize,
    pub(crate) window: Window,
    pub(crate) alignment: u64,
}

/// Puts each range's pages at its place in `pages`. One that is misaligned or that the system won't map is left out.
pub(crate) fn map_all(mut wanted: Vec<Wanted>, pages: &mut [Option<MappedPages>]) -> Result<()> {
    wanted.sort_by(|a, b| (a.window.name(), a.window.start()).cmp(&(b.window.name(), b.window.start())));
    let mut current: Option<Run> = None;
    for Wanted { place, window, alignment } in wanted {
        let Some((file, start)) = window.mappable()? else { continue };
        if !start.is_multiple_of(alignment) {
            continue;
        }
        let range = start..start + window.len();
        if let Some(run) = current.take_if(|run| !run.can_take(&file, &range)) {
            run.map_into(pages);
        }
        let run = current.get_or_insert_with(|| Run { file, span: range.clone(), ranges: Vec::new() });
        run.span.end = range.end;
        run.ranges.push((place, range));
    }
    if let Some(run) = current {
        run.map_into(pages);
    }
    Ok(())
}

/// Ranges of one file that ascend and don't overlap, and so can share a map.
struct Run {
    file: Arc<File>,
    span: Range<u64>,
    ranges: Vec<(usize, Range<u64>)>,
}

impl Run {
    fn can_take(&self, file: &Arc<File>, range: &Range<u64>) -> bool {
        Arc::ptr_eq(&self.file, file)
            && self.span.end <= range.start
            && range.end - self.span.start <= LARGEST_SHARED_MAP
    }

    fn map_into(self, pages: &mut [Option<MappedPages>]) {
        let Ok(len) = usize::try_from(self.span.end - self.span.start) else { return };
        // SAFETY: the permit says that the file stays as it is.
        let mapped =
            unsafe { MmapOptions::new().offset(self.span.start).len(len).no_reserve_swap().map_copy(&*self.file) };
        let Ok(map) = mapped.map(MmapRaw::from).map(Arc::new) else { return };
        for (place, range) in self.ranges {
            let range = (range.start - self.span.start) as usize..(range.end - self.span.start) as usize;
            pages[place] = Some(MappedPages { map: map.clone(), range });
        }
    }
}
