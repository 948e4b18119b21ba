//! Telling of the tensors of a GGUF that was written, or that became a folder.

use std::io::{self, Write};

use indexmap::IndexMap;
use tensorkeep::{
    GgufTensor, Saved,
    text::{Escaped, fold},
};

use crate::terminal::{self, Count};

const WORST: usize = 5;

/// Whether the tensors that were written are others than the input's.
pub(super) fn is_involved(saved: &Saved) -> bool {
    written(saved).next().is_some()
}

/// The name and the type of each.
fn written(saved: &Saved) -> impl Iterator<Item = (&String, String)> {
    let to_gguf = saved.gguf_tensors.iter().map(|tensor| (&tensor.name, tensor.stored_as.to_string()));
    to_gguf.chain(saved.converted.iter().map(|tensor| (&tensor.name, tensor.dtype.to_string())))
}

/// Such as `272 tensors (166 Q5_0, 61 F32, 16 Q4_K)`.
pub(super) fn summary(saved: &Saved) -> Option<String> {
    let mut counts: IndexMap<String, usize, std::hash::RandomState> = IndexMap::default();
    written(saved).for_each(|(_, kind)| *counts.entry(kind).or_default() += 1);
    let total = Count(counts.values().sum(), "tensor");
    counts.sort_by(|_, first, _, second| second.cmp(first));
    let counts: Vec<String> = counts.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    is_involved(saved).then(|| format!("{total} ({})", counts.join(", ")))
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
pub(super) fn write_plan(out: &mut impl Write, saved: &Saved) -> io::Result<()> {
    let lines = fold(written(saved).map(|(name, kind)| (name, format!(": {kind}"))));
    lines.iter().try_for_each(|line| writeln!(out, "{}", Escaped(&line.text)))?;
    out.flush()
}
