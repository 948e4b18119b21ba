//! Telling a jump from the way that a tensor always moves.
//!
//! A relative change alone can't: Adam's moments, and a bias that began at zero, change by their whole size at every
//! step. So a change is held against the tensor's own earlier ones, and against other tensors' only if it has none.

use std::cmp::Ordering;

use super::{Purpose, TensorTrack};

/// A change of so many times the usual one is a jump.
const JUMP: f64 = 4.0;
/// How many changes say what is usual. Older ones were made at another learning rate.
const MEMORY: usize = 9;
/// The relative change that is taken as usual where nothing else moved.
const LEAST_USUAL: f64 = 1e-3;

/// Finds each tensor's jump, and puts the most disturbed first. `gaps` has the steps of training before each input.
#[doc(hidden)]
pub fn judge(tracks: &mut Vec<TensorTrack>, gaps: &[f64]) {
    let [of_weights, of_optimizers] = [Purpose::Weight, Purpose::Optimizer].map(|purpose| {
        let peers = || tracks.iter().filter(move |track| track.purpose == purpose);
        let typical = |input| median(peers().filter_map(|track| track.finite_relative_change(input)));
        (0..gaps.len()).map(|input| typical(input).max(LEAST_USUAL)).collect::<Vec<_>>()
    });
    for track in tracks.iter_mut() {
        match track.purpose {
            Purpose::Weight => track.find_jump(gaps, &of_weights),
            Purpose::Optimizer => track.find_jump(gaps, &of_optimizers),
            Purpose::Counter => continue,
        }
        track.not_finite_since = (0..gaps.len()).find(|&input| track.is_spoiled_at(input));
    }
    let mut ranked: Vec<_> = tracks.drain(..).map(|track| (Rank::of(&track), track)).collect();
    ranked.sort_by(|(a, _), (b, _)| a.compare(b));
    tracks.extend(ranked.into_iter().map(|(_, track)| track));
}

impl TensorTrack {
    /// A mask has infinities from the start, and is sound.
    fn is_spoiled_at(&self, input: usize) -> bool {
        let Some(point) = self.points[input] else { return false };
        let before = input.checked_sub(1).and_then(|before| self.points[before]);
        point.nans > 0 || before.is_some_and(|before| point.infinities > before.infinities)
    }

    /// `typical` has the relative change of its peers at each input.
    fn find_jump(&mut self, gaps: &[f64], typical: &[f64]) {
        let factors: Vec<f64> = (0..gaps.len()).map(|input| self.factor(input, gaps, typical).unwrap_or(0.0)).collect();
        let Some(peak) = (0..factors.len()).max_by(|&a, &b| factors[a].total_cmp(&factors[b])) else { return };
        self.jump = factors[peak];
        let relative = |input| self.finite_relative_change(input).unwrap_or(0.0);
        // A second moment moves in fits and starts, with each large gradient.
        let is_noise = self.purpose == Purpose::Optimizer && relative(peak) < 1.0;
        if self.jump < JUMP || is_noise {
            return;
        }
        // A tensor that keeps on growing has its largest change last, and may have had no calm steps before.
        let is_part = |&input: &usize| factors[input] >= JUMP || relative(input) >= (relative(peak) / 2.0).max(1.0);
        self.jumped_at = (0..=peak).rev().take_while(is_part).last();
    }

    /// The change at `input`, as a multiple of the usual one.
    fn factor(&self, input: usize, gaps: &[f64], typical: &[f64]) -> Option<f64> {
        let change = self.change(input)?;
        // After a longer gap a larger change is to be expected.
        let scaled = |other: usize| Some(self.change(other)? * (gaps[input] / gaps[other]).max(1.0));
        let earlier = median((input.saturating_sub(MEMORY)..input).filter_map(scaled));
        if earlier > 0.0 {
            return Some(change / earlier);
        }
        let is_first = self.change(input - 1).is_none();
        // A batch norm's statistics start from arbitrary values, and take a while to settle.
        if is_first && [".running_", ".moving_"].iter().any(|word| self.name.contains(word)) {
            return None;
        }
        let norm = match self.norm(input - 1)? {
            0.0 if is_first => return None,
            0.0 => change,
            norm => norm,
        };
        let later = if is_first { median((input + 1..=input + MEMORY).filter_map(scaled)) } else { 0.0 };
        (change > 0.0).then(|| change / later.max(typical[input] * norm))
    }

    fn finite_relative_change(&self, input: usize) -> Option<f64> {
        self.relative_change(input).filter(|change| change.is_finite())
    }
}

/// The lesser comes first.
struct Rank {
    not_finite_since: usize,
    is_calm: bool,
    purpose: Purpose,
    size: f64,
}

impl Rank {
    fn of(track: &TensorTrack) -> Self {
        let changes = (0..track.points.len()).filter_map(|input| track.finite_relative_change(input));
        Self {
            not_finite_since: track.not_finite_since.unwrap_or(usize::MAX),
            is_calm: track.since().is_none(),
            purpose: track.purpose,
            size: if track.since().is_some() { track.jump } else { median(changes) },
        }
    }

    fn compare(&self, other: &Self) -> Ordering {
        let tier = |rank: &Self| (rank.not_finite_since, rank.is_calm, rank.purpose);
        tier(self).cmp(&tier(other)).then(other.size.total_cmp(&self.size))
    }
}

/// It is 0 for no values.
fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    match values.len() {
        0 => 0.0,
        len => values[(len - 1) / 2].midpoint(values[len / 2]),
    }
}
