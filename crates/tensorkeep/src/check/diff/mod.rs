//! Comparing the tensors of two checkpoints.
//!
//! Each step reads all the tensors that it needs as one stream, so that a remote file is fetched ahead.

mod moved;
mod unnamed;

use alloc::{string::String, vec, vec::Vec};

use tensorkeep_core::{
    base::{ErrorKind, Result},
    tensor::{Encoding, Tensor, read},
};
use tensorkeep_measure::{
    Distance, Purpose, Tolerance,
    pairs::{self, Comparison, Pair, are_comparable, have_same_bits},
};

use crate::checkpoint::Checkpoint;

/// How the tensors of a second checkpoint differ from those of a first.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Diff {
    /// How many have the same name, type and shape, and values within the tolerance.
    pub same: usize,
    /// The others: those of the first in its order, then those that only the second has.
    pub different: Vec<TensorDiff>,
}

impl Diff {
    /// Those that differ, the most telling first: any that are not finite on one side, then weights and then an
    /// optimizer's state by their relative change, then those whose values were not compared, and counters last.
    pub fn ranked(&self) -> Vec<&TensorDiff> {
        let tier = |tensor: &TensorDiff| {
            let is_counter = tensor.purpose == Purpose::Counter;
            let has_nans = tensor.distance.is_some_and(|distance| distance.first_nans + distance.second_nans > 0);
            let is_finite = tensor.distance.is_none_or(|distance| distance.max_absolute.is_finite());
            (is_counter, !has_nans, is_finite, tensor.distance.is_none(), tensor.purpose)
        };
        // What began as zeros has changed by all that it is now, and no more.
        let size = |tensor: &TensorDiff| match tensor.distance.map_or(0.0, |distance| distance.relative_change) {
            change if change.is_finite() => change,
            _ => 1.0,
        };
        let mut ranked: Vec<_> = self.different.iter().collect();
        ranked.sort_by(|a, b| tier(a).cmp(&tier(b)).then(size(b).total_cmp(&size(a))));
        ranked
    }
}

/// One tensor that differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TensorDiff {
    /// It in the first checkpoint.
    pub first: Option<Tensor>,
    /// It in the second.
    pub second: Option<Tensor>,
    /// The main thing that happened to it.
    pub difference: Difference,
    /// How far apart the values are, where the shapes let them be compared.
    pub distance: Option<Distance>,
    /// What it is for.
    pub purpose: Purpose,
    /// For an optimizer's state, the name of [its parameter](crate::Purposes::parameter).
    pub parameter: Option<String>,
}

impl TensorDiff {
    fn new(first: Option<Tensor>, second: Option<Tensor>, difference: Difference, distance: Option<Distance>) -> Self {
        Self { first, second, difference, distance, purpose: Purpose::Weight, parameter: None }
    }
}

/// What happened to a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Difference {
    /// Only the second checkpoint has it.
    Added,
    /// Only the first has it.
    Removed,
    /// It has the same bits under another name.
    Renamed,
    /// It has the same bits, transposed, and perhaps another name.
    Transposed,
    /// It has another shape.
    Reshaped,
    /// It has another element type, and values within the tolerance.
    Retyped,
    /// Its values are not within the tolerance, or only one side has any.
    Changed,
}

impl Checkpoint {
    /// Compares tensors with those of `second`, streaming both.
    ///
    /// Tensors and arrays that lie among the values count too, under their paths. Other values and metadata don't.
    /// Between two ONNX models, so do the constants of their graphs.
    pub fn diff(&self, second: &Self, tolerance: Tolerance) -> Result<Diff> {
        let (our_values, their_values) = (self.values(), second.values());
        let ours = unnamed::with_unnamed_tensors(self, our_values)?;
        let mut diff = ours.diff_named(&unnamed::with_unnamed_tensors(second, their_values)?, tolerance)?;
        unnamed::compare_raw_arrays(our_values, their_values, &mut diff)?;
        unnamed::compare_graph_literals(self, second, tolerance, &mut diff)?;
        let purposes = [self.purposes(), second.purposes()];
        for found in &mut diff.different {
            let mut sides = purposes.iter().zip([&found.first, &found.second]);
            if let Some((purposes, Some(tensor))) = sides.find(|(_, tensor)| tensor.is_some()) {
                (found.purpose, found.parameter) = (purposes.of(tensor), purposes.parameter(tensor).map(String::from));
            }
        }
        Ok(diff)
    }

    /// Compares only what a save writes as tensors.
    pub(crate) fn diff_named(&self, second: &Self, tolerance: Tolerance) -> Result<Diff> {
        let mut findings = Findings::new(self, second);
        findings.compare_namesakes(tolerance)?;
        findings.find_transposed_namesakes()?;
        findings.find_moved(Difference::Renamed, |tensor| Some(tensor.clone()))?;
        findings.find_moved(Difference::Transposed, transposed)?;
        Ok(findings.into_diff())
    }
}

struct Findings<'a> {
    /// One for each tensor of the first checkpoint.
    list: Vec<Finding<'a>>,
    /// The tensors of the second that belong to none of them.
    added: Vec<&'a Tensor>,
}

struct Finding<'a> {
    first: &'a Tensor,
    second: Option<&'a Tensor>,
    /// None while they are the same.
    difference: Option<Difference>,
    distance: Option<Distance>,
    may_be_transposed: bool,
}

impl<'a> Findings<'a> {
    fn new(first: &'a Checkpoint, second: &'a Checkpoint) -> Self {
        let finding = |first: &'a Tensor| {
            let second = second.get(first.name());
            let difference = second.is_none().then_some(Difference::Removed);
            Finding { first, second, difference, distance: None, may_be_transposed: false }
        };
        let added = second.tensors().iter().filter(|tensor| !first.contains(tensor.name()));
        Self { list: first.tensors().iter().map(finding).collect(), added: added.collect() }
    }

    fn compare_namesakes(&mut self, tolerance: Tolerance) -> Result<()> {
        let (mut places, mut pairs) = (Vec::new(), Vec::new());
        for (place, finding) in self.list.iter_mut().enumerate() {
            let (first, Some(second)) = (finding.first, finding.second) else { continue };
            if first.shape != second.shape {
                finding.difference = Some(Difference::Reshaped);
                finding.may_be_transposed = true;
            } else if !are_comparable([first, second]) {
                finding.difference = (!are_same_without_values([first, second])?).then_some(Difference::Changed);
            } else if !first.is_same_view_as(second) {
                places.push(place);
                pairs.push([first, second]);
            }
        }
        pairs::compare(&pairs, tolerance, |index, comparison| {
            self.list[places[index]].judge(pairs[index], comparison, tolerance);
        })
    }

    fn find_transposed_namesakes(&mut self) -> Result<()> {
        let mut suspects = Vec::new();
        for finding in self.list.iter_mut().filter(|finding| finding.may_be_transposed) {
            if let (Some(turned), Some(second)) = (transposed(finding.first), finding.second)
                && turned.dtype == second.dtype
                && are_comparable([&turned, second])
            {
                suspects.push((finding, turned, second));
            }
        }
        let pairs: Vec<_> = suspects.iter().map(|(_, turned, second)| [turned, *second]).collect();
        let verdicts = have_same_bits(&pairs)?;
        for ((finding, ..), is_transposed) in suspects.into_iter().zip(verdicts) {
            if is_transposed {
                finding.difference = Some(Difference::Transposed);
                finding.distance = None;
            }
        }
        Ok(())
    }

    /// Pairs each removed tensor with an added one that has the bits of its `arranged` form.
    fn find_moved(&mut self, how: Difference, arranged: fn(&Tensor) -> Option<Tensor>) -> Result<()> {
        let removed = self.list.iter_mut().filter(|finding| finding.second.is_none());
        let (sought, removed): (Vec<_>, Vec<_>) =
            removed.filter_map(|finding| Some((arranged(finding.first)?, finding))).unzip();
        let copies = moved::find_copies(&sought.iter().collect::<Vec<_>>(), &self.added)?;

        let mut is_taken = vec![false; self.added.len()];
        for (finding, copy) in removed.into_iter().zip(copies) {
            let Some(place) = copy else { continue };
            finding.second = Some(self.added[place]);
            finding.difference = Some(how);
            is_taken[place] = true;
        }
        let mut is_taken = is_taken.into_iter();
        self.added.retain(|_| is_taken.next() == Some(false));
        Ok(())
    }

    fn into_diff(self) -> Diff {
        let mut diff = Diff::default();
        for Finding { first, second, difference, distance, .. } in self.list {
            let Some(difference) = difference else {
                diff.same += 1;
                continue;
            };
            diff.different.push(TensorDiff::new(Some(first.clone()), second.cloned(), difference, distance));
        }
        for tensor in self.added {
            diff.different.push(TensorDiff::new(None, Some(tensor.clone()), Difference::Added, None));
        }
        diff
    }
}

impl Finding<'_> {
    /// Says what it means that the types or the bits of a pair differ.
    fn judge(&mut self, [first, second]: Pair<'_>, comparison: Comparison, tolerance: Tolerance) {
        let distance = comparison.sums.map(|sums| sums.distance());
        let is_inexact = comparison.integers_differ && tolerance == Tolerance::default();
        if is_inexact || distance.is_none_or(|distance| distance.outside > 0) {
            self.difference = Some(Difference::Changed);
            self.distance = distance;
            self.may_be_transposed = comparison.sums.is_some_and(|sums| sums.may_be_rearranged());
        } else if first.dtype != second.dtype {
            self.difference = Some(Difference::Retyped);
            self.distance = distance;
        }
    }
}

/// Whether both are meta tensors of one type, or have the same raw parts of an encoding that can't be decoded.
fn are_same_without_values([first, second]: Pair<'_>) -> Result<bool> {
    let [ours, theirs] = [first, second].map(|tensor| tensor.encoding().map_or(&[][..], Encoding::parts));
    if first.has_data() || second.has_data() || first.dtype != second.dtype || ours.len() != theirs.len() {
        return Ok(false);
    }
    // Values that are there but can't be read may well differ.
    let is_meta =
        |tensor: &Tensor| tensor.check_readable().is_err_and(|error| matches!(error.kind(), ErrorKind::NoData));
    if ours.is_empty() {
        return Ok(is_meta(first) && is_meta(second));
    }
    // An encoding that is only listed may have no bytes to go by.
    if first.element_count() > 0 && ours.iter().all(|part| part.byte_len() == 0) {
        return Ok(false);
    }
    for (ours, theirs) in ours.iter().zip(theirs) {
        if !read::same_bits(ours, theirs)? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn transposed(tensor: &Tensor) -> Option<Tensor> {
    tensor.clone().permute(&[1, 0]).ok()
}
