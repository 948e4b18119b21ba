//! Guessing how much to fetch for a read that was not announced, which is one of an index.
//!
//! Most indexes lie in one or two places. A pickle's is strewn between its arrays, and each piece says where the next
//! one is. Stepping over a small array takes longer than fetching it, so a parser that keeps taking short steps gets
//! as much again as it has come so far.

const LEAST: u64 = 64 << 10;
const MOST: u64 = 32 << 20;
/// About what arrives in the time that one request takes to start.
const LONGEST_STEP: u64 = 4 << 20;
/// Steps that any format may take, and that say nothing yet.
const FREE_STEPS: u32 = 4;

/// A run of unannounced reads, each a short step after the last.
#[derive(Default)]
pub(super) struct Walk {
    start: u64,
    /// The end of the last guess.
    end: u64,
    steps: u32,
}

impl Walk {
    /// Where to fetch up to, for a read of `len` bytes from `offset`.
    pub(super) fn guess_end(&mut self, offset: u64, len: u64) -> u64 {
        if offset.checked_sub(self.end).is_some_and(|step| step <= LONGEST_STEP) {
            self.steps = self.steps.saturating_add(1);
        } else {
            self.start = offset;
            self.steps = 0;
        }
        let ahead = if self.steps > FREE_STEPS { (offset - self.start).clamp(LEAST, MOST) } else { LEAST };
        self.end = offset.saturating_add(ahead.max(len));
        self.end
    }
}
