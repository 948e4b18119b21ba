//! What is found: which source tensors make which target tensors, and how.

use alloc::{vec, vec::Vec};

use tensorkeep_core::base::Rotary;

/// A source tensor or a part of it, which makes a target tensor or a part of it.
#[derive(Clone)]
pub(super) struct Pair {
    /// A place in the source's profiles.
    pub(super) source: usize,
    /// A place in the target's profiles.
    pub(super) target: usize,
    /// For each axis of the target, the source's axis. A [`Link::Whole`] leaves out those of length 1.
    pub(super) axes: Vec<usize>,
    /// The reordering that follows, on an axis of the target.
    pub(super) rotary: Option<Rotary>,
    pub(super) error: f64,
}

impl Pair {
    pub(super) fn moves_axes(&self) -> bool {
        !self.axes.is_sorted()
    }

    /// Whether the values can't be said to prefer `best` to this.
    pub(super) fn rivals(&self, best: &Self) -> bool {
        self.error <= 2.0 * best.error
    }
}

#[derive(Clone)]
pub(super) enum Link {
    Whole(Pair),
    /// One source, cut along its `axis` into the targets.
    Split {
        axis: usize,
        parts: Vec<Pair>,
    },
    /// The sources, end to end along `axis` of one target.
    Join {
        axis: usize,
        parts: Vec<Pair>,
    },
}

impl Link {
    pub(super) fn pairs(&self) -> &[Pair] {
        match self {
            Self::Whole(pair) => core::slice::from_ref(pair),
            Self::Split { parts, .. } | Self::Join { parts, .. } => parts,
        }
    }
}

/// Axes beyond this many are tried only in their own order, since the orders grow as a factorial.
const MOST_AXES: usize = 5;

/// Each order of `axes` in which `fits(place, axis)` holds throughout, with their own order first.
pub(super) fn axis_orders(axes: &[usize], fits: &impl Fn(usize, usize) -> bool) -> Vec<Vec<usize>> {
    let mut orders = vec![Vec::new()];
    for place in 0..axes.len() {
        let choices = if axes.len() > MOST_AXES { &axes[place..=place] } else { axes };
        let mut longer = Vec::new();
        for order in &orders {
            for &axis in choices.iter().filter(|&&axis| !order.contains(&axis) && fits(place, axis)) {
                longer.push([&order[..], &[axis]].concat());
            }
        }
        orders = longer;
    }
    orders
}
