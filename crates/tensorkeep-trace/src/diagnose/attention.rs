//! Faults in how positions meet: the reference's attention is computed again, with each usual rotary encoding.

use tensorkeep_core::base::RotaryOrder;

use super::{Cause, Evidence, Fit, best, head_sizes};
use crate::{
    activation::{Activation, error},
    view::Point,
};

/// How many positions are computed. The attention is causal, so these need no others.
const POSITIONS: usize = 4;
const BASES: [f64; 4] = [1e4, 1e5, 5e5, 1e6];

#[derive(Clone, Copy)]
struct Encoding {
    head_size: usize,
    order: RotaryOrder,
    /// It is 0 for no rotation.
    base: f64,
}

impl Encoding {
    fn all(head_size: usize) -> impl Iterator<Item = Self> {
        let bases = move |order| BASES.map(|base| Self { head_size, order, base });
        let none = Self { head_size, order: RotaryOrder::Halves, base: 0.0 };
        [RotaryOrder::Halves, RotaryOrder::Pairs].into_iter().flat_map(bases).chain([none])
    }

    /// The product of a query with a key that is `distance` positions before it.
    fn score(self, query: &[f32], key: &[f32], distance: usize) -> f64 {
        let half = self.head_size / 2;
        let term = |pair: usize| {
            let places = if self.order == RotaryOrder::Pairs { [2 * pair, 2 * pair + 1] } else { [pair, pair + half] };
            let ([a, b], [c, d]) = (places.map(|at| f64::from(query[at])), places.map(|at| f64::from(key[at])));
            let frequency = if self.base == 0.0 { 0.0 } else { self.base.powf(-(pair as f64) / half as f64) };
            let (sin, cos) = (distance as f64 * frequency).sin_cos();
            (a * c + b * d) * cos + (a * d - b * c) * sin
        };
        (0..half).map(term).sum::<f64>() / (self.head_size as f64).sqrt()
    }

    /// The first rows of the heads' outputs, end to end.
    fn attend(self, [queries, keys, values]: [&Activation; 3], positions: usize) -> Vec<f64> {
        let size = self.head_size;
        let row = |of: &Activation, position: usize, head: usize| position * of.width() + head * size;
        let mut outputs = Vec::new();
        for position in 0..positions {
            for head in 0..queries.width() / size {
                let query = &queries.sample[row(queries, position, head)..];
                let shared = head / (queries.width() / keys.width());
                let score = |other| self.score(query, &keys.sample[row(keys, other, shared)..], position - other);
                let scores: Vec<f64> = (0..=position).map(score).collect();
                let highest = scores.iter().copied().fold(f64::MIN, f64::max);
                let weights: Vec<f64> = scores.iter().map(|score| (score - highest).exp()).collect();
                let total: f64 = weights.iter().sum();
                outputs.extend((0..size).map(|feature| {
                    let value = |other| f64::from(values.sample[row(values, other, shared) + feature]);
                    weights.iter().enumerate().map(|(other, weight)| weight * value(other)).sum::<f64>() / total
                }));
            }
        }
        outputs
    }
}

impl Evidence<'_> {
    pub(super) fn rotary(&self) -> Option<Fit> {
        let &[.., queries, keys, values] = &self.earlier[..] else { return None };
        let positions = self.positions()?.min(POSITIONS);
        let is_attention = queries.shape == self.reference.shape
            && keys.shape == values.shape
            && keys.count / keys.width() == queries.count / queries.width()
            && queries.width().is_multiple_of(keys.width());
        if !is_attention || !self.is_whole() || ![queries, keys, values].iter().all(|part| part.is_whole()) {
            return None;
        }
        let error_of = |encoding: &Encoding, side: fn(&Point) -> f64| {
            let outputs = encoding.attend([queries, keys, values], positions);
            error(outputs.into_iter().zip(self.points.iter().map(side)), self.reference.statistics.typical)
        };
        let encodings = head_sizes(keys.width()).flat_map(Encoding::all);
        let (own, own_error) = best(encodings, |encoding| error_of(encoding, |point| point.reference))?;
        let (port, residual) = best(Encoding::all(own.head_size), |encoding| error_of(encoding, |point| point.port))?;
        let cause = if own.order != port.order && own.base != 0.0 && port.base != 0.0 {
            Cause::RotaryOrder(port.order)
        } else if own.base != port.base {
            Cause::RotaryBase { reference: own.base, port: port.base }
        } else {
            return None;
        };
        (own_error.max(residual) <= self.limit).then_some(Fit { cause, residual })
    }

    /// In a causal attention the first position sees only itself, whatever the scores are.
    pub(super) fn later_positions(&self) -> Option<Cause> {
        // A language model's first position is huge, and with coarse rounding agrees through any fault.
        self.positions().filter(|_| self.limit < 0.05)?;
        let first = self.points.iter().take_while(|point| point.position < self.reference.width());
        let of_first = error(first.map(|point| (point.reference, point.port)), self.reference.statistics.typical);
        (of_first < self.limit.min(0.1 * self.error)).then_some(Cause::LaterPositions)
    }

    /// The length of the sequence, if the value is one.
    fn positions(&self) -> Option<usize> {
        match self.reference.shape[..] {
            [_, positions, _] if positions > 1 => Some(positions),
            _ => None,
        }
    }
}
