//! Telling what a conversion does with every tensor.

use std::io::{self, Write};

use tensorkeep::{
    Change, Checkpoint, Saved,
    text::{Escaped, fold},
};

use crate::terminal::{self, Count};

/// One line, such as `12 tensors (9 copied, 3 renamed, 2 cast), 1 dropped`.
pub(crate) fn summary(result: &Checkpoint) -> String {
    let changes = result.changes();
    let count = |word| changes.tensors.iter().filter(|change| fates(change).contains(&word)).count();
    let counts = ["copied", "computed", "renamed", "cast", "reshaped"].map(|word| (count(word), word));
    let counts: Vec<_> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, word)| format!("{count} {word}")).collect();
    let counts = if counts.is_empty() { String::new() } else { format!(" ({})", counts.join(", ")) };
    format!("{}{counts}, {} dropped", Count(changes.tensors.len(), "tensor"), changes.dropped.len())
}

/// Names the values that go with the tensors, since whoever publishes the result publishes those too.
pub(crate) fn tell_of_values(saved: &Saved) {
    const MOST_NAMED: usize = 12;
    if saved.values.is_empty() {
        return;
    }
    let mut names: Vec<_> = saved.values.iter().take(MOST_NAMED).map(|key| format!("`{}`", Escaped(key))).collect();
    if saved.values.len() > MOST_NAMED {
        names.push(format!("and {} more", saved.values.len() - MOST_NAMED));
    }
    terminal::say(format_args!("carries the values {}; `--no-values` leaves them out", names.join(", ")));
}

/// A line for each tensor, with repeated layers folded.
pub(crate) fn write_plan(out: &mut impl Write, result: &Checkpoint) -> io::Result<()> {
    let changes = result.changes();
    let kept = changes.tensors.iter().zip(result.tensors()).map(|(change, tensor)| {
        let from = if change.renamed() && !change.sources.is_empty() {
            change.sources.join(" + ") + " -> "
        } else {
            String::new()
        };
        (from + &change.name, format!(": {} {:?}, {}", tensor.dtype(), tensor.shape(), fates(change).join(", ")))
    });
    let dropped = changes.dropped.iter().map(|name| (name.clone(), String::from(": dropped")));
    fold(kept.chain(dropped)).iter().try_for_each(|line| writeln!(out, "{}", Escaped(&line.text)))?;
    out.flush()
}

pub(crate) fn fates(change: &Change) -> Vec<&'static str> {
    let is_renamed = change.renamed() && !change.computed;
    let fates =
        [(change.computed, "computed"), (is_renamed, "renamed"), (change.cast, "cast"), (change.reshaped, "reshaped")];
    let fates: Vec<_> = fates.into_iter().filter_map(|(happened, word)| happened.then_some(word)).collect();
    if fates.is_empty() { vec!["copied"] } else { fates }
}
