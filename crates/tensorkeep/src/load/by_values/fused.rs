//! Finding the tensors of one side that lie end to end in a tensor of the other.

use alloc::{vec, vec::Vec};

use super::{
    lines::{Effort, LinePair},
    link::{Link, Pair, axis_orders},
    profile::Profile,
    search::Search,
};

/// Which side has the fused tensor.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Source,
    Target,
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
            for (place, whole) in self.profiles(side).iter().enumerate() {
                let rank = whole.shape().len();
                if !has_rank(rank) || whole.is_constant || !self.is_free(side, place) {
                    continue;
                }
                if let Some(link) = (0..rank).find_map(|axis| self.tile(Fused { side, place, axis }, effort)) {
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
    fn tile(&self, fused: Fused, effort: Effort) -> Option<Link> {
        let other_side = if fused.side == Side::Source { Side::Target } else { Side::Source };
        let others = self.profiles(other_side);
        let len = self.profiles(fused.side)[fused.place].shape()[fused.axis];
        let (mut parts, mut taken, mut start) = (Vec::new(), Vec::new(), 0);
        while start < len {
            let free = (0..others.len()).filter(|place| self.is_free(other_side, *place) && !taken.contains(place));
            let found: Vec<Part> = free.flat_map(|place| self.parts_at(fused, start, place, effort)).collect();
            let best = found.iter().min_by(|a, b| a.pair.error.total_cmp(&b.pair.error))?;
            if found.iter().filter(|part| part.pair.rivals(&best.pair)).count() > 1 {
                return None;
            }
            start += best.len;
            taken.push(best.place);
            parts.push(best.pair.clone());
        }
        let axis = fused.axis;
        Some(if fused.side == Side::Source { Link::Split { axis, parts } } else { Link::Join { axis, parts } })
    }

    /// Every way in which the other side's tensor at `place` is the part of `fused` from `start`.
    fn parts_at(&self, fused: Fused, start: usize, place: usize, effort: Effort) -> Vec<Part> {
        let (source, target) = if fused.side == Side::Source { (fused.place, place) } else { (place, fused.place) };
        let (given, wanted) = (&self.sources[source], &self.targets[target]);
        let (whole, part) = if fused.side == Side::Source { (given, wanted) } else { (wanted, given) };
        let is_smaller = part.tensor.element_count() < whole.tensor.element_count();
        if part.shape().len() != whole.shape().len() || !is_smaller {
            return Vec::new();
        }

        let fits = |whole_axis: usize, part_axis: usize| {
            let (whole_len, part_len) = (whole.shape()[whole_axis], part.shape()[part_axis]);
            if whole_axis == fused.axis { part_len <= whole_len - start } else { part_len == whole_len }
        };
        let mut found = Vec::new();
        for part_axes in axis_orders(&(0..part.shape().len()).collect::<Vec<_>>(), &fits) {
            let measure = &part.lines[part_axes[fused.axis]];
            let len = measure.sums.len();
            let stretch = &whole.lines[fused.axis].sums[start..start + len];
            let (lines, target_axis, axes) = match fused.side {
                Side::Source => (
                    LinePair { source: stretch, target: &measure.sums, measure },
                    part_axes[fused.axis],
                    inverse(&part_axes),
                ),
                Side::Target => (LinePair { source: &measure.sums, target: stretch, measure }, fused.axis, part_axes),
            };
            if let Some(likeness) = lines.likeness(effort) {
                let rotary = likeness.rotary.map(|rotary| rotary.axis(target_axis));
                found.push(Part { place, len, pair: Pair { source, target, axes, rotary, error: likeness.error } });
                // This line says nothing of the order of the other axes, so the plainest is taken and checked later.
                if part.shape().len() > 2 {
                    break;
                }
            }
        }
        found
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
