//! Telling a wrong value from one that only the port records.
//!
//! Both have no like in the reference. But a wrong value spoils all that is computed from it, and after the other kind
//! the two runs agree again. So the outputs say whether there is a fault, and the way back from them says where.

use std::{collections::HashMap, iter::successors, ops::Range};

use super::align::{Alignment, Finding, Status};
use crate::{trace::Trace, view::View};

/// So many layers may take one input and agree after a wrong one, as the key and value do after the query.
const SIBLINGS: usize = 3;
/// Two different quantities are never this near by chance.
const NEAR_MISS: f64 = 5e-3;
/// How far past the last agreement the like of a wrong value is looked for.
const AHEAD: usize = 64;

/// How the outputs of the two runs stand to each other.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Together,
    /// The port has the reference's output, and makes something of another size from it.
    PortGoesOn,
    /// The port's output is a value of the reference, which makes something of another size from it, as a head does.
    ReferenceGoesOn,
    /// The same, but this later entry of the reference has the output's size. The port lacks a last step.
    StopsBefore(usize),
    /// This output of the port is wrong.
    Apart(usize),
}

impl Alignment<'_> {
    /// The port's first entry that is wrong.
    pub(super) fn first_difference(&self) -> Option<usize> {
        let from_outputs = match self.ending() {
            Ending::Apart(output) => Some(self.origin(output)),
            Ending::StopsBefore(_) => Some(self.port.outputs()[0]),
            _ => None,
        };
        from_outputs.into_iter().chain(self.first_evident()).min()
    }

    pub(super) fn ending(&self) -> Ending {
        let (reference, outputs) = (self.reference, self.port.outputs());
        let has_size = |place: usize, entry| reference.activation(place).count == self.port.activation(entry).count;
        let is_wrong = |&&output: &&usize| {
            self.is_unexplained(output) && reference.outputs().iter().any(|&other| has_size(other, output))
        };
        if let Some(&output) = outputs.iter().find(is_wrong) {
            return Ending::Apart(output);
        }

        let likes = || outputs.iter().filter_map(|&output| self.agreeing(output)).map(|pair| pair.reference);
        let result = reference.outputs()[0];
        let Some(furthest) = likes().max() else {
            return if self.is_explained[result] { Ending::PortGoesOn } else { Ending::Apart(outputs[0]) };
        };
        // A loss, or a class, may be the reference's by chance.
        if likes().all(|like| reference.activation(like).count < 4) && self.ends_astray(outputs[0]) {
            return Ending::Apart(outputs[0]);
        }
        if likes().any(|like| reference.outputs().contains(&like)) {
            return Ending::Together;
        }
        let is_skipped = |&place: &usize| has_size(place, outputs[0]) && (!self.is_explained[place] || place == result);
        (furthest + 1..reference.entries.len()).find(is_skipped).map_or(Ending::ReferenceGoesOn, Ending::StopsBefore)
    }

    fn ends_astray(&self, output: usize) -> bool {
        self.gap_before(output).filter(|&entry| !self.counterparts(entry).is_empty()).count() > SIBLINGS
    }

    /// Where the error of a wrong output began.
    fn origin(&self, output: usize) -> usize {
        let end = (0..output).find(|&entry| self.ends_wrong_tower(entry)).unwrap_or(output);
        let mut start = self.gap_before(end).start;
        while let Some(earlier) = self.gap_behind_siblings(start) {
            start = earlier.start;
        }
        // A value that had no like in the first block either is one that only the port records.
        let mut first_with_label = HashMap::new();
        for entry in 0..start {
            first_with_label.entry(label(self.port, entry)).or_insert(entry);
        }
        let is_own = |entry| first_with_label.get(&label(self.port, entry)).is_some_and(|&at| self.is_unexplained(at));
        let mut unexplained = (start..=end).filter(|&entry| self.is_unexplained(entry));
        let suspect = unexplained.clone().find(|&entry| !is_own(entry) && !self.counterparts(entry).is_empty());
        let wrong = suspect.or(unexplained.next()).unwrap_or(end);
        self.onset(successors(Some(wrong), |&entry| self.wrong_input(entry)).last().unwrap_or(wrong))
    }

    /// The input of the layer that gave an entry, if that was wrong already.
    fn wrong_input(&self, entry: usize) -> Option<usize> {
        let input = *self.port.call_of(entry).inputs.as_ref()?.first()?;
        (input < entry && self.is_unexplained(input) && !self.counterparts(input).is_empty()).then_some(input)
    }

    /// A fault that is hardly above the rounding may pass for it, or be hidden by a residual, until a few values on.
    fn onset(&self, wrong: usize) -> usize {
        let Some(error) = self.error(wrong) else { return wrong };
        let is_at_edge = |&entry: &usize| {
            let Finding { status, nearest, limit, .. } = &self.findings[entry];
            match status {
                Status::Agrees => nearest.as_ref().is_some_and(|pair| pair.error > (0.75 * limit).max(0.5 * error)),
                Status::Unexplained => self.like_in_block_before(entry).is_some(),
                Status::Neutral => false,
            }
        };
        (wrong.saturating_sub(SIBLINGS)..wrong).find(is_at_edge).unwrap_or(wrong)
    }

    /// Whether `entry` is the last of some wrong values, after which the runs agree only as they start on another input.
    fn ends_wrong_tower(&self, entry: usize) -> bool {
        let next = self.findings.get(entry + 1).filter(|next| next.status == Status::Agrees);
        let Some(resumed) = next.and_then(|next| next.nearest.as_ref()).filter(|_| self.is_unexplained(entry)) else {
            return false;
        };
        let reference = self.reference;
        let starts_afresh = |&place: &usize| {
            let inputs = reference.call_of(place).inputs.as_ref();
            !reference.is_between_layers(place)
                && inputs.is_some_and(|inputs| inputs.iter().all(|&input| reference.entries[input].is_given()))
        };
        let start = (self.findings[entry].anchor + 1..=resumed.reference).rfind(starts_afresh);
        start.is_some_and(|start| self.counterparts(entry).iter().any(|&like| like < start))
    }

    /// The entries up to `end` since the last that agrees.
    fn gap_before(&self, end: usize) -> Range<usize> {
        let last = (0..end).rfind(|&entry| self.findings[entry].status == Status::Agrees);
        last.map_or(0, |last| last + 1)..end
    }

    /// The gap before the one at `start`, if all that agrees between them may be layers that didn't use it.
    fn gap_behind_siblings(&self, start: usize) -> Option<Range<usize>> {
        let mut siblings = 0;
        for entry in (0..start).rev() {
            if self.is_unexplained(entry) {
                let gap = self.gap_before(entry + 1);
                return gap.clone().any(|entry| !self.counterparts(entry).is_empty()).then_some(gap);
            }
            if self.findings[entry].status == Status::Agrees {
                let like = self.agreeing(entry)?.reference;
                let is_mixed = |trace: &Trace, entry| trace.is_between_layers(entry) && !trace.is_rearranged(entry);
                if is_mixed(self.port, entry) || is_mixed(self.reference, like) {
                    return None;
                }
                // Only where the port doesn't record a layer's input is it a guess that the layer didn't use the gap.
                match &self.port.call_of(entry).inputs {
                    Some(inputs) if inputs.iter().any(|&input| self.is_unexplained(input)) => return None,
                    Some(_) => {}
                    None if siblings == SIBLINGS => return None,
                    None => siblings += 1,
                }
            }
        }
        None
    }

    /// The first entry that is plainly wrong, even if its error is lost in the rounding by the end.
    fn first_evident(&self) -> Option<usize> {
        let mut by_label: HashMap<_, Vec<usize>> = HashMap::new();
        for entry in 0..self.findings.len() {
            by_label.entry(label(self.port, entry)).or_default().push(entry);
        }
        // The same spot agrees in every block before, or in most of all.
        let is_odd_one = |entry: usize| {
            let alike = &by_label[&label(self.port, entry)];
            let agrees = |&&other: &&usize| self.findings[other].status == Status::Agrees;
            let first_other = alike.iter().find(|other| !agrees(other));
            (first_other == Some(&entry) && alike[0] != entry) || 2 * alike.iter().filter(agrees).count() >= alike.len()
        };
        (0..self.findings.len()).filter(|&entry| self.is_unexplained(entry)).find(|&entry| {
            let limit = self.findings[entry].limit;
            self.starts_drift(entry)
                || self.error(entry).is_some_and(|error| {
                    error > 2.0 * limit && (error < NEAR_MISS || (is_odd_one(entry) && !self.is_reordered(entry)))
                })
        })
    }

    /// Whether several values in a row, from `entry` on, are each just a little off one that only the reference has.
    fn starts_drift(&self, entry: usize) -> bool {
        let is_off = |entry: usize| {
            let nearest = self.findings.get(entry).and_then(|finding| finding.nearest.as_ref());
            nearest.is_some_and(|pair| {
                let (own, other) = (self.port.activation(entry), self.reference.activation(pair.reference));
                self.is_unexplained(entry) && own.count == other.count && !self.is_explained[pair.reference]
            })
        };
        (entry..=entry + SIBLINGS).all(is_off)
    }

    /// Whether the reference may have an entry's values in another order, as with a layer's units permuted.
    fn is_reordered(&self, entry: usize) -> bool {
        let (own, limit) = (&self.port.activation(entry).statistics, self.findings[entry].limit);
        self.counterparts(entry).iter().any(|&place| self.reference.activation(place).statistics.are_alike(own, limit))
    }

    pub(super) fn is_unexplained(&self, entry: usize) -> bool {
        self.findings[entry].status == Status::Unexplained
    }

    /// The reference's entries that an unexplained one may be a wrong version of, with the likeliest first.
    pub(super) fn counterparts(&self, entry: usize) -> Vec<usize> {
        let (reference, finding) = (self.reference, &self.findings[entry]);
        let has_size = |&place: &usize| reference.activation(place).count == self.port.activation(entry).count;
        let next_like = (entry + 1..self.findings.len()).take(AHEAD).find_map(|later| self.agreeing(later));
        let end = next_like.map_or(finding.anchor + AHEAD, |pair| pair.reference.max(finding.anchor) + SIBLINGS);
        let around = finding.anchor.saturating_sub(SIBLINGS)..end.min(reference.entries.len());
        let mut around: Vec<usize> = around.take(AHEAD).filter(has_size).collect();
        around.sort_by_key(|&place| !self.have_same_input(entry, place));

        let outputs = reference.outputs().iter().copied().filter(|_| self.port.outputs().contains(&entry));
        let nearest = finding.nearest.iter().map(|pair| pair.reference);
        let mut all: Vec<usize> = nearest.chain(outputs.filter(has_size)).chain(around).collect();
        all.retain(|&place| !self.is_explained[place]);
        if let Some(usual) = self.like_in_block_before(entry).map(|place| label(reference, place)) {
            all.sort_by_cached_key(|&place| label(reference, place) != usual);
        }
        all
    }

    fn like_in_block_before(&self, entry: usize) -> Option<usize> {
        let own = label(self.port, entry);
        let earlier = (entry.saturating_sub(AHEAD)..entry).rfind(|&earlier| label(self.port, earlier) == own)?;
        Some(self.agreeing(earlier)?.reference)
    }

    /// Whether two entries are the outputs of layers of one depth that were given the same value.
    fn have_same_input(&self, entry: usize, place: usize) -> bool {
        let input = |trace: &Trace, entry: usize| {
            trace.call_of(entry).inputs.as_ref()?.first().copied().filter(|_| !trace.entries[entry].is_input)
        };
        let like = input(self.port, entry).and_then(|input| self.agreeing(input)).map(|pair| pair.reference);
        like.is_some()
            && like == input(self.reference, place)
            && self.port.is_between_layers(entry) == self.reference.is_between_layers(place)
    }

    /// An entry's error against its like, or against its likeliest counterpart.
    pub(super) fn error(&self, entry: usize) -> Option<f64> {
        match self.agreeing(entry) {
            Some(pair) => Some(pair.error),
            None => self.error_against(entry, *self.counterparts(entry).first()?),
        }
    }

    pub(super) fn error_against(&self, entry: usize, place: usize) -> Option<f64> {
        match self.findings[entry].nearest.as_ref().filter(|pair| pair.reference == place) {
            Some(pair) => Some(pair.error),
            None => View::default().error_below(
                f64::INFINITY,
                self.reference.activation(place),
                self.port.activation(entry),
            ),
        }
    }
}

/// What the entries at one spot of repeated blocks have in common.
fn label(trace: &Trace, entry: usize) -> (Vec<&str>, bool) {
    let words = trace.call_of(entry).name.split('.').filter(|word| word.parse::<usize>().is_err());
    (words.collect(), trace.entries[entry].is_input)
}
