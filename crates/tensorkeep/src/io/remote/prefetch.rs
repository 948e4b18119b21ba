//! Turning many small blocking reads into few concurrent requests.
//!
//! The reader announces the ranges that it will read, in order. Near ones merge into segments. A read of one segment
//! starts the requests for those after it. All sources share one plan, so that its memory has one bound, and so that
//! reading ahead runs on from one shard into the next.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use bytes::Bytes;

use super::runtime::Task;
use crate::{base::Result, io::Source};

const SEGMENT_BYTES: u64 = 4 << 20;
/// Ranges this close are cheaper to fetch as one.
const NEAR: u64 = 16 << 10;
/// The least to fetch for a read that was not announced, which is one of an index.
const LEAST_UNPLANNED: u64 = 64 << 10;
const AHEAD_SEGMENTS: usize = 32;
const AHEAD_BYTES: u64 = 32 << 20;
/// All that is held or on its way.
const BUDGET: u64 = 96 << 20;

pub(super) trait Fetch: Send + Sync + 'static {
    fn fetch(&self, range: Range<u64>) -> Task<Bytes>;
}

struct Segment {
    source: u64,
    fetcher: Arc<dyn Fetch>,
    range: Range<u64>,
    data: Option<Task<Bytes>>,
    /// Whether it was ever fetched. One that has been dropped since is fetched again only if it is read again.
    fetched: bool,
}

struct Plan {
    /// By number, in the order of announcement.
    segments: BTreeMap<u64, Segment>,
    /// The number of the segment that starts at each offset of each source.
    numbers: BTreeMap<(u64, u64), u64>,
    /// The segments that have data and have been read from, the longest ago first.
    used: VecDeque<u64>,
    held: u64,
    counter: u64,
}

fn plan() -> MutexGuard<'static, Plan> {
    static PLAN: Mutex<Plan> = Mutex::new(Plan {
        segments: BTreeMap::new(),
        numbers: BTreeMap::new(),
        used: VecDeque::new(),
        held: 0,
        counter: 0,
    });
    PLAN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Segment {
    fn len(&self) -> u64 {
        self.range.end - self.range.start
    }
}

impl Plan {
    /// The segment that holds `offset`, or else where the next one starts. A source's segments never overlap.
    fn find(&self, source: u64, offset: u64) -> Result<u64, u64> {
        let before = self.numbers.range((source, 0)..=(source, offset)).next_back().map(|(_, &number)| number);
        let next =
            || self.numbers.range((source, offset)..(source + 1, 0)).next().map_or(u64::MAX, |(&(_, start), _)| start);
        before.filter(|number| offset < self.segments[number].range.end).ok_or_else(next)
    }

    fn push(&mut self, segment: Segment) -> u64 {
        self.counter += 1;
        self.numbers.insert((segment.source, segment.range.start), self.counter);
        self.segments.insert(self.counter, segment);
        self.counter
    }

    fn remove(&mut self, number: u64) {
        self.release(number);
        self.segments.remove(&number).map(|segment| self.numbers.remove(&(segment.source, segment.range.start)));
    }

    fn release(&mut self, number: u64) {
        if let Some(segment) = self.segments.get_mut(&number).filter(|segment| segment.data.is_some()) {
            (segment.data, self.held) = (None, self.held - segment.len());
            self.used.retain(|&other| other != number);
        }
    }

    fn announce(&mut self, source: &Prefetched, Range { mut start, end }: Range<u64>) {
        while start < end {
            match self.find(source.id, start) {
                // What an earlier pass left is planned afresh, so that this one fetches only what it needs.
                Ok(number) if self.segments[&number].data.is_none() && self.segments[&number].fetched => {
                    self.remove(number)
                }
                Ok(number) => start = self.segments[&number].range.end,
                Err(next) => start = self.extend(source, start..end.min(next)),
            }
        }
    }

    /// Plans the start of a range that no segment has, and returns how far it got.
    fn extend(&mut self, source: &Prefetched, Range { mut start, end }: Range<u64>) -> u64 {
        let previous = self.numbers.range((source.id, 0)..(source.id, start)).next_back().map(|(_, &number)| number);
        if let Some(last) =
            self.segments.last_entry().filter(|last| Some(*last.key()) == previous).map(|last| last.into_mut())
            && !last.fetched
            && start - last.range.end <= NEAR
        {
            if last.len() < SEGMENT_BYTES {
                last.range.end = end.min(last.range.start + SEGMENT_BYTES);
                return last.range.end.max(start);
            }
            start = last.range.end;
        }
        let end = end.min(start + SEGMENT_BYTES);
        self.push(source.segment(start..end));
        end
    }

    /// Drops what was read longest ago, but for the `spared` last.
    fn make_room(&mut self, len: u64, spared: usize) {
        while self.held + len > BUDGET && self.used.len() > spared {
            self.release(self.used[0]);
        }
    }

    /// Starts a segment's request. Reading ahead gives up instead of going over the budget, and spares the last few
    /// segments, which other threads may be half way through.
    fn start(&mut self, number: u64, is_needed: bool) -> Option<Task<Bytes>> {
        let segment = self.segments.get(&number)?;
        if segment.data.is_some() {
            return segment.data.clone();
        }
        let len = segment.len();
        self.make_room(len, if is_needed { 0 } else { 6 });
        let segment = self.segments.get_mut(&number).filter(|_| is_needed || self.held + len <= BUDGET)?;
        (segment.data, segment.fetched, self.held) =
            (Some(segment.fetcher.fetch(segment.range.clone())), true, self.held + len);
        segment.data.clone()
    }

    /// The segment for a read from `offset`, under way.
    fn demand(&mut self, source: &Prefetched, offset: u64, len: u64) -> (u64, u64, Task<Bytes>) {
        let unplanned = offset + len.clamp(LEAST_UNPLANNED, SEGMENT_BYTES);
        let number = self
            .find(source.id, offset)
            .unwrap_or_else(|next| self.push(source.segment(offset..unplanned.min(next).min(source.size))));
        let task = self.start(number, true).expect("a needed segment always starts");
        if self.used.back() != Some(&number) {
            self.used.retain(|&other| other != number);
            self.used.push_back(number);
            let mut bytes = 0;
            let ahead = self.segments.range(number + 1..).take(AHEAD_SEGMENTS).take_while(|(_, segment)| {
                bytes += segment.len();
                bytes <= AHEAD_BYTES
            });
            let idle: Vec<u64> = ahead.filter(|(_, segment)| !segment.fetched).map(|(&number, _)| number).collect();
            let _until_the_budget_is_spent =
                idle.into_iter().try_for_each(|number| self.start(number, false).map(drop));
        }
        (number, self.segments[&number].range.start, task)
    }
}

/// A source whose reads go through the plan.
pub(super) struct Prefetched {
    id: u64,
    name: String,
    size: u64,
    fetcher: Arc<dyn Fetch>,
}

impl Prefetched {
    /// `head` is the start of the object, which is already here.
    pub(super) fn new(name: String, size: u64, head: Bytes, fetcher: impl Fetch) -> Self {
        let mut plan = plan();
        plan.counter += 1;
        let source = Self { id: plan.counter, name, size, fetcher: Arc::new(fetcher) };
        plan.make_room(head.len() as u64, 0);
        plan.held += head.len() as u64;
        let number = plan.push(Segment {
            fetched: true,
            data: Some(Task::ready(head.clone())),
            ..source.segment(0..head.len() as u64)
        });
        plan.used.push_back(number);
        source
    }

    fn segment(&self, range: Range<u64>) -> Segment {
        Segment { source: self.id, fetcher: self.fetcher.clone(), range, data: None, fetched: false }
    }
}

impl Source for Prefetched {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, mut offset: u64, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            let (number, start, task) = plan().demand(self, offset, buffer.len() as u64);
            // A failure is not kept, so that the next read tries again.
            let bytes = &task.wait().inspect_err(|_| plan().release(number))?[(offset - start) as usize..];
            let (filled, rest) = buffer.split_at_mut(bytes.len().min(buffer.len()));
            filled.copy_from_slice(&bytes[..filled.len()]);
            (offset, buffer) = (offset + filled.len() as u64, rest);
        }
        Ok(())
    }

    fn name(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn will_read(&self, offset: u64, len: u64) -> bool {
        plan().announce(self, offset..offset + len);
        true
    }
}

impl Drop for Prefetched {
    fn drop(&mut self) {
        let mut plan = plan();
        let numbers: Vec<u64> = plan.numbers.range((self.id, 0)..(self.id + 1, 0)).map(|(_, &number)| number).collect();
        numbers.into_iter().for_each(|number| plan.remove(number));
    }
}
