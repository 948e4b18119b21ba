//! The tensors of one shape, indexed so that a search among thousands of experts looks at only a few.
//!
//! A line's key is the outcome of some comparisons between its first sums. Rounding flips few of those, so a line and
//! its copy share at least one of many keys, and unrelated lines seldom do. One that is missed is left unmatched.

use alloc::{borrow::Cow, vec::Vec};
use core::cell::OnceCell;

use tensorkeep_core::base::IndexMap;

use super::{
    lines::{GLANCE, reordered_starts},
    profile::Profile,
};

/// Up to this many tensors are simply all compared.
const FEW: usize = 128;
/// With this many keys a line, about one in ten thousand copies that were quantized to two bits is missed.
const KEYS: usize = 32;
/// These are enough to find a copy with an error of up to [`CLOSE`], as a cast leaves, and all its rivals.
const FIRST_KEYS: usize = 4;
const CLOSE: f64 = 0.01;
/// Thousands of tensors can be all zeros. Of those that would do equally well, only a name can choose.
const NEAREST: usize = 64;
/// Fewer sums have too few orders to tell lines apart.
const SHORTEST_LINE: usize = 6;

pub(super) struct Peers<'a> {
    profiles: &'a [Profile<'a>],
    /// Those of this shape, in order.
    places: Vec<usize>,
    /// For each axis, a table for each key.
    indexes: Vec<[OnceCell<Table>; KEYS]>,
    /// The places, in the order of the sums of all their values.
    by_total: OnceCell<Vec<usize>>,
}

/// The places, in the order of one of their keys.
struct Table {
    /// The sums that each bit of the key compares.
    comparisons: Vec<[usize; 2]>,
    keys: Vec<u32>,
    places: Vec<usize>,
}

impl<'a> Peers<'a> {
    /// The profiles whose places pass `filter`, by shape.
    pub(super) fn of_each_shape(profiles: &'a [Profile<'a>], filter: impl Fn(usize) -> bool) -> Vec<Self> {
        let mut by_shape: IndexMap<&[usize], Vec<usize>> = IndexMap::default();
        for place in (0..profiles.len()).filter(|&place| filter(place)) {
            by_shape.entry(profiles[place].shape()).or_default().push(place);
        }
        let peers = |(shape, places): (&[usize], _)| Self {
            profiles,
            places,
            indexes: shape.iter().map(|_| Default::default()).collect(),
            by_total: OnceCell::new(),
        };
        by_shape.into_iter().map(peers).collect()
    }

    pub(super) fn first(&self) -> &'a Profile<'a> {
        &self.profiles[self.places[0]]
    }

    /// The places whose line along `axis` may be like `sums`, by so many `keys`, in order.
    pub(super) fn alike(&self, axis: usize, sums: &[f32], keys: usize) -> Cow<'_, [usize]> {
        if self.places.len() <= FEW || sums.len() < SHORTEST_LINE {
            return Cow::from(&self.places);
        }
        let find = |number: usize| self.indexes[axis][number].get_or_init(|| self.table(axis, number)).find(sums);
        // Constant tensors can be thousands, and all have the same keys.
        if sums.iter().all(|&sum| sum == sums[0]) {
            return Cow::from(find(0));
        }
        let mut places: Vec<usize> = (0..keys).flat_map(find).copied().collect();
        places.sort_unstable();
        places.dedup();
        places.into()
    }

    /// Like [`alike`](Self::alike), for a line whose rotary rows may be in the other order.
    pub(super) fn alike_in_any_order(&self, axis: usize, sums: &[f32], keys: usize) -> Cow<'_, [usize]> {
        if self.places.len() <= FEW {
            return Cow::from(&self.places);
        }
        let mut places = self.alike(axis, sums, keys).into_owned();
        for start in reordered_starts(sums) {
            let starts_so = |&&place: &&usize| self.profiles[place].lines[axis].starts_like(&start);
            places.extend(self.alike(axis, &start, keys).iter().filter(starts_so));
        }
        places.sort_unstable();
        places.dedup();
        places.into()
    }

    /// For a constant tensor, such as a scalar, whose lines say nothing: the places whose values add up most like its own.
    pub(super) fn nearest(&self, wanted: &Profile<'_>) -> &[usize] {
        if self.places.len() <= FEW {
            return &self.places;
        }
        let total = |place: usize| self.profiles[place].total;
        let by_total = self.by_total.get_or_init(|| {
            let mut places = self.places.clone();
            places.sort_by(|&a, &b| total(a).total_cmp(&total(b)));
            places
        });
        let middle = by_total.partition_point(|&place| total(place) < wanted.total);
        &by_total[middle.saturating_sub(NEAREST)..by_total.len().min(middle + NEAREST)]
    }

    fn table(&self, axis: usize, number: usize) -> Table {
        let len = self.first().shape()[axis].min(GLANCE);
        let mut state = number as u64;
        let mut random_below = |bound: usize| {
            state = state.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
            (state % bound as u64) as usize
        };
        let comparison = |_| {
            let first = random_below(len);
            [first, (first + 1 + random_below(len - 1)) % len]
        };
        // About as many keys as lines.
        let comparisons: Vec<_> = (0..self.places.len().ilog2()).map(comparison).collect();
        let keyed = |&place: &usize| (key(&comparisons, &self.profiles[place].lines[axis].sums), place);
        let mut entries: Vec<_> = self.places.iter().map(keyed).collect();
        entries.sort_unstable();
        let (keys, places) = entries.into_iter().unzip();
        Table { comparisons, keys, places }
    }
}

/// What `search` finds among `groups`. It is given a number of keys: first a few, and all if those find nothing close.
pub(super) fn widening<T>(groups: &[Peers<'_>], search: impl Fn(usize) -> Vec<T>, error: fn(&T) -> f64) -> Vec<T> {
    if groups.iter().any(|peers| peers.places.len() > FEW) {
        let found = search(FIRST_KEYS);
        if found.iter().any(|one| error(one) <= CLOSE) {
            return found;
        }
    }
    search(KEYS)
}

impl Table {
    fn find(&self, sums: &[f32]) -> &[usize] {
        let wanted = key(&self.comparisons, sums);
        let start = self.keys.partition_point(|&key| key < wanted);
        let count = self.keys[start..].partition_point(|&key| key == wanted);
        &self.places[start..start + count]
    }
}

fn key(comparisons: &[[usize; 2]], sums: &[f32]) -> u32 {
    comparisons.iter().fold(0, |key, &[first, second]| key << 1 | u32::from(sums[first] > sums[second]))
}
