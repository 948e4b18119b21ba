//! Pairing whole tensors.

use alloc::{borrow::Cow, vec, vec::Vec};

use hashbrown::HashMap;

use super::{
    lines::{Effort, LinePair},
    link::{Link, Pair, axis_orders},
    peers::{Peers, widening},
    profile::Profile,
    search::Search,
};

/// The error that rounding alone can give one copy of a vector and not another.
const ROUNDING: f64 = 0.02;

impl Search<'_> {
    /// Links each target to the one source that is clearly its like, or else notes its rivals.
    pub(super) fn link_wholes(&mut self, effort: Effort) {
        // Tensors that can pair have the same long axes, in some order.
        let mut sources_by_size: HashMap<Vec<usize>, Vec<Peers<'_>>> = HashMap::new();
        for peers in Peers::of_each_shape(self.sources, |place| effort == Effort::Plain || !self.is_used[place]) {
            sources_by_size.entry(sizes(peers.first())).or_default().push(peers);
        }
        let mut found: Vec<Vec<Pair>> = Vec::new();
        for (place, target) in self.targets.iter().enumerate() {
            let is_open = !self.is_made[place] && self.rivals[place].is_empty();
            if let Some(sources) = sources_by_size.get(&sizes(target)).filter(|_| is_open) {
                found.push(widening(sources, |keys| self.pairs_for(place, sources, effort, keys), |pair| pair.error));
            }
        }

        let mut least_errors = vec![f64::INFINITY; self.sources.len()];
        for pair in found.iter().flatten() {
            least_errors[pair.source] = least_errors[pair.source].min(pair.error);
        }
        for mut pairs in found {
            // The norms of neighbouring layers can be much alike, so a vector doesn't take one that is another's.
            // A matrix may: an output layer and the embedding that it is tied to are often quantized differently.
            let is_vector = |pair: &Pair| pair.axes.len() < 2;
            pairs.retain(|pair| !is_vector(pair) || pair.error <= 2.0 * least_errors[pair.source] + ROUNDING);
            let Some(best) = pairs.iter().min_by(|a, b| a.error.total_cmp(&b.error)).cloned() else { continue };
            pairs.retain(|pair| self.is_rival(pair, &best));
            let target = best.target;
            if pairs.len() == 1 && !self.targets[target].is_constant {
                self.add(Link::Whole(best));
            } else {
                self.rivals[target] = pairs;
            }
        }
    }

    /// Every way in which one of `sources` makes the target.
    fn pairs_for(&self, target: usize, sources: &[Peers<'_>], effort: Effort, keys: usize) -> Vec<Pair> {
        let wanted = &self.targets[target];
        let long_axes = wanted.long_axes();
        let mut pairs = Vec::new();
        for peers in sources {
            for axes in orders(peers.first(), wanted) {
                let sources = candidates(peers, &axes, wanted, effort, keys);
                pairs.extend(
                    sources.iter().filter_map(|&source| self.compare(source, target, &axes, &long_axes, effort)),
                );
            }
        }
        pairs.sort_by_key(|pair| pair.source);
        pairs
    }

    /// Every way in which one source makes the target, with no reordering.
    pub(super) fn pairs_between(&self, source: usize, target: usize) -> Vec<Pair> {
        let (given, wanted) = (&self.sources[source], &self.targets[target]);
        let orders = if sizes(given) == sizes(wanted) { orders(given, wanted) } else { Vec::new() };
        let long_axes = wanted.long_axes();
        orders.iter().filter_map(|axes| self.compare(source, target, axes, &long_axes, Effort::Plain)).collect()
    }

    /// The pair, if every one of the source's `axes` is like its counterpart, and one at most needs reordering.
    fn compare(
        &self,
        source: usize,
        target: usize,
        axes: &[usize],
        long_axes: &[usize],
        effort: Effort,
    ) -> Option<Pair> {
        let likeness = |source_axis: usize, target_axis: usize, effort| {
            let (given, measure) = (&self.sources[source].lines[source_axis], &self.targets[target].lines[target_axis]);
            LinePair { source: &given.sums, target: &measure.sums, measure }.likeness(effort)
        };
        let lines = || axes.iter().copied().zip(long_axes.iter().copied());
        // Reordering one axis leaves the sums of the others alone, and those are quicker to compare.
        if effort == Effort::Rotary
            && axes.len() > 1
            && !lines().any(|(from, to)| likeness(from, to, Effort::Plain).is_some())
        {
            return None;
        }
        // A single number has no long axis.
        let mut error = if axes.is_empty() { likeness(0, 0, effort)?.error } else { 0.0 };
        let mut rotary = None;
        for (from, to) in lines() {
            let found = likeness(from, to, if rotary.is_some() { Effort::Plain } else { effort })?;
            error = error.max(found.error);
            rotary = rotary.or(found.rotary.map(|rotary| rotary.axis(to)));
        }
        Some(Pair { source, target, axes: axes.into(), rotary, error })
    }
}

/// The orders of the source's long axes that give the target's lengths.
fn orders(given: &Profile<'_>, wanted: &Profile<'_>) -> Vec<Vec<usize>> {
    let long_axes = wanted.long_axes();
    axis_orders(&given.long_axes(), &|place, axis| wanted.shape()[long_axes[place]] == given.shape()[axis])
}

/// Those of `peers` that are worth comparing with `wanted`, with their `axes` in this order.
fn candidates<'a>(
    peers: &'a Peers<'_>,
    axes: &[usize],
    wanted: &Profile<'_>,
    effort: Effort,
    keys: usize,
) -> Cow<'a, [usize]> {
    let lines = axes.iter().zip(wanted.long_axes()).map(|(&axis, own)| (axis, &wanted.lines[own].sums));
    let mut longest_first: Vec<_> = lines.collect();
    longest_first.sort_by_key(|(_, sums)| core::cmp::Reverse(sums.len()));
    match (effort, &longest_first[..]) {
        (_, []) => Cow::from(peers.nearest(wanted)),
        _ if wanted.is_constant => Cow::from(peers.nearest(wanted)),
        (Effort::Plain, [(axis, sums), ..]) => peers.alike(*axis, sums, keys),
        // One axis at most is reordered, so one of any two is not.
        (Effort::Rotary, [(axis, sums), (other_axis, other_sums), ..]) => {
            let mut places = [peers.alike(*axis, sums, keys), peers.alike(*other_axis, other_sums, keys)].concat();
            places.sort_unstable();
            places.dedup();
            places.into()
        }
        (Effort::Rotary, [(axis, sums)]) => peers.alike_in_any_order(*axis, sums, keys),
    }
}

fn sizes(profile: &Profile<'_>) -> Vec<usize> {
    let mut sizes: Vec<usize> = profile.shape().iter().copied().filter(|&len| len != 1).collect();
    sizes.sort_unstable();
    sizes
}
