//! Offsets, scales and norms.

use std::collections::HashMap;

use super::{Cause, Evidence, Fit, best};
use crate::{activation::Activation, view::Point};

/// The sums for fitting a line by least squares.
#[derive(Clone, Copy, Default)]
struct Sums {
    count: f64,
    x: f64,
    y: f64,
    xx: f64,
    xy: f64,
}

impl Sums {
    fn add(&mut self, x: f64, y: f64) {
        *self =
            Self { count: self.count + 1.0, x: self.x + x, y: self.y + y, xx: self.xx + x * x, xy: self.xy + x * y };
    }

    /// Of a line whose slope is 1.
    fn offset(&self) -> f64 {
        (self.y - self.x) / self.count
    }

    /// Of a line through zero.
    fn scale(&self) -> f64 {
        if self.xx > 0.0 { self.xy / self.xx } else { 1.0 }
    }

    /// The slope and the intercept of any line.
    fn line(&self) -> (f64, f64) {
        let spread = self.count * self.xx - self.x * self.x;
        let slope = if spread > 0.0 { (self.count * self.xy - self.x * self.y) / spread } else { 1.0 };
        (slope, (self.y - slope * self.x) / self.count)
    }
}

/// The rows of a norm's input as the norm has them before its weight and bias, if its epsilon were 0.
struct Normalized {
    values: Vec<f64>,
    variances: Vec<f64>,
}

impl Normalized {
    fn of(input: &Activation, is_centered: bool) -> Self {
        let (mut values, mut variances) = (Vec::new(), Vec::new());
        for row in input.sample.chunks(input.width()) {
            let (row, len) = (row.iter().map(|&value| f64::from(value)), row.len() as f64);
            let mean = if is_centered { row.clone().sum::<f64>() / len } else { 0.0 };
            let variance = (row.clone().map(|value| (value - mean).powi(2)).sum::<f64>() / len).max(1e-30);
            values.extend(row.map(|value| (value - mean) / variance.sqrt()));
            variances.push(variance);
        }
        Self { values, variances }
    }
}

impl Evidence<'_> {
    pub(super) fn offset(&self) -> Option<Fit> {
        let by = self.sums(|_| 0)[&0].offset();
        Some(self.fit(Cause::Offset(by), |point| point.reference + by))
    }

    pub(super) fn scale(&self) -> Option<Fit> {
        let by = self.sums(|_| 0)[&0].scale();
        Some(self.fit(Cause::Scale(by), |point| point.reference * by))
    }

    pub(super) fn channel_offset(&self) -> Option<Fit> {
        self.by_channel(Cause::ChannelOffset, 2, |sums, x| x + sums.offset())
    }

    pub(super) fn channel_scale(&self) -> Option<Fit> {
        let with_bias = |sums: &Sums, x: f64| sums.line().0 * x + sums.line().1;
        let plain = self.by_channel(Cause::ChannelScale, 3, |sums, x| x * sums.scale());
        self.by_channel(Cause::ChannelScale, 8, with_bias).or(plain)
    }

    /// Channels are the last axis, or the second as in an image. With under `fewest` values each, anything would fit.
    fn by_channel(&self, cause: Cause, fewest: usize, predict: impl Fn(&Sums, f64) -> f64) -> Option<Fit> {
        let shape = &self.reference.shape;
        let axes = [shape.len().checked_sub(1)?, 1].into_iter();
        let axes = axes.filter(|&axis| shape.get(axis).is_some_and(|&len| self.points.len() / len >= fewest));
        let (_, residual) = best(axes, |&axis| {
            let inner: usize = shape[axis + 1..].iter().product();
            let channel = |point: &Point| point.position / inner % shape[axis];
            let sums = self.sums(channel);
            self.port_error(|point| predict(&sums[&channel(point)], point.reference))
        })?;
        Some(Fit { cause, residual })
    }

    fn sums(&self, group: impl Fn(&Point) -> usize) -> HashMap<usize, Sums> {
        let mut sums: HashMap<usize, Sums> = HashMap::new();
        self.points.iter().for_each(|point| sums.entry(group(point)).or_default().add(point.reference, point.port));
        sums
    }

    /// Another epsilon scales each row by a factor that follows from the variance of its input.
    pub(super) fn epsilon(&self) -> Option<Fit> {
        let (normalized, biases) = self.as_norm()?;
        let width = self.reference.width();
        let mut rows = vec![Sums::default(); normalized.variances.len()];
        for &Point { position, reference, port } in &self.points {
            let bias = biases[position % width];
            rows[position / width].add(reference - bias, port - bias);
        }
        // The row of least variance shows it best.
        let (row, variance) = best(0..rows.len(), |&row| normalized.variances[row])?;
        let by = variance * (rows[row].scale().powi(-2) - 1.0);
        Some(self.fit(Cause::Epsilon(by), |point| {
            let (variance, bias) = (normalized.variances[point.position / width], biases[point.position % width]);
            bias + (point.reference - bias) * (variance / (variance + by)).sqrt()
        }))
    }

    pub(super) fn norm_offset(&self) -> Option<Fit> {
        let (normalized, _) = self.as_norm()?;
        let predict = |point: &Point, by: f64| point.reference + by * normalized.values[point.position];
        let (by, residual) = best([1.0, -1.0], |&by| self.port_error(|point| predict(point, by)))?;
        Some(Fit { cause: Cause::NormOffset(by), residual })
    }

    /// If the reference's layer is an RMS norm or a layer norm, its normalized input and its biases.
    fn as_norm(&self) -> Option<(Normalized, Vec<f64>)> {
        let (input, width) = (self.whole_input()?, self.reference.width());
        [false, true].into_iter().find_map(|is_centered| {
            let normalized = Normalized::of(input, is_centered);
            let mut columns = vec![Sums::default(); width];
            for point in &self.points {
                columns[point.position % width].add(normalized.values[point.position], point.reference);
            }
            let line = |sums: &Sums| if is_centered { sums.line() } else { (sums.scale(), 0.0) };
            let (weights, biases): (Vec<f64>, Vec<f64>) = columns.iter().map(line).unzip();
            let residual = self.reference_error(|&Point { position, .. }| {
                weights[position % width] * normalized.values[position] + biases[position % width]
            });
            let has_enough_rows = normalized.variances.len() >= if is_centered { 3 } else { 2 };
            (has_enough_rows && residual < self.limit.max(0.01)).then_some((normalized, biases))
        })
    }
}
