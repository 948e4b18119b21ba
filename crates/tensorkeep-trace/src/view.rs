//! The ways in which two frameworks may lay out the same values: reshaped, with moved axes, or as part of a fused tensor.

use crate::activation::{Activation, squared_error};

/// Tensors of more axes are compared only as they lie.
const MOST_AXES: usize = 5;
/// Fewer values than this prove nothing, unless they are all that there is.
const FEWEST_VALUES: usize = 16;
/// A prime above the size of any sample. Steps of it visit each value once, and the first few are spread over all.
const STEP: u64 = 1_000_003;

/// For each value of the smaller of two tensors, where it is in the other. The default keeps their order.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct View {
    /// The length of each axis of the smaller tensor, with its stride in the other's order.
    axes: Vec<(usize, usize)>,
    part: Option<Part>,
}

/// One run of values from each `period` of a larger tensor.
#[derive(Clone, Copy, PartialEq)]
struct Part {
    start: usize,
    run: usize,
    period: usize,
}

/// A value of the reference and its like in the port.
#[derive(Clone, Copy)]
pub(crate) struct Point {
    /// In the reference.
    pub(crate) position: usize,
    pub(crate) reference: f64,
    pub(crate) port: f64,
}

impl View {
    /// Every view of one of these tensors in the other.
    pub(crate) fn all(reference: &Activation, port: &Activation) -> Vec<Self> {
        let (small, large) = if reference.count < port.count { (reference, port) } else { (port, reference) };
        let long_axes = |shape: &[usize]| shape.iter().copied().filter(|&len| len > 1).collect::<Vec<_>>();
        let (shape, whole) = (long_axes(&small.shape), long_axes(&large.shape));
        if small.count == large.count {
            let moved = orders(&shape, &whole).into_iter().filter(|axes| !axes.is_empty());
            return [Vec::new()].into_iter().chain(moved).map(|axes| Self { axes, part: None }).collect();
        }
        let mut views = Vec::new();
        for axis in (0..whole.len()).filter(|_| small.count >= FEWEST_VALUES) {
            let others = large.count / whole[axis];
            if !small.count.is_multiple_of(others) {
                continue;
            }
            let mut cut = whole.clone();
            cut[axis] = small.count / others;
            let parts = parts(&whole, axis, cut[axis]);
            for axes in orders(&shape, &long_axes(&cut)) {
                views.extend(parts.iter().map(|&part| Self { axes: axes.clone(), part: Some(part) }));
            }
        }
        views
    }

    pub(crate) fn moves_axes(&self) -> bool {
        !self.axes.is_empty()
    }

    fn map(&self, mut position: usize) -> usize {
        if self.moves_axes() {
            let mut rest = std::mem::take(&mut position);
            for &(len, stride) in self.axes.iter().rev() {
                position += rest % len * stride;
                rest /= len;
            }
        }
        self.part.map_or(position, |Part { start, run, period }| position / run * period + start + position % run)
    }

    /// The values that both samples have.
    pub(crate) fn points<'a>(&'a self, reference: &'a Activation, port: &'a Activation) -> impl Iterator<Item = Point> {
        let is_reference_smaller = reference.count < port.count;
        let (small, large) = if is_reference_smaller { (reference, port) } else { (port, reference) };
        let size = small.sample.len() as u64;
        (0..size).filter_map(move |step| {
            let index = (step * STEP % size) as usize;
            let position = small.position(index);
            let mapped = self.map(position);
            let (own, other) = (small.sample[index].into(), large.at(mapped)?);
            Some(if is_reference_smaller {
                Point { position, reference: own, port: other }
            } else {
                Point { position: mapped, reference: other, port: own }
            })
        })
    }

    /// The error between the two, if it is below `bound`. Most pairs are far above it, and show that in a few values.
    pub(crate) fn error_below(&self, bound: f64, reference: &Activation, port: &Activation) -> Option<f64> {
        let is_part = self.part.is_some();
        let of_statistics = if is_part { 0.0 } else { reference.statistics.distance(&port.statistics) };
        if of_statistics >= bound {
            return None;
        }
        let typical = if port.count < reference.count { port } else { reference }.statistics.typical;
        let (mut sum, mut count) = (0.0, 0);
        for point in self.points(reference, port) {
            sum += squared_error(point.reference, point.port, typical);
            count += 1;
            // The allowance is for a start among the worst values.
            if sum > bound * bound * (1.5 * count as f64 + 8.0) {
                return None;
            }
        }
        if count < FEWEST_VALUES.min(reference.count).min(port.count) {
            return None;
        }
        // A fault may lie in values that the samples lack.
        Some((sum / count as f64).sqrt().max(of_statistics)).filter(|&error| error < bound)
    }
}

/// Where `len` entries of an axis may lie: among the first or last few such pieces, or as a piece of each head.
fn parts(whole: &[usize], axis: usize, len: usize) -> Vec<Part> {
    let (total, inner) = (whole[axis], whole[axis + 1..].iter().product::<usize>());
    let part = |start, run, period| Part { start: start * inner, run: run * inner, period: period * inner };
    let pieces = total / len;
    let mut starts: Vec<usize> = (0..pieces.min(4)).map(|piece| piece * len).collect();
    starts.extend((1..=pieces.min(2)).map(|piece| total - piece * len));
    starts.sort_unstable();
    starts.dedup();
    let mut parts: Vec<Part> = starts.into_iter().map(|start| part(start, len, total)).collect();
    if total == 3 * len && axis + 1 == whole.len() {
        for head in (4..len.min(257)).filter(|&head| len.is_multiple_of(head)) {
            parts.extend((0..3).map(|piece| part(piece * head, head, 3 * head)));
        }
    }
    parts
}

/// The ways to move the axes of the finer of two shapes so that neighbours merge into the other, as in [`View::axes`].
fn orders(from: &[usize], to: &[usize]) -> Vec<Vec<(usize, usize)>> {
    let is_from_finer = from.len() > to.len();
    let (fine, coarse) = if is_from_finer { (from, to) } else { (to, from) };
    let (rank, mut found) = (fine.len(), Vec::new());
    for order in permutations(rank) {
        let moved: Vec<usize> = order.iter().map(|&axis| fine[axis]).collect();
        if !merges_into(&moved, coarse) {
            continue;
        }
        let stride = |shape: &[usize], axis: usize| shape[axis + 1..].iter().product::<usize>();
        let mut axes = vec![(0, 0); rank];
        for (place, &axis) in order.iter().enumerate() {
            if is_from_finer {
                axes[axis] = (fine[axis], stride(&moved, place));
            } else {
                axes[place] = (fine[axis], stride(fine, axis));
            }
        }
        found.push(if order.is_sorted() { Vec::new() } else { axes });
    }
    found
}

fn merges_into(fine: &[usize], coarse: &[usize]) -> bool {
    let mut lens = fine.iter();
    coarse.iter().all(|&wanted| {
        let mut merged = 1;
        while merged < wanted
            && let Some(len) = lens.next()
        {
            merged *= len;
        }
        merged == wanted
    })
}

fn permutations(rank: usize) -> Vec<Vec<usize>> {
    if rank > MOST_AXES {
        return vec![(0..rank).collect()];
    }
    let mut all = vec![Vec::new()];
    for axis in 0..rank {
        let with_axis = |order: &Vec<usize>, place: usize| [&order[..place], &[axis], &order[place..]].concat();
        all = all.iter().flat_map(|order| (0..=axis).rev().map(move |place| with_axis(order, place))).collect();
    }
    all
}
