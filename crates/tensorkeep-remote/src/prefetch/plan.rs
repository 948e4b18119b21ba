//! The segments of all open remote files: which are wanted, which are here, and which to let go.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;

use tensorkeep_core::io::{Spill, Spilled};

use super::Fetch;
use crate::{fork::PerProcess, runtime::Task};

const SEGMENT_BYTES: u64 = 4 << 20;
/// Ranges this close are cheaper to fetch as one.
const NEAR: u64 = 16 << 10;
const AHEAD_SEGMENTS: usize = 32;
const AHEAD_BYTES: u64 = 32 << 20;
/// All that is in memory or on its way there.
const BUDGET: u64 = 96 << 20;
/// Reading ahead never displaces this many of the segments last read, which other threads may be half way through.
const SPARED_SEGMENTS: usize = 6;

/// A forked process starts with an empty one, and fetches again what its open files need.
pub(super) fn plan() -> MutexGuard<'static, Plan> {
    static PLAN: PerProcess<Mutex<Plan>> = PerProcess::new();
    PLAN.get().lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub(super) struct Plan {
    /// By number, which is the order of announcement.
    segments: BTreeMap<u64, Segment>,
    /// The number of the segment that starts at each offset of each file. A file's segments never overlap.
    numbers: BTreeMap<(u64, u64), u64>,
    /// The numbers of the segments in memory that have been read from, by the time of their last read.
    by_last_read: BTreeMap<u64, u64>,
    /// The size of the segments in memory.
    held: u64,
    /// When each [`Spilling`](super::Spilling) that still lives began.
    rereadings: BTreeSet<u64>,
    spill: Spill,
    /// The numbers of the segments that were put on disk.
    spilled: Vec<u64>,
    /// Gives segments their numbers, and events their times.
    clock: u64,
}

#[derive(Clone)]
pub(super) struct File {
    number: u64,
    fetcher: Arc<dyn Fetch>,
}

/// A range that one request fetches.
struct Segment {
    file: File,
    range: Range<u64>,
    state: State,
    last_read: Option<u64>,
}

enum State {
    Planned,
    Held(Data),
    /// It is fetched again only if it is read or announced again.
    Released,
}

#[derive(Clone)]
pub(super) enum Data {
    /// In memory, or on its way there.
    Fetched(Arc<Task<Bytes>>),
    Spilled(Spilled),
}

/// The segment that a read starts in.
pub(super) struct Demanded {
    pub(super) number: u64,
    pub(super) range: Range<u64>,
    pub(super) data: Data,
}

impl Segment {
    fn len(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// What is planned.
impl Plan {
    /// `head` is the start of the file, which is already here.
    pub(super) fn add_file(&mut self, fetcher: Arc<dyn Fetch>, head: Bytes) -> File {
        // Files outlive a fork and the plan doesn't, so they are counted apart from it.
        static FILES: AtomicU64 = AtomicU64::new(0);
        let file = File { number: FILES.fetch_add(1, Ordering::Relaxed), fetcher };
        let len = head.len() as u64;
        self.make_room(len, 0);
        let number = self.push(&file, 0..len);
        self.hold(number, Task::finished(Ok(head)));
        self.note_read(number);
        file
    }

    pub(super) fn remove_file(&mut self, file: &File) {
        let numbers = self.numbers.range((file.number, 0)..(file.number + 1, 0));
        for number in numbers.map(|(_, &number)| number).collect::<Vec<_>>() {
            self.remove(number);
        }
    }

    pub(super) fn announce(&mut self, file: &File, Range { mut start, end }: Range<u64>) {
        while start < end {
            let Some(number) = self.containing(file, start) else {
                let next = self.numbers.range((file.number, start)..(file.number + 1, 0)).next();
                let free_until = next.map_or(end, |(&(_, next_start), _)| end.min(next_start));
                start = self.extend(file, start..free_until);
                continue;
            };
            let segment = &self.segments[&number];
            match segment.state {
                // What an earlier pass left is planned afresh, so that this one fetches only what it needs.
                State::Released => self.remove(number),
                _ => start = segment.range.end,
            }
        }
    }

    /// Plans the start of a range that no segment has, and returns how far it got.
    fn extend(&mut self, file: &File, Range { mut start, end }: Range<u64>) -> u64 {
        let previous = self.starting_by(file, start);
        if let Some((&number, newest)) = self.segments.iter_mut().next_back()
            && Some(number) == previous
            && matches!(newest.state, State::Planned)
            && start - newest.range.end <= NEAR
        {
            if newest.len() < SEGMENT_BYTES {
                newest.range.end = end.min(newest.range.start + SEGMENT_BYTES);
                return newest.range.end.max(start);
            }
            start = newest.range.end;
        }
        let end = end.min(start.saturating_add(SEGMENT_BYTES));
        self.push(file, start..end);
        end
    }

    /// The file's last segment that starts at or before `offset`.
    fn starting_by(&self, file: &File, offset: u64) -> Option<u64> {
        self.numbers.range((file.number, 0)..=(file.number, offset)).next_back().map(|(_, &number)| number)
    }

    fn containing(&self, file: &File, offset: u64) -> Option<u64> {
        self.starting_by(file, offset).filter(|number| offset < self.segments[number].range.end)
    }

    fn push(&mut self, file: &File, range: Range<u64>) -> u64 {
        let number = self.tick();
        self.numbers.insert((file.number, range.start), number);
        self.segments.insert(number, Segment { file: file.clone(), range, state: State::Planned, last_read: None });
        number
    }

    fn remove(&mut self, number: u64) {
        self.release(number);
        if let Some(segment) = self.segments.remove(&number) {
            self.numbers.remove(&(segment.file.number, segment.range.start));
        }
    }

    fn segment(&mut self, number: u64) -> &mut Segment {
        self.segments.get_mut(&number).expect("the number is that of a segment")
    }

    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }
}

/// What is fetched.
impl Plan {
    /// The segment for a read from `offset`, under way. If none has it, `guess_end` says how far to plan.
    pub(super) fn demand(&mut self, file: &File, offset: u64, guess_end: impl FnOnce() -> u64) -> Demanded {
        let number = self.containing(file, offset).unwrap_or_else(|| {
            self.announce(file, offset..guess_end());
            self.containing(file, offset).expect("it was just planned")
        });
        let segment = &self.segments[&number];
        let (range, is_first_read) = (segment.range.clone(), segment.last_read.is_none());
        let data = match &segment.state {
            State::Held(data) => data.clone(),
            State::Planned | State::Released => {
                self.make_room(range.end - range.start, 0);
                self.fetch(number)
            }
        };
        self.note_read(number);
        if is_first_read {
            self.read_ahead(number);
        }
        Demanded { number, range, data }
    }

    /// Starts the requests for the segments after this one, as far as the budget allows.
    fn read_ahead(&mut self, after: u64) {
        let next: Vec<u64> = self.segments.range(after + 1..).take(AHEAD_SEGMENTS).map(|(&number, _)| number).collect();
        let mut bytes_ahead = 0;
        for number in next {
            let segment = &self.segments[&number];
            let len = segment.len();
            bytes_ahead += len;
            if bytes_ahead > AHEAD_BYTES {
                return;
            }
            if matches!(segment.state, State::Planned) {
                self.make_room(len, SPARED_SEGMENTS);
                if self.held + len > BUDGET {
                    return;
                }
                self.fetch(number);
            }
        }
    }

    fn fetch(&mut self, number: u64) -> Data {
        let Segment { file, range, .. } = &self.segments[&number];
        self.hold(number, file.fetcher.clone().fetch(range.clone()))
    }

    fn hold(&mut self, number: u64, task: Task<Bytes>) -> Data {
        let data = Data::Fetched(task.into());
        self.segment(number).state = State::Held(data.clone());
        self.held += self.segments[&number].len();
        data
    }

    fn note_read(&mut self, number: u64) {
        let now = self.tick();
        if let Some(before) = self.segment(number).last_read.replace(now) {
            self.by_last_read.remove(&before);
        }
        if matches!(self.segments[&number].state, State::Held(Data::Fetched(_))) {
            self.by_last_read.insert(now, number);
        }
    }
}

/// What is let go.
impl Plan {
    pub(super) fn release(&mut self, number: u64) {
        let Some(segment) = self.segments.get_mut(&number) else { return };
        if matches!(segment.state, State::Held(Data::Fetched(_))) {
            self.held -= segment.len();
        }
        if let Some(last_read) = segment.last_read {
            self.by_last_read.remove(&last_read);
        }
        segment.state = State::Released;
    }

    /// Takes out of memory what was read longest ago, but for the `spared` last.
    fn make_room(&mut self, len: u64, spared: usize) {
        while self.held + len > BUDGET
            && self.by_last_read.len() > spared
            && let Some((_, number)) = self.by_last_read.pop_first()
        {
            let spilled = if self.will_be_reread(number) { self.copy_to_disk(number) } else { None };
            self.release(number);
            if let Some(spilled) = spilled {
                self.segment(number).state = State::Held(Data::Spilled(spilled));
                self.spilled.push(number);
            }
        }
    }

    /// If that fails, as on a full disk, the segment can still be fetched again.
    fn copy_to_disk(&mut self, number: u64) -> Option<Spilled> {
        let State::Held(Data::Fetched(task)) = &self.segments[&number].state else { return None };
        let bytes = task.wait_at_most(Duration::ZERO)?.ok()?;
        self.spill.put(bytes).ok()
    }

    fn will_be_reread(&self, number: u64) -> bool {
        let last_read = self.segments.get(&number).and_then(|segment| segment.last_read);
        self.rereadings.first().is_some_and(|&since| last_read > Some(since))
    }

    /// Returns the time.
    pub(super) fn begin_rereading(&mut self) -> u64 {
        let now = self.tick();
        self.rereadings.insert(now);
        now
    }

    pub(super) fn end_rereading(&mut self, since: u64) {
        self.rereadings.remove(&since);
        // A file only grows, so what is spilled from now on goes to a new one.
        self.spill = Spill::default();
        for number in std::mem::take(&mut self.spilled) {
            if self.will_be_reread(number) {
                self.spilled.push(number);
            } else {
                self.release(number);
            }
        }
    }
}
