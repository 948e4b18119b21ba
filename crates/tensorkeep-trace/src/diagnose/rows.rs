//! Transposed weights, and values that have changed places.

use tensorkeep_core::base::RotaryOrder;

use super::{Cause, Evidence, Fit, best, head_sizes};
use crate::{activation::error, view::Point};

/// How many rows of a linear layer's input are looked at.
const ROWS: usize = 8;

impl Evidence<'_> {
    /// If one side multiplies by W and the other by its transpose, then u · (W v) on one is v · (Wᵀ u) on the other.
    /// Differences between rows are free of the bias.
    pub(super) fn transposed_weight(&self) -> Option<Fit> {
        let (input, width) = (self.whole_input()?, self.reference.width());
        let rows = 1..(input.count / width).min(ROWS);
        let product = |of_input: usize, of_output: usize, side: fn(&Point) -> f64| -> f64 {
            let term = |column: usize| {
                let input = f64::from(input.sample[of_input * width + column] - input.sample[column]);
                input * (side(&self.points[of_output * width + column]) - side(&self.points[column]))
            };
            (0..width).map(term).sum()
        };
        let pairs = || rows.clone().flat_map(|u| rows.clone().map(move |v| (u, v)));
        let of_reference: Vec<f64> = pairs().map(|(u, v)| product(u, v, |point| point.reference)).collect();
        let typical = of_reference.iter().map(|product| product.abs()).sum::<f64>() / of_reference.len() as f64;
        let error_if = |is_transposed: bool| {
            let of_port = pairs().map(|(u, v)| if is_transposed { (v, u) } else { (u, v) });
            let of_port = of_port.map(|(u, v)| product(u, v, |point| point.port));
            error(of_reference.iter().copied().zip(of_port), typical)
        };
        // A block that mostly passes its input on fits both ways, so what counts is the share that this explains.
        let residual = self.error * error_if(true) / error_if(false);
        (of_reference.len() >= 4).then_some(Fit { cause: Cause::TransposedWeight, residual })
    }

    pub(super) fn moved_rows(&self) -> Option<Fit> {
        let width = self.reference.width();
        if !self.is_whole() || !width.is_multiple_of(2) {
            return None;
        }
        // `source` gives for each place in a run of the port's values its place in the reference's.
        let moved = |cause, run: usize, source: &dyn Fn(usize) -> usize| {
            self.fit(cause, |&Point { position, .. }| {
                self.points[position / run * run + source(position % run)].reference
            })
        };
        let mut fits = vec![moved(Cause::SwappedHalves, width, &|place| (place + width / 2) % width)];
        for head in head_sizes(width) {
            let half = head / 2;
            fits.push(moved(Cause::RotaryOrder(RotaryOrder::Pairs), head, &|place| place % 2 * half + place / 2));
            fits.push(moved(Cause::RotaryOrder(RotaryOrder::Halves), head, &|place| place % half * 2 + place / half));
        }
        best(fits, |fit| fit.residual).map(|(fit, _)| fit)
    }

    pub(super) fn other_order(&self) -> Option<Cause> {
        let sorted = |side: fn(&Point) -> f64| {
            let mut values: Vec<f64> = self.points.iter().map(side).collect();
            values.sort_unstable_by(f64::total_cmp);
            values
        };
        // Any two normal samples are alike within a loose tolerance.
        let limit = self.limit.min(1e-3);
        let are_same = if self.is_whole() {
            let pairs = sorted(|point| point.reference).into_iter().zip(sorted(|point| point.port));
            error(pairs, self.reference.statistics.typical) <= limit
        } else {
            self.reference.statistics.are_alike(&self.port.statistics, limit)
        };
        (are_same && self.error > 0.1).then_some(Cause::OtherOrder)
    }
}
