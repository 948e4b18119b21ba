//! The rules that undo other rules.

use alloc::{format, string::String, vec::Vec};

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Error, ErrorKind, IndexMap, Result},
    tensor::Tensor,
};

use super::script::{Fusion, Script};
use crate::{
    checkpoint::{Change, Checkpoint},
    rules::{Cast, Pattern, Rule, Rules},
};

impl Rules {
    /// The rules that undo what these do to `checkpoint`. No tensor is read.
    ///
    /// They restore its names, shapes, layouts and types, and so they suit anything that is laid out like the result
    /// of these rules, such as that model after training. They can't bring back a tensor that was dropped, or digits
    /// that a cast rounded off. A rule that loses part of a tensor, or computes one from others, is an error.
    ///
    /// ```no_run
    /// use tensorkeep::{Checkpoint, Rules};
    ///
    /// let original = Checkpoint::open("model.safetensors")?;
    /// let rules = Rules::new().strip_prefix("model.").split("qkv", 0, ["q", "k", "v"]);
    /// let back = rules.inverse(&original)?;
    /// Checkpoint::open("tuned.safetensors")?.apply(&back)?.save("upload.safetensors")?;
    /// # Ok::<(), tensorkeep::Error>(())
    /// ```
    pub fn inverse(&self, checkpoint: &Checkpoint) -> Result<Self> {
        // Rules that only choose and rename are undone together, since the names between them don't matter.
        let runs: Vec<&[Rule]> = self.0.chunk_by(|first, second| only_names(first) && only_names(second)).collect();
        let mut states = Vec::from([checkpoint.clone()]);
        for (index, run) in runs.iter().enumerate() {
            states.push(states[index].restarted().apply(&Self(run.to_vec()))?);
        }

        let mut script = Script::new(states[runs.len()].clone());
        for (index, run) in runs.iter().enumerate().rev() {
            Step { rule: &run[0], before: &states[index], after: &states[index + 1] }.undo(&mut script)?;
        }
        Ok(script.finish(checkpoint.convention())?.rules)
    }
}

fn only_names(rule: &Rule) -> bool {
    use Rule::{AddPrefix, Drop, Keep, Rename, Renumber, StripPrefix, Subtree};
    matches!(rule, Subtree(_) | Keep(_) | Drop(_) | StripPrefix(_) | AddPrefix(_) | Rename { .. } | Renumber(_))
}

/// A rule, or the first of a run that only names, with the checkpoints on either side.
struct Step<'a> {
    rule: &'a Rule,
    before: &'a Checkpoint,
    after: &'a Checkpoint,
}

impl Step<'_> {
    /// `script` has the tensors of `after`, less those that a later rule dropped.
    fn undo(&self, script: &mut Script) -> Result<()> {
        let changes = self.after.changes().tensors.iter();
        let kept: Vec<&Change> = changes.filter(|change| script.checkpoint.contains(&change.name)).collect();
        let reshaped = || kept.iter().filter(|change| change.reshaped).map(|change| change.name.as_str());
        match self.rule {
            Rule::Subtree(_)
            | Rule::Keep(_)
            | Rule::Drop(_)
            | Rule::StripPrefix(_)
            | Rule::AddPrefix(_)
            | Rule::Rename { .. }
            | Rule::Renumber(_) => {
                script.rename(&kept.iter().map(|change| (change.name.as_str(), change.sources[0].as_str())).collect())
            }
            Rule::Cast(_) => self.restore_types(script, &kept),
            Rule::Transpose(_) => script.permute(reshaped().map(|name| (name, [1, 0].into()))),
            Rule::Permute { axes, .. } => script.permute(reshaped().map(|name| (name, reversed(axes)))),
            Rule::Reorder { axis, order, .. } => {
                undo_each(script, &kept, |rules, it| rules.reorder(it, *axis, reversed(order)))
            }
            Rule::Regroup(by) => {
                undo_each(script, &kept, |rules, it| rules.interleave(it, by.axis, by.heads, &*by.parts))
            }
            Rule::Interleave(by) => {
                undo_each(script, &kept, |rules, it| rules.regroup(it, by.axis, by.heads, &*by.parts))
            }
            Rule::Stack(lists) => self.undo_in_lists(Rules::new().unstack(lists.clone()), script),
            Rule::Unstack(lists) => self.undo_in_lists(Rules::new().stack(lists.clone()), script),
            #[cfg(feature = "std")]
            &Rule::Add { value, .. } => self.undo_arithmetic(script, &kept, |rules, it| rules.add(it, -value)),
            #[cfg(feature = "std")]
            &Rule::Scale { by, .. } if by != 0.0 => {
                self.undo_arithmetic(script, &kept, |rules, it| rules.scale(it, by.recip()))
            }
            #[cfg(feature = "std")]
            Rule::LogNegative(_) => self.undo_arithmetic(script, &kept, Rules::negative_exp),
            #[cfg(feature = "std")]
            Rule::NegativeExp(_) => self.undo_arithmetic(script, &kept, Rules::log_negative),
            Rule::Reshape { .. } => {
                script.reshape(reshaped().filter_map(|name| Some((name, self.before.get(name)?.shape()))))
            }
            Rule::Rotary(rule) => {
                let back = reshaped().map(|name| (name, rule.rotary().reversed()));
                script.each(back, |rules, pattern, &rotary| rules.rotary(pattern, rotary))
            }
            Rule::Split { axis, .. } => self.undo_split(*axis, script),
            Rule::Join { axis, .. } => self.undo_join(*axis, &kept, script),
            Rule::Tie { name, .. } if self.before.contains(name) || !script.checkpoint.contains(name) => Ok(()),
            Rule::Tie { name, to } if script.checkpoint.contains(to) => script.drop([name]),
            Rule::Tie { name, to } => script.rename(&[(name.as_str(), to.as_str())].into_iter().collect()),
            Rule::Convention { .. } | Rule::AsIs(_) => Ok(()),
            _ if !self.after.changes().idle_rules.is_empty() => Ok(()),
            #[cfg(feature = "std")]
            Rule::Dequantize(_) | Rule::Lora(_) | Rule::WeightNorm {} => {
                Err(self.cannot("it computes new values; apply it first, and undo the other rules from its result"))
            }
            #[cfg(feature = "std")]
            Rule::Scale { .. } => Err(self.cannot("it makes every value 0")),
            Rule::Slice { .. } | Rule::Rank { .. } => {
                Err(self.cannot("it discards part of the tensors that it was given"))
            }
        }
    }

    fn restore_types(&self, script: &mut Script, kept: &[&Change]) -> Result<()> {
        let old_types = kept.iter().filter_map(|change| Some((&change.name, self.before.get(&change.name)?.dtype)));
        let changed = old_types.filter(|(name, old)| self.after.get(name).is_some_and(|new| new.dtype != *old));
        script.each(changed, |rules, pattern, &dtype| rules.cast(Cast::to(dtype).matching(pattern)))
    }

    #[cfg(feature = "std")]
    fn undo_arithmetic(
        &self,
        script: &mut Script,
        kept: &[&Change],
        back: impl Fn(Rules, Pattern) -> Rules,
    ) -> Result<()> {
        undo_each(script, kept, back)?;
        self.restore_types(script, kept)
    }

    /// `back` takes all that is in the lists, so it is the inverse only if the rule did too.
    fn undo_in_lists(&self, back: Rules, script: &mut Script) -> Result<()> {
        script.push(back)?;
        let is_as_before =
            |tensor: &&Tensor| self.before.get(tensor.name()).is_some_and(|old| old.shape == tensor.shape);
        match script.checkpoint.tensors().iter().find(|tensor| !is_as_before(tensor)) {
            Some(other) => {
                Err(self.cannot("its lists hold other tensors too, or have lost some").at_tensor(other.name()))
            }
            None => Ok(()),
        }
    }

    fn undo_split(&self, axis: usize, script: &mut Script) -> Result<()> {
        let mut parts_of: IndexMap<&str, Vec<(String, usize)>> = IndexMap::default();
        for (change, part) in self.after.changes().tensors.iter().zip(self.after.tensors()) {
            if change.reshaped {
                parts_of.entry(&change.sources[0]).or_default().push((change.name.clone(), part.shape[axis]));
            }
        }
        let (mut fusions, mut names) = (Vec::new(), Vec::new());
        for (whole, parts) in parts_of {
            let left = parts.iter().filter(|(name, _)| script.checkpoint.contains(name)).count();
            if left == parts.len() {
                let name = script.free_name(whole);
                fusions.push(Fusion { whole: name.clone(), axis, parts });
                names.push((name, whole));
            } else if left > 0 {
                return Err(self.cannot("a later rule drops some of its parts").at_tensor(whole));
            }
        }
        script.join(fusions)?;
        script.rename(&goals(&names))
    }

    fn undo_join(&self, axis: usize, kept: &[&Change], script: &mut Script) -> Result<()> {
        let (mut fusions, mut names) = (Vec::new(), Vec::new());
        for change in kept.iter().filter(|change| change.reshaped) {
            let mut parts = Vec::new();
            for source in &change.sources {
                let name = script.free_name(source);
                parts.push((name.clone(), self.before.tensor(source)?.shape[axis]));
                names.push((name, source.as_str()));
            }
            fusions.push(Fusion { whole: change.name.clone(), axis, parts });
        }
        script.split(fusions)?;
        script.rename(&goals(&names))
    }

    fn cannot(&self, reason: &str) -> Error {
        ErrorKind::Rule { line: None, problem: format!("the rule `{}` can't be undone: {reason}", self.rule) }.into()
    }
}

/// Gives the rule `back` to each tensor that the step changed in place.
fn undo_each(script: &mut Script, kept: &[&Change], back: impl Fn(Rules, Pattern) -> Rules) -> Result<()> {
    let changed = kept.iter().filter(|change| change.reshaped || change.computed);
    script.each(changed.map(|change| (&change.name, ())), |rules, pattern, ()| back(rules, pattern))
}

/// The order that undoes `order`.
fn reversed(order: &[usize]) -> Vec<usize> {
    let mut back: Vec<usize> = (0..order.len()).collect();
    back.sort_by_key(|&place| order[place]);
    back
}

fn goals<'a>(names: &'a [(String, &'a str)]) -> HashMap<&'a str, &'a str> {
    names.iter().map(|(name, goal)| (name.as_str(), *goal)).collect()
}
