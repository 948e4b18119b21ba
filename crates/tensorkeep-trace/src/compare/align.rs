//! Giving each of the port's values the one of the reference that it is nearest to.

use std::collections::HashMap;

use tensorkeep_core::base::DType;

use crate::{
    trace::{Trace, coarsest},
    view::View,
};

/// Two values with a larger error have little to do with each other.
const UNRELATED: f64 = 0.6;
/// How far from the last pair a value is looked for. It keeps the work linear.
const HORIZON: usize = 2048;
/// How far from it a part of a fused value is.
const NEARBY: usize = 16;

/// Over how many of the reference's values an error may live on: those of a block or two.
const MEMORY: usize = 32;

/// How much error rounding can explain.
#[derive(Clone, Copy)]
pub(super) struct Tolerance {
    /// What one layer adds.
    pub(super) step: f64,
    /// By how much a layer may multiply the error before it.
    gain: f64,
    ceiling: f64,
}

impl Tolerance {
    pub(super) fn of(precision: DType) -> Self {
        match precision {
            DType::BF16 => Self { step: 1.2e-2, gain: 2.5, ceiling: 0.35 },
            DType::F16 => Self { step: 2e-3, gain: 4.0, ceiling: 0.1 },
            _ => Self { step: 1e-5, gain: 8.0, ceiling: 1e-2 },
        }
    }

    /// For a value that is `steps` layers past the last pair. Rounding errors add up as a random walk does.
    fn limit(self, level: f64, steps: usize) -> f64 {
        self.ceiling.min(self.step * (steps.max(4) as f64).sqrt() + self.gain * level)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Status {
    Agrees,
    /// It is wrong, or the reference doesn't record it.
    Unexplained,
    /// An input, or a constant that both have. It shows nothing.
    Neutral,
}

#[derive(Clone)]
pub(super) struct Pair {
    pub(super) reference: usize,
    pub(super) view: View,
    pub(super) error: f64,
}

/// What was found for one of the port's entries.
pub(super) struct Finding {
    pub(super) status: Status,
    pub(super) nearest: Option<Pair>,
    /// The largest error that would agree.
    pub(super) limit: f64,
    /// The furthest entry of the reference that an earlier one agrees with.
    pub(super) anchor: usize,
}

pub(super) struct Alignment<'a> {
    pub(super) reference: &'a Trace,
    pub(super) port: &'a Trace,
    pub(super) precision: DType,
    /// One for each of the port's entries.
    pub(super) findings: Vec<Finding>,
    /// For each of the reference's, whether the port has it too.
    pub(super) is_explained: Vec<bool>,
}

impl<'a> Alignment<'a> {
    pub(super) fn of(reference: &'a Trace, port: &'a Trace) -> Self {
        let precision = coarsest([reference.precision(), port.precision()]);
        let tolerance = Tolerance::of(precision);
        let mut finder = Finder { reference, port, views: HashMap::new() };
        let mut is_explained: Vec<bool> = reference.entries.iter().map(|entry| entry.is_given()).collect();
        let mut findings = Vec::new();
        // The reference's entry of the last pair, and the furthest that agreed.
        let (mut cursor, mut anchor) = (0, 0usize);
        let mut errors = vec![0.0; reference.entries.len()];

        for (place, entry) in port.entries.iter().enumerate() {
            let level = errors[anchor.saturating_sub(MEMORY)..=anchor].iter().copied().fold(0.0, f64::max);
            let limit_for = |pair: &Pair| {
                reference.tolerance.unwrap_or(tolerance.limit(level, pair.reference.saturating_sub(cursor)))
            };
            let (nearest, explained) = finder.find(place, cursor, limit_for);
            let limit = nearest.as_ref().map_or(reference.tolerance.unwrap_or(tolerance.limit(level, 0)), limit_for);
            let status = match explained.first() {
                None if entry.is_given() => Status::Neutral,
                None => Status::Unexplained,
                Some(&like) if entry.activation.is_constant() || reference.entries[like].is_given() => Status::Neutral,
                Some(_) => Status::Agrees,
            };
            explained.iter().for_each(|&like| is_explained[like] = true);

            let before = anchor;
            if let Some(pair) = nearest.as_ref().filter(|_| status != Status::Neutral) {
                cursor = pair.reference;
                if status == Status::Agrees {
                    (anchor, errors[pair.reference]) = (anchor.max(pair.reference), pair.error);
                }
            }
            findings.push(Finding { status, nearest, limit, anchor: before });
        }
        Self { reference, port, precision, findings, is_explained }
    }

    /// Two unrelated models may share a value or two that needs no weights, such as the angles of a rotary encoding.
    pub(super) fn has_common_values(&self) -> bool {
        let is_like = |pair: &Pair| !self.reference.entries[pair.reference].is_given();
        let is_common = |&entry: &usize| {
            let Finding { status, nearest, .. } = &self.findings[entry];
            // Among all the parts of a tensor, one may be roughly alike by chance.
            let has_size =
                |pair: &Pair| self.reference.activation(pair.reference).count == self.port.activation(entry).count;
            *status == Status::Agrees
                || (*status == Status::Unexplained && nearest.iter().any(|pair| is_like(pair) && has_size(pair)))
        };
        let common = (0..self.findings.len()).filter(is_common).count();
        let has_common_end = is_common(&self.first_computed()) || self.port.outputs().iter().any(is_common);
        has_common_end || common > 2 || 4 * common >= self.findings.len()
    }

    /// The port's first entry that is no input.
    pub(super) fn first_computed(&self) -> usize {
        self.port.entries.iter().position(|entry| !entry.is_given()).unwrap_or(0)
    }

    /// The pair of one of the port's entries, if it is the same value on both sides.
    pub(super) fn agreeing(&self, entry: usize) -> Option<&Pair> {
        let Finding { status, nearest, .. } = &self.findings[entry];
        nearest.as_ref().filter(|_| *status != Status::Unexplained)
    }
}

struct Finder<'a> {
    reference: &'a Trace,
    port: &'a Trace,
    views: HashMap<[&'a [usize]; 2], Vec<View>>,
}

impl Finder<'_> {
    /// The pair of an entry, and the reference's entries that it agrees with. One of its own size is preferred to a part.
    fn find(&mut self, entry: usize, cursor: usize, limit: impl Fn(&Pair) -> f64) -> (Option<Pair>, Vec<usize>) {
        let (reference, port) = (self.reference, self.port);
        if port.entries[entry].is_given() {
            return (None, Vec::new());
        }
        // The nearest places come first, since a good pair makes short work of all the others.
        let outward = |horizon: usize| {
            let outputs = reference.outputs().iter().copied().filter(|_| port.outputs().contains(&entry));
            let at = |distance| [Some(cursor + 1 + distance), cursor.checked_sub(distance)];
            let places = (0..horizon.min(reference.entries.len())).flat_map(at).flatten();
            outputs.chain(places.filter(|&place| place < reference.entries.len()))
        };
        let has_size = |&place: &usize| reference.activation(place).count == port.activation(entry).count;

        let whole = self.nearest(entry, outward(HORIZON).filter(has_size));
        if let Some(pair) = whole.as_ref().filter(|pair| pair.error <= limit(pair)) {
            let like = pair.reference;
            return (whole, vec![like]);
        }
        let part = self.nearest(entry, outward(NEARBY).filter(|place| !has_size(place)));
        let explained = match &part {
            Some(pair) if pair.error <= limit(pair) => self.explained(entry, pair, limit(pair)),
            _ => Vec::new(),
        };
        (if explained.is_empty() { whole.or(part) } else { part }, explained)
    }

    fn nearest(&mut self, entry: usize, places: impl Iterator<Item = usize>) -> Option<Pair> {
        places.fold(None, |best: Option<Pair>, place| {
            self.pair(entry, place, best.as_ref().map_or(UNRELATED, |pair| pair.error)).or(best)
        })
    }

    fn pair(&mut self, entry: usize, place: usize, mut bound: f64) -> Option<Pair> {
        let (own, other) = (self.port.activation(entry), self.reference.activation(place));
        if own.count == other.count && own.statistics.distance(&other.statistics) >= bound {
            return None;
        }
        // A user takes two outputs of one shape to have the same axes.
        let must_lie_alike = own.shape == other.shape && self.port.outputs().contains(&entry);
        let views = self.views.entry([&other.shape, &own.shape]).or_insert_with(|| View::all(other, own));
        let mut best = None;
        for view in views.iter().filter(|view| !(must_lie_alike && view.moves_axes())) {
            if let Some(error) = view.error_below(bound, other, own) {
                (bound, best) = (error, Some(view));
            }
        }
        best.map(|view| Pair { reference: place, view: view.clone(), error: bound })
    }

    /// The reference's entries that an entry agrees with, given that `pair` does. A fused one needs all of its parts.
    fn explained(&mut self, entry: usize, pair: &Pair, limit: f64) -> Vec<usize> {
        let (reference, count) = (self.reference, self.port.activation(entry).count);
        let size = |place: usize| reference.activation(place).count;
        if size(pair.reference) >= count || reference.outputs().contains(&pair.reference) {
            return vec![pair.reference];
        }
        let around = pair.reference.saturating_sub(NEARBY)..reference.entries.len().min(pair.reference + NEARBY);
        let is_part = |&place: &usize| size(place) < count && self.pair(entry, place, limit.next_up()).is_some();
        let parts: Vec<usize> = around.filter(is_part).collect();
        if parts.iter().map(|&part| size(part)).sum::<usize>() >= count { parts } else { Vec::new() }
    }
}
