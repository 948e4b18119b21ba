//! Whether two lines of sums are the same, as they stand or once rotary rows are reordered.

use alloc::vec::Vec;
use core::ops::Range;

use tensorkeep_core::base::{Rotary, RotaryOrder};

use super::profile::{Line, TOLERANCE, error};

/// The sums that are compared first. They rule out nearly every wrong pair, whatever the lines' length.
pub(super) const GLANCE: usize = 32;
const LARGEST_HEAD: usize = 512;
/// The shares of a head that models rotate, as fractions.
const ROTATED_SHARES: [(usize, usize); 5] = [(1, 1), (1, 2), (1, 4), (3, 4), (2, 5)];

/// How well a source's sums give a target's.
#[derive(Clone, Copy)]
pub(super) struct Likeness {
    pub(super) error: f64,
    /// The reordering that it takes, with its heads on axis 0.
    pub(super) rotary: Option<Rotary>,
}

/// Sums of the source and of the target, of one length. One of them is all of `measure`.
pub(super) struct LinePair<'a> {
    pub(super) source: &'a [f32],
    pub(super) target: &'a [f32],
    pub(super) measure: &'a Line,
}

/// Whether to try reorderings where the lines don't match as they stand. That costs a hundred times as much.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effort {
    Plain,
    Rotary,
}

impl LinePair<'_> {
    /// Their likeness, if it is within the tolerance.
    pub(super) fn likeness(&self, effort: Effort) -> Option<Likeness> {
        let plain = self.plain();
        let is_exact = plain.is_some_and(|plain| plain.error == 0.0);
        if is_exact || (plain.is_none() && effort == Effort::Plain) {
            return plain;
        }
        // Moving only a few rows can leave a plain match within the tolerance, so even that may be bettered.
        let mut best = plain;
        for rotary in rotaries(self.target.len()) {
            if let Some(found) = self.reordered(rotary)
                && best.is_none_or(|best| found.error < best.error / 2.0)
            {
                best = Some(found);
            }
        }
        best
    }

    fn plain(&self) -> Option<Likeness> {
        let len = self.target.len();
        if !self.passes_glance(len, |row| row) {
            return None;
        }
        self.within_tolerance(self.distance(0..len, |row| row), None)
    }

    /// With the first heads reordered, as many as fit best: the values of a fused tensor stay as they are.
    fn reordered(&self, rotary: Rotary) -> Option<Likeness> {
        let (len, size) = (self.target.len(), rotary.head_size);
        let moved = |row| source_row(rotary, row);
        if !self.passes_glance(size, moved) {
            return None;
        }
        let mut distance = self.distance(0..len, moved);
        let (mut least, mut span) = (distance, len);
        for start in (size..len).step_by(size).rev() {
            distance += self.distance(start..start + size, |row| row) - self.distance(start..start + size, moved);
            if distance < least {
                (least, span) = (distance.max(0.0), start);
            }
        }
        self.within_tolerance(least, Some(rotary.spanning(span, len)))
    }

    fn passes_glance(&self, rows: usize, source_row: impl Fn(usize) -> usize) -> bool {
        let rows = rows.min(GLANCE);
        let own: f32 = self.measure.sums[..rows].iter().map(|sum| (sum - self.measure.mean).powi(2)).sum();
        let typical = self.measure.scale * rows as f64 / self.target.len() as f64;
        self.distance(0..rows, source_row) <= typical.max(own.into()) / 2.0
    }

    /// The square of the distance over some of the target's rows.
    fn distance(&self, rows: Range<usize>, source_row: impl Fn(usize) -> usize) -> f64 {
        rows.map(|row| f64::from(self.target[row] - self.source[source_row(row)]).powi(2)).sum()
    }

    fn within_tolerance(&self, squared_distance: f64, rotary: Option<Rotary>) -> Option<Likeness> {
        let error = error(squared_distance, self.measure.scale);
        (error <= TOLERANCE).then_some(Likeness { error, rotary })
    }
}

impl Line {
    /// Whether its first sums are like these.
    pub(super) fn starts_like(&self, start: &[f32]) -> bool {
        LinePair { source: start, target: &self.sums, measure: self }.passes_glance(start.len(), |row| row)
    }
}

/// The first sums of the line, after each reordering that it allows. The inverse of each is among them too.
pub(super) fn reordered_starts(sums: &[f32]) -> impl Iterator<Item = Vec<f32>> {
    let start = |rotary| (0..sums.len().min(GLANCE)).map(|row| sums[source_row(rotary, row)]).collect();
    rotaries(sums.len()).into_iter().map(start)
}

/// The reorderings that a line of `len` allows, those of whole heads first.
fn rotaries(len: usize) -> Vec<Rotary> {
    let sizes: Vec<usize> = (4..=len.min(LARGEST_HEAD)).filter(|&size| len.is_multiple_of(size)).collect();
    let mut rotaries = Vec::new();
    for (numerator, denominator) in ROTATED_SHARES {
        for &size in sizes.iter().filter(|&&size| (size * numerator).is_multiple_of(2 * denominator)) {
            let rotated = size * numerator / denominator;
            // Two rows are in the same order either way.
            if rotated > 2 {
                rotaries.extend([Rotary::to_pairs(size).rotated(rotated), Rotary::to_halves(size).rotated(rotated)]);
            }
        }
    }
    rotaries
}

/// The row that `rotary` moves to `row`.
fn source_row(rotary: Rotary, row: usize) -> usize {
    let (place, half) = (row % rotary.head_size, rotary.rotated_rows() / 2);
    if place >= 2 * half {
        return row;
    }
    let head_start = row - place;
    match rotary.order {
        RotaryOrder::Pairs => head_start + place % 2 * half + place / 2,
        RotaryOrder::Halves => head_start + place % half * 2 + place / half,
    }
}
