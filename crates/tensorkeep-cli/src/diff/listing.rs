//! The findings for people: the largest changes first, with repeated layers folded.

use std::io::{self, Write};

use tensorkeep::{
    Diff, Distance, Tensor, TensorDiff,
    text::{Escaped, fold},
};

use super::{labelled, word_for};
use crate::terminal::Count;

pub(super) fn write(out: &mut impl Write, diff: &Diff) -> io::Result<()> {
    let findings = diff.ranked();

    // The figures are no part of what is folded, so a folded line has those of its first tensor, the largest.
    for line in fold(findings.iter().map(|finding| (heading(finding), layout(finding)))) {
        let largest = findings[line.first];
        write!(out, "{}", Escaped(&line.text))?;
        if let (Some(distance), Some(tensor)) = (largest.distance, &largest.first) {
            if line.count > 1 {
                write!(out, "; the largest of {} is {}", line.count, Escaped(tensor.name()))?;
            }
            write_figures(out, distance)?;
        }
        writeln!(out)?;
    }
    writeln!(out, "{} the same, {} different", Count(diff.same, "tensor"), findings.len())?;
    out.flush()
}

fn has_nans(distance: Distance) -> bool {
    distance.first_nans > 0 || distance.second_nans > 0
}

fn heading(finding: &TensorDiff) -> String {
    let name = both(finding, |tensor| tensor.name().into());
    format!("{:10}  {}", word_for(finding.difference), labelled(&name, finding.parameter.as_deref()))
}

/// It tells of NaNs too, so that no tensor with them is folded among those without.
fn layout(finding: &TensorDiff) -> String {
    let dtype = both(finding, |tensor| tensor.dtype().to_string());
    let shape = both(finding, |tensor| format!("{:?}", tensor.shape()));
    let nans = match finding.distance.map(|distance| (distance.first_nans, distance.second_nans)) {
        Some((1.., 1..)) => ", NaN in A and in B",
        Some((1.., 0)) => ", NaN in A",
        Some((0, 1..)) => ", NaN in B",
        _ => "",
    };
    format!(": {dtype} {shape}{nans}")
}

/// What both sides have, or else `first -> second`.
fn both(finding: &TensorDiff, field: fn(&Tensor) -> String) -> String {
    let mut sides: Vec<_> = [&finding.first, &finding.second].into_iter().flatten().map(field).collect();
    sides.dedup();
    sides.join(" -> ")
}

fn write_figures(out: &mut impl Write, distance: Distance) -> io::Result<()> {
    let Distance { max_absolute, max_relative, cosine, outside, first_nans, second_nans, .. } = distance;
    if has_nans(distance) {
        return write!(out, ", {outside} outside the tolerance, {} of them NaN", first_nans + second_nans);
    }
    write!(out, ", relative change {:.3e}, norm ×{:.4}", distance.relative_change, distance.norm_ratio)?;
    write!(out, ", {outside} outside the tolerance")?;
    write!(out, ", max abs {max_absolute:.3e}, max rel {max_relative:.3e}, cosine {cosine:.6}")
}
