//! Refusing a change to a learning rate that would not outlast the scheduler's next step.

use tensorkeep_core::base::{ErrorKind, Result};
use tensorkeep_formats::{Opening, Value};

use crate::checkpoint::Checkpoint;

/// Hugging Face's trainer and accelerate keep the scheduler beside the optimizer.
const SCHEDULER_FILES: [&str; 2] = ["scheduler.pt", "scheduler.bin"];

/// A parameter group whose `lr` was changed.
struct Edited<'a> {
    path: String,
    /// Its place among its optimizer's groups, and so in a scheduler's lists.
    place: usize,
    before: &'a Value,
    after: &'a Value,
}

pub(super) fn check_learning_rates(checkpoint: &Checkpoint) -> Result<()> {
    let Some(before) = checkpoint.values_before_edits() else { return Ok(()) };
    let edited = edited_groups(before, checkpoint.values());
    if edited.is_empty() {
        return Ok(());
    }
    let mut trees = vec![(String::new(), checkpoint.values().clone())];
    for name in SCHEDULER_FILES {
        if let Some(folder) = &checkpoint.contents.origin.folder
            && let Some(file) = folder.open(name)?
        {
            trees.push((format!(" in `{name}`"), tensorkeep_formats::read(&file, &Opening::default())?.values));
        }
    }
    for (in_file, tree) in &trees {
        for (path, scheduler) in schedulers(tree) {
            for group in &edited {
                if let Some(source) = group.unchanged_source(&path, scheduler) {
                    let also = format!("`{source}`{in_file}");
                    return Err(ErrorKind::UndoneByScheduler { path: format!("{}.lr", group.path), also }.into());
                }
            }
        }
    }
    Ok(())
}

fn edited_groups<'a>(before: &'a Value, after: &'a Value) -> Vec<Edited<'a>> {
    let mut edited = Vec::new();
    after.walk("", &mut |path, group| {
        if let Some((list, place)) = path.rsplit_once('.')
            && list.ends_with("param_groups")
            && let (Ok(place), Some(old)) = (place.parse(), before.get(path))
            && old.get("lr").is_some_and(|rate| Some(rate) != group.get("lr"))
        {
            edited.push(Edited { path: path.into(), place, before: old, after: group });
        }
    });
    edited
}

/// The state of each scheduler in `tree`, with the start of the paths inside it.
fn schedulers(tree: &Value) -> Vec<(String, &Value)> {
    let mut found = vec![(String::new(), tree)];
    tree.walk("", &mut |path, value| found.push((format!("{path}."), value)));
    found.retain(|(_, state)| base_key(state).is_some());
    found
}

/// What PyTorch and timm call the rates that a scheduler starts from.
fn base_key(scheduler: &Value) -> Option<&'static str> {
    ["base_lrs", "base_values"].into_iter().find(|key| matches!(scheduler.get(key), Some(Value::List(_))))
}

impl Edited<'_> {
    /// The path of the value from which `scheduler` computes this group's rate, unless that was changed too.
    fn unchanged_source(&self, path: &str, scheduler: &Value) -> Option<String> {
        let base_path = format!("{}.{}", base_key(scheduler)?, self.place);
        let base = scheduler.get(&base_path)?;
        // `OneCycleLR` keeps its rates in the groups.
        if scheduler.get("_schedule_phases").is_some() {
            let is_unchanged = self.before.get("max_lr") == self.after.get("max_lr");
            return is_unchanged.then(|| format!("{}.max_lr", self.path));
        }
        // A scheduler notes its base rate in the group, which tells it from that of another optimizer.
        let is_unchanged = self.before.get("initial_lr").is_some_and(|initial| initial == base);
        let is_reset = self.after.get("lr") == Some(base);
        let goes_on = builds_on_last_rate(scheduler) && !is_in_sequence(path);
        (is_unchanged && !is_reset && !goes_on).then(|| format!("{path}{base_path}"))
    }
}

/// Whether it is one of PyTorch's that multiply whatever rate they find, and so keep a change: `StepLR`, `MultiStepLR`,
/// `ExponentialLR`, `CosineAnnealingLR`, `LinearLR`, `ConstantLR` and `PolynomialLR`. Any other starts from its base.
fn builds_on_last_rate(scheduler: &Value) -> bool {
    let has = |key: &str| scheduler.get(key).is_some();
    let is_cyclic = has("max_lrs");
    (has("gamma") && !is_cyclic) || has("T_max") || has("total_iters")
}

/// `SequentialLR` starts each of its schedulers from the base rate.
fn is_in_sequence(path: &str) -> bool {
    path.split('.').any(|part| part == "_schedulers")
}
