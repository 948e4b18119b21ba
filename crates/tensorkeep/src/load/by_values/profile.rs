//! A tensor's sums along each axis: small enough to keep for every tensor, and as telling as its values.
//!
//! A transposition swaps these lines, a split cuts one, and the rule `rotary` reorders one. Rounding and quantizing
//! disturb the sums by the same share as they disturb the values.

use alloc::{vec, vec::Vec};

use tensorkeep_core::{
    base::{DType, Error, Result},
    tensor::{
        Tensor,
        read::{self, Coverage},
    },
};

use crate::checkpoint::Checkpoint;

/// The largest error at which two tensors hold the same weights. Two-bit quantization gives about 0.3, and unrelated
/// weights 1.4.
pub(super) const TOLERANCE: f64 = 0.4;

/// Values that hardly differ from each other, as a norm's may, are still rounded in proportion to their size. So the
/// scale of an error is at least this share of that size.
const LEAST_SCALE: f64 = 0.025;

pub(super) struct Profile<'a> {
    pub(super) tensor: &'a Tensor,
    /// For each axis, the sum of the values at each of its indexes.
    pub(super) lines: Vec<Line>,
    /// The sum of all its values.
    pub(super) total: f64,
    /// The square of the distance from another tensor that counts as an error of 1.
    pub(super) scale: f64,
    /// Whether all its values are alike, as in a bias that was never trained. Then they identify nothing.
    pub(super) is_constant: bool,
}

pub(super) struct Line {
    pub(super) sums: Vec<f32>,
    pub(super) mean: f32,
    /// The square of the distance from another line that counts as an error of 1.
    pub(super) scale: f64,
}

impl Profile<'_> {
    pub(super) fn name(&self) -> &str {
        self.tensor.name()
    }

    pub(super) fn shape(&self) -> &[usize] {
        self.tensor.shape()
    }

    /// The axes that have more than one index. The others can be added or removed without moving a value.
    pub(super) fn long_axes(&self) -> Vec<usize> {
        (0..self.shape().len()).filter(|&axis| self.shape()[axis] != 1).collect()
    }
}

/// Reads `checkpoint` once, for a profile of each tensor that has real numbers to read.
pub(super) fn profiles(checkpoint: &Checkpoint) -> Result<Vec<Profile<'_>>> {
    let (mut tensors, mut as_floats) = (Vec::new(), Vec::new());
    for tensor in checkpoint.tensors().iter().filter(|tensor| tensor.has_data() && tensor.element_count() > 0) {
        if let Ok(floats) = tensor.clone().cast(DType::F32) {
            tensors.push(tensor);
            as_floats.push(floats);
        }
    }

    let mut profiles = Vec::with_capacity(tensors.len());
    let mut current: Option<Sums<'_>> = None;
    let read = read::stream(&as_floats.iter().collect::<Vec<_>>(), Coverage::WholeStorages, |chunk| {
        let mut sums = current.take().unwrap_or_else(|| Sums::new(tensors[chunk.index]));
        sums.add(chunk.bytes);
        if sums.count == sums.tensor.element_count() {
            profiles.push(sums.finish());
        } else {
            current = Some(sums);
        }
        Ok::<_, Error>(())
    });
    read.map_err(|error| checkpoint.blame(error))?;
    Ok(profiles)
}

/// A little-endian float, with zero for the infinities of a mask, which would swallow every sum.
pub(super) fn finite(bytes: [u8; 4]) -> f64 {
    let value = f32::from_le_bytes(bytes);
    if value.is_finite() { value.into() } else { 0.0 }
}

/// A profile in the making.
struct Sums<'a> {
    tensor: &'a Tensor,
    /// At least one, since a scalar counts as a vector.
    lines: Vec<Vec<f64>>,
    count: usize,
    total: f64,
    squares: f64,
}

impl<'a> Sums<'a> {
    fn new(tensor: &'a Tensor) -> Self {
        let shape = if tensor.shape.is_empty() { &[1] } else { tensor.shape() };
        Self { tensor, lines: shape.iter().map(|&len| vec![0.0; len]).collect(), count: 0, total: 0.0, squares: 0.0 }
    }

    /// Adds the next values, a row of the last axis at a time.
    fn add(&mut self, bytes: &[u8]) {
        let Some((last, outer)) = self.lines.split_last_mut() else { return };
        let (mut values, _) = bytes.as_chunks();
        while !values.is_empty() {
            let (mut row, column) = (self.count / last.len(), self.count % last.len());
            let (run, rest) = values.split_at(values.len().min(last.len() - column));
            let mut run_total = 0.0;
            for (sum, &value) in last[column..].iter_mut().zip(run) {
                let value = finite(value);
                *sum += value;
                run_total += value;
                self.squares += value * value;
            }
            for line in outer.iter_mut().rev() {
                let len = line.len();
                line[row % len] += run_total;
                row /= len;
            }
            self.total += run_total;
            self.count += run.len();
            values = rest;
        }
    }

    fn finish(self) -> Profile<'a> {
        let spread = self.squares - self.total * self.total / self.count as f64;
        let scale = spread.max(LEAST_SCALE * LEAST_SCALE * self.squares);
        let line = |sums: Vec<f64>| {
            let mean = self.total / sums.len() as f64;
            let spread: f64 = sums.iter().map(|sum| (sum - mean) * (sum - mean)).sum();
            // Sums of unrelated values spread as far as the values do. A few of them may lie closer by chance.
            Line { sums: sums.iter().map(|&sum| sum as f32).collect(), mean: mean as f32, scale: spread.max(scale) }
        };
        let is_constant = spread <= 1e-12 * self.squares;
        Profile {
            tensor: self.tensor,
            lines: self.lines.into_iter().map(line).collect(),
            total: self.total,
            scale,
            is_constant,
        }
    }
}

/// A distance as a share of a scale, from the squares of both.
pub(super) fn error(squared_distance: f64, scale: f64) -> f64 {
    if squared_distance == 0.0 { 0.0 } else { (squared_distance / scale).sqrt() }
}
