//! Telling what a conversion does with every tensor.

use std::io::{self, Write};

use tensorkeep::{
    Change, Checkpoint, Saved,
    text::{Escaped, fold},
};

use crate::{
    advice,
    terminal::{self, Count},
};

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

/// Tells of all that a save did beside writing the tensors as they are.
pub(crate) fn tell_of(saved: &Saved, is_dry_run: bool) {
    tell(saved, is_dry_run, if is_dry_run { "would copy" } else { "copied" });
}

/// Like [`tell_of`], for a save whose side files no input had.
pub(crate) fn tell_of_generated(saved: &Saved, is_dry_run: bool) {
    tell(saved, is_dry_run, if is_dry_run { "would generate" } else { "generated" });
}

fn tell(saved: &Saved, is_dry_run: bool, made: &str) {
    let (left, removed) = if is_dry_run { ("would leave behind", "would remove") } else { ("left behind", "removed") };
    let sections = [
        (made, &saved.side_files, ""),
        (left, &saved.left_behind, "; `--include GLOB` copies others"),
        (removed, &saved.removed, ", of the old model"),
    ];
    for (verb, paths, end) in sections.into_iter().filter(|(_, paths, _)| !paths.is_empty()) {
        let names: Vec<_> =
            fold(paths.iter().map(|path| (path, ""))).iter().map(|line| Escaped(&line.text).to_string()).collect();
        terminal::say(format_args!("{verb}: {}{end}", names.join(", ")));
    }
    if !saved.config_keys.is_empty() {
        let verb = if is_dry_run { "would change" } else { "changed" };
        terminal::say(format_args!("{verb} {} in the config, to match the weights", some_of(&saved.config_keys)));
    }
    if !saved.values_left_behind.is_empty() {
        terminal::say(format_args!("{left} the values {}; `--values` saves them", some_of(&saved.values_left_behind)));
    }
    if let Some(first) = saved.decoded.first() {
        let count = Count(saved.decoded.len(), "quantized or sparse tensor");
        terminal::say(format_args!("decoded {count} to plain values, starting with `{}`", Escaped(first)));
    }
    advice::print_warnings(&saved.warnings);
}

/// Names the values that go with the tensors, since whoever publishes the result publishes those too.
pub(crate) fn tell_of_values(saved: &Saved) {
    if !saved.values.is_empty() {
        terminal::say(format_args!("also saved the values {}; `--no-values` leaves them out", some_of(&saved.values)));
    }
}

fn some_of(keys: &[String]) -> String {
    const MOST_NAMED: usize = 12;
    let mut names: Vec<_> = keys.iter().take(MOST_NAMED).map(|key| format!("`{}`", Escaped(key))).collect();
    if keys.len() > MOST_NAMED {
        names.push(format!("and {} more", keys.len() - MOST_NAMED));
    }
    names.join(", ")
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
