//! Which checkpoints make a training run, and in what order.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use tensorkeep_core::{
    base::{Result, invalid},
    io::{
        Folder,
        location::{Found, display_name},
    },
};
use tensorkeep_formats::{
    Opening,
    folder::{is_weights, steps},
};

use super::place;

/// The checkpoints of a run, in the order of the numbers in their names, so that `step-10` follows `step-9`.
///
/// A single folder stands for the steps in it: a checkpointer's, or any that differ only by their numbers, such as
/// `checkpoint-500`. Of several paths, those that differ only by their numbers are sorted, one that is called `last`,
/// `latest` or `final` goes to the end, and any other keeps its place.
pub fn series(paths: &[impl AsRef<Path>]) -> Result<Vec<PathBuf>> {
    let paths: Vec<PathBuf> = paths.iter().map(|path| path.as_ref().into()).collect();
    let [only] = &paths[..] else { return Ok(sorted(&paths)) };
    let in_folder = || match place::find(only)? {
        Found::Folder(folder) => steps_in(&*folder),
        Found::File(..) => Err(invalid!("it is one checkpoint; name at least two, or a folder of them")),
    };
    let steps = in_folder().map_err(|error| error.in_file(Some(&display_name(only))))?;
    Ok(sorted(&steps.iter().map(|step| only.join(step)).collect::<Vec<_>>()))
}

fn steps_in(folder: &dyn Folder) -> Result<Vec<String>> {
    // Of a step that was saved again, the latest save counts. It is listed first.
    let mut own = BTreeMap::new();
    for step in steps::list(folder, &Opening::default())? {
        own.entry(step.manifest?.step).or_insert(step.name);
    }
    if !own.is_empty() {
        return Ok(own.into_values().collect());
    }

    let files = folder.list()?.into_iter().filter(|name| is_weights(name));
    let mut kinds: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for name in files.chain(folder.subfolders()?) {
        let is_piece = ["-of-", "rank", "consolidated"].iter().any(|sign| name.contains(sign));
        if !is_piece && !name.starts_with('.') && !numbers(&name).is_empty() {
            kinds.entry(pattern(&name)).or_default().push(name);
        }
    }
    let mut kinds = kinds.into_values().filter(|names| names.len() > 1);
    match (kinds.next(), kinds.next()) {
        (Some(names), None) => Ok(names),
        (Some(one), Some(other)) => {
            Err(invalid!("it holds several series, as of `{}` and `{}`; name the checkpoints of one", one[0], other[0]))
        }
        (None, _) => Err(invalid!("it doesn't hold two checkpoints whose names differ only by their numbers")),
    }
}

fn sorted(paths: &[PathBuf]) -> Vec<PathBuf> {
    let names: Vec<String> = paths.iter().map(|path| display_name(path)).collect();
    let mut kinds: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (place, name) in names.iter().enumerate() {
        kinds.entry(pattern(name)).or_default().push(place);
    }
    let mut series = paths.to_vec();
    for places in kinds.values() {
        let mut order = places.clone();
        order.sort_by_cached_key(|&place| (named_step(&names[place]), numbers(&names[place])));
        for (&place, source) in places.iter().zip(order) {
            series[place].clone_from(&paths[source]);
        }
    }
    series.sort_by_key(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        numbers(without_extension(&name)).is_empty()
            && name.split(|c: char| !c.is_alphabetic()).any(|word| ["last", "latest", "final"].contains(&word))
    });
    series
}

/// The steps of training before each input. They are all 1 unless the names have numbers that rise.
pub(crate) fn gaps(names: &[String]) -> Vec<f64> {
    let step = |name: &String| named_step(name).or_else(|| numbers(without_extension(name)).pop());
    let steps: Vec<Option<u64>> = names.iter().map(step).collect();
    let gap = |pair: &[Option<u64>]| pair[1]?.checked_sub(pair[0]?).filter(|&gap| gap > 0).map(|gap| gap as f64);
    let gaps = [Some(1.0)].into_iter().chain(steps.windows(2).map(gap));
    gaps.collect::<Option<_>>().unwrap_or_else(|| std::vec![1.0; names.len()])
}

/// The number that a name's last part calls its step, which counts for more than a loss that comes before it.
fn named_step(name: &str) -> Option<u64> {
    let name = name.trim_end_matches('/').rsplit('/').next()?;
    ["step", "iter", "epoch"].iter().find_map(|word| {
        let after = name.rsplit_once(word)?.1.trim_start_matches(|c: char| c.is_alphabetic());
        let number = after.trim_start_matches(['-', '_', '=']);
        number.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    })
}

fn numbers(name: &str) -> Vec<u64> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

/// What the names of one series have in common.
fn pattern(name: &str) -> String {
    without_extension(name.trim_end_matches('/')).chars().filter(|&c| !c.is_ascii_digit() && c != '.').collect()
}

fn without_extension(name: &str) -> &str {
    let is_extension = |end: &str| end.starts_with(char::is_alphabetic) && end.chars().all(char::is_alphanumeric);
    name.rsplit_once('.').filter(|(_, end)| is_extension(end)).map_or(name, |(stem, _)| stem)
}
