//! Finding the tensors of one side that lie end to end in a tensor of the other.

use alloc::{vec, vec::Vec};

use hashbrown::HashSet;

use super::{
    lines::{Effort, LinePair},
    link::{Link, Pair, axis_orders},
    peers::{Peers, widening},
    profile::Profile,
    search::Search,
};

/// Which side has the fused tensor.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Source,
    Target,
}

impl Side {
    fn other(self) -> Self {
        if self == Self::Source { Self::Target } else { Self::Source }
    }
}

/// A fused tensor, and the axis along which its parts are sought.
#[derive(Clone, Copy)]
struct Fused {
    side: Side,
    place: usize,
    axis: usize,
}

impl<'a> Search<'a> {
    /// Links the splits and joins of the tensors whose rank `has_rank` accepts.
    pub(super) fn link_fused(&mut self, effort: Effort, has_rank: impl Fn(usize) -> bool) {
        for side in [Side::Source, Side::Target] {
            let others = Peers::of_each_shape(self.profiles(side.other()), |place| self.is_free(side.other(), place));
            for (place, whole) in self.profiles(side).iter().enumerate() {
                let rank = whole.shape().len();
                if !has_rank(rank) || whole.is_constant || !self.is_free(side, place) {
                    continue;
                }
                if let Some(link) = (0..rank).find_map(|axis| self.tile(Fused { side, place, axis }, &others, effort)) {
                    self.add(link);
                }
            }
        }
    }

    fn profiles(&self, side: Side) -> &'a [Profile<'a>] {
        if side == Side::Source { self.sources } else { self.targets }
    }

    fn is_free(&self, side: Side, place: usize) -> bool {
        if side == Side::Source { !self.is_used[place] } else { !self.is_made[place] }
    }

    /// Covers the axis from its start, each time with the one free tensor of the other side that is clearly next.
    fn tile(&self, fused: Fused, others: &[Peers<'_>], effort: Effort) -> Option<Link> {
        let len = self.profiles(fused.side)[fused.place].shape()[fused.axis];
        let (mut parts, mut taken, mut start) = (Vec::new(), HashSet::new(), 0);
        while start < len {
            let search = |keys| {
                let parts = others.iter().flat_map(|peers| self.parts_at(fused, start, peers, effort, keys));
                parts.filter(|part| !taken.contains(&part.place)).collect()
            };
            let found: Vec<Part> = widening(others, search, |part| part.pair.error);
            let best = found.iter().min_by(|a, b| a.pair.error.total_cmp(&b.pair.error))?;
            if found.iter().filter(|part| part.pair.rivals(&best.pair)).count() > 1 {
                return None;
            }
            start += best.len;
            taken.insert(best.place);
            parts.push(best.pair.clone());
        }
        let axis = fused.axis;
        Some(if fused.side == Side::Source { Link::Split { axis, parts } } else { Link::Join { axis, parts } })
    }

    /// Every way in which a free one of `peers` is the part of `fused` from `start`.
    fn parts_at(&self, fused: Fused, start: usize, peers: &Peers<'_>, effort: Effort, keys: usize) -> Vec<Part> {
        let (whole, shape) = (&self.profiles(fused.side)[fused.place], peers.first().shape());
        let is_smaller = peers.first().tensor.element_count() < whole.tensor.element_count();
        if shape.len() != whole.shape().len() || !is_smaller {
            return Vec::new();
        }

        let fits = |whole_axis: usize, part_axis: usize| {
            let (whole_len, part_len) = (whole.shape()[whole_axis], shape[part_axis]);
            if whole_axis == fused.axis { part_len <= whole_len - start } else { part_len == whole_len }
        };
        let mut found: Vec<Part> = Vec::new();
        for part_axes in axis_orders(&(0..shape.len()).collect::<Vec<_>>(), &fits) {
            let axis = part_axes[fused.axis];
            let stretch = &whole.lines[fused.axis].sums[start..start + shape[axis]];
            let candidates = match effort {
                Effort::Plain => peers.alike(axis, stretch, keys),
                Effort::Rotary => peers.alike_in_any_order(axis, stretch, keys),
            };
            for &place in candidates.iter().filter(|&&place| self.is_free(fused.side.other(), place)) {
                // This line says nothing of the order of the other axes, so the plainest is taken and checked later.
                if shape.len() <= 2 || found.iter().all(|part| part.place != place) {
                    found.extend(self.part(fused, stretch, place, &part_axes, effort));
                }
            }
        }
        found
    }

    /// The other side's tensor at `place`, if with its axes in this order it gives a `stretch` of the fused line.
    fn part(&self, fused: Fused, stretch: &[f32], place: usize, part_axes: &[usize], effort: Effort) -> Option<Part> {
        let measure = &self.profiles(fused.side.other())[place].lines[part_axes[fused.axis]];
        let likeness = match fused.side {
            Side::Source => LinePair { source: stretch, target: &measure.sums, measure }.likeness(effort)?,
            Side::Target => LinePair { source: &measure.sums, target: stretch, measure }.likeness(effort)?,
        };
        let (source, target, target_axis, axes) = match fused.side {
            Side::Source => (fused.place, place, part_axes[fused.axis], inverse(part_axes)),
            Side::Target => (place, fused.place, fused.axis, part_axes.to_vec()),
        };
        let rotary = likeness.rotary.map(|rotary| rotary.axis(target_axis));
        Some(Part { place, len: stretch.len(), pair: Pair { source, target, axes, rotary, error: likeness.error } })
    }
}

/// A tensor that may be the next part of a fused one.
struct Part {
    place: usize,
    /// Its length along the fused axis.
    len: usize,
    pair: Pair,
}

fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    for (place, &axis) in order.iter().enumerate() {
        inverse[axis] = place;
    }
    inverse
}
