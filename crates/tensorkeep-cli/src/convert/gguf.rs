//! Telling of the tensors of a GGUF that was written.

use std::io::{self, Write};

use indexmap::IndexMap;
use tensorkeep::{
    GgufTensor,
    text::{Escaped, fold},
};

use crate::terminal::{self, Count};

const WORST: usize = 5;

/// Such as `272 tensors (166 Q5_0, 61 F32, 16 Q4_K)`.
pub(super) fn summary(tensors: &[GgufTensor]) -> String {
    let mut counts: IndexMap<&str, usize, std::hash::RandomState> = IndexMap::default();
    tensors.iter().for_each(|tensor| *counts.entry(&tensor.stored_as).or_default() += 1);
    counts.sort_by(|_, first, _, second| second.cmp(first));
    let counts: Vec<String> = counts.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    format!("{} ({})", Count(tensors.len(), "tensor"), counts.join(", "))
}

pub(super) fn tell_of_errors(tensors: &[GgufTensor]) {
    let mut measured: Vec<_> = tensors.iter().filter_map(|tensor| Some((tensor.error?, tensor))).collect();
    measured.sort_by(|(first, _), (second, _)| second.total_cmp(first));
    let Some((median, _)) = measured.get(measured.len() / 2) else { return };
    terminal::say(format_args!("the median error of a quantized tensor is {:.2}%, and the worst are:", median * 100.0));
    for (error, GgufTensor { name, stored_as, .. }) in measured.iter().take(WORST) {
        terminal::say(format_args!("{:>7.2}%  {stored_as}  {}", error * 100.0, Escaped(name)));
    }
}

/// A line for each tensor, with repeated layers folded.
pub(super) fn write_plan(out: &mut impl Write, tensors: &[GgufTensor]) -> io::Result<()> {
    let lines = fold(tensors.iter().map(|tensor| (&tensor.name, format!(": {}", tensor.stored_as))));
    lines.iter().try_for_each(|line| writeln!(out, "{}", Escaped(&line.text)))?;
    out.flush()
}
