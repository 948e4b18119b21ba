//! Writing rules for changes that are known tensor by tensor.
//!
//! The rules always come out exact: one for all the repeated layers where that works, and otherwise one a tensor.

mod families;
mod gaps;
mod globs;
mod renames;

use alloc::{format, string::String, vec::Vec};
use core::{hash::Hash, mem};

use hashbrown::{HashMap, HashSet};
use tensorkeep_core::{
    base::{Convention, IndexMap, Result},
    tensor::Tensor,
};

use self::families::{Move, families};
pub(super) use self::globs::cover;
use crate::{
    checkpoint::Checkpoint,
    rules::{Pattern, Rules},
};

/// What comes before a name that is still another tensor's.
const WAITING: &str = "~";

/// Rules so far, and the checkpoint that they make.
pub(super) struct Script {
    pub(super) rules: Rules,
    pub(super) checkpoint: Checkpoint,
    /// The names that [`free_name`](Self::free_name) has given out.
    promised: HashSet<String>,
    /// How many rules of a tensor each it may write in one step, before it fails.
    most_rules: usize,
}

/// A tensor, and the tensors that lie end to end in it.
#[derive(Clone)]
pub(super) struct Fusion {
    pub(super) whole: String,
    pub(super) axis: usize,
    /// Each part's name, and its length along the axis.
    pub(super) parts: Vec<(String, usize)>,
}

impl Script {
    pub(super) fn new(checkpoint: Checkpoint) -> Self {
        Self { rules: Rules::new(), checkpoint, promised: HashSet::new(), most_rules: usize::MAX }
    }

    /// One that fails on names too irregular for a list of rules that a person could check.
    pub(super) fn short(checkpoint: Checkpoint) -> Self {
        Self { most_rules: 256, ..Self::new(checkpoint) }
    }

    pub(super) fn push(&mut self, rules: Rules) -> Result<()> {
        if !rules.is_empty() {
            self.checkpoint = self.checkpoint.restarted().apply(&rules)?;
            self.rules = mem::take(&mut self.rules).then(rules);
        }
        Ok(())
    }

    fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.checkpoint.tensors().iter().map(Tensor::name)
    }

    /// A name for a new tensor: `goal` if no other has it, or else one to rename later.
    pub(super) fn free_name(&mut self, goal: &str) -> String {
        let mut name = String::from(goal);
        while self.checkpoint.contains(&name) || !self.promised.insert(name.clone()) {
            name.insert_str(0, WAITING);
        }
        name
    }

    /// Gives each named tensor the rule that `rule` makes of its setting. Those of one setting share their patterns.
    pub(super) fn each<N: AsRef<str>, S: Hash + Eq>(
        &mut self,
        tensors: impl IntoIterator<Item = (N, S)>,
        rule: impl Fn(Rules, Pattern, &S) -> Rules,
    ) -> Result<()> {
        let mut names_by_setting: IndexMap<S, Vec<N>> = IndexMap::default();
        for (name, setting) in tensors {
            names_by_setting.entry(setting).or_default().push(name);
        }
        let mut rules = Rules::new();
        for (setting, names) in &names_by_setting {
            let names: Vec<&str> = names.iter().map(N::as_ref).collect();
            for pattern in cover(&names, self.names()) {
                rules = rule(rules, pattern, setting);
            }
        }
        self.push(rules)
    }

    /// Gives the named matrices a rule that does nothing to other tensors, so that its patterns may match those.
    pub(super) fn each_matrix<'a>(
        &mut self,
        names: impl IntoIterator<Item = &'a str>,
        rule: impl Fn(Rules, Pattern) -> Rules,
    ) -> Result<()> {
        let names: Vec<&str> = names.into_iter().collect();
        let matrices = self.checkpoint.tensors().iter().filter(|tensor| tensor.shape.len() == 2);
        let rules = cover(&names, matrices.map(Tensor::name)).into_iter().fold(Rules::new(), rule);
        self.push(rules)
    }

    pub(super) fn drop<N: AsRef<str>>(&mut self, names: impl IntoIterator<Item = N>) -> Result<()> {
        self.each(names.into_iter().map(|name| (name, ())), |rules, pattern, ()| rules.drop(pattern))
    }

    /// Gives each named tensor an order of its axes, as `permute` takes it.
    pub(super) fn permute<N: AsRef<str>>(&mut self, tensors: impl IntoIterator<Item = (N, Vec<usize>)>) -> Result<()> {
        self.each(tensors, |rules, pattern, axes| match axes[..] {
            [1, 0] => rules.transpose(pattern),
            _ => rules.permute(pattern, axes.clone()),
        })
    }

    pub(super) fn reshape<'a, N: AsRef<str>>(
        &mut self,
        tensors: impl IntoIterator<Item = (N, &'a [usize])>,
    ) -> Result<()> {
        self.each(tensors, |rules, pattern, shape| {
            rules.reshape(pattern, shape.iter().map(|len| len.cast_signed()).collect::<Vec<_>>())
        })
    }

    /// Gives each tensor that `goals` has a name for that name. Tensors may take each other's.
    pub(super) fn rename(&mut self, goals: &HashMap<&str, &str>) -> Result<()> {
        let before = self.checkpoint.clone();
        let goal = |name| Some(goals.get(name).copied().unwrap_or(name));
        let goals: Vec<Option<&str>> = before.tensors().iter().map(Tensor::name).map(goal).collect();
        self.rename_in_order(&goals, &HashSet::new())
    }

    /// Gives the tensors the names in `goals`, in their order.
    ///
    /// One without a goal may follow its neighbours, where that makes the rules shorter, but to no `reserved` name.
    pub(super) fn rename_in_order(&mut self, goals: &[Option<&str>], reserved: &HashSet<&str>) -> Result<()> {
        self.push(gaps::renumberings(&self.checkpoint, goals))?;
        let (rules, names) = renames::rename(self.names().map(String::from).collect(), goals, reserved);
        self.push(rules)?;

        // What is left has no short rule, or goes round in a circle. If so it all waits under a prefix.
        let left =
            || names.iter().zip(goals).filter_map(|(name, goal)| Some((name, goal.filter(|goal| goal != name)?)));
        let must_wait = left().any(|(_, goal)| self.checkpoint.contains(goal));
        let mut prefix = String::from(if must_wait { WAITING } else { "" });
        let all = || self.names().chain(goals.iter().flatten().copied());
        while must_wait && all().any(|name| name.starts_with(&prefix)) {
            prefix += WAITING;
        }
        let moves =
            left().map(|(name, goal)| Move { from: [name.clone()].into(), to: [goal.into()].into(), setting: () });
        let mut rules = Rules::new();
        for family in families(moves.collect(), self.names(), self.most_rules)? {
            rules = rules.rename(&family.from[0], format!("{prefix}{}", family.to[0]));
        }
        self.push(if must_wait { rules.strip_prefix(prefix) } else { rules })
    }

    /// Cuts each whole into its parts, whose names must be free.
    pub(super) fn split(&mut self, fusions: Vec<Fusion>) -> Result<()> {
        let to_move = |Fusion { whole, axis, parts }| {
            let (to, sizes): (Vec<String>, Vec<usize>) = parts.into_iter().unzip();
            Move { from: [whole].into(), to, setting: (axis, sizes) }
        };
        let mut rules = Rules::new();
        for Move { from, to, setting: (axis, sizes) } in
            families(fusions.into_iter().map(to_move).collect(), self.names(), self.most_rules)?
        {
            rules = if sizes.iter().all(|&size| size == sizes[0]) {
                rules.split(&from[0], axis, to)
            } else {
                rules.split_sized(&from[0], axis, to.into_iter().zip(sizes))
            };
        }
        self.push(rules)
    }

    /// Joins the parts of each whole, whose name must be free.
    pub(super) fn join(&mut self, fusions: Vec<Fusion>) -> Result<()> {
        let to_move = |Fusion { whole, axis, parts }| Move {
            from: parts.into_iter().map(|(name, _)| name).collect(),
            to: [whole].into(),
            setting: axis,
        };
        let mut rules = Rules::new();
        for Move { from, to, setting: axis } in
            families(fusions.into_iter().map(to_move).collect(), self.names(), self.most_rules)?
        {
            rules = rules.join(from, axis, &to[0]);
        }
        self.push(rules)
    }

    /// The rules, which end by stating `convention` if they would otherwise leave another or none.
    pub(super) fn finish(mut self, convention: Option<Convention>) -> Result<Self> {
        if let Some(convention) = convention
            && self.checkpoint.convention() != Some(convention)
            && !self.rules.is_empty()
        {
            self.push(Rules::new().convention("*", convention))?;
        }
        Ok(self)
    }
}
