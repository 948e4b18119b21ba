//! What a computing rule is given, and what it gives back.

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Result, invalid},
    tensor::Tensor,
};

use crate::checkpoint::Checkpoint;

/// The tensors as earlier rules left them.
pub(in crate::rules) struct Tensors<'a> {
    /// The checkpoint that is being made, for its model and its convention.
    pub(super) checkpoint: &'a Checkpoint,
    pub(super) all: Vec<&'a Tensor>,
    by_name: HashMap<&'a str, &'a Tensor>,
}

impl<'a> Tensors<'a> {
    pub(in crate::rules) fn new(checkpoint: &'a Checkpoint, all: impl IntoIterator<Item = &'a Tensor>) -> Self {
        let all: Vec<_> = all.into_iter().collect();
        let by_name = all.iter().map(|&tensor| (tensor.name(), tensor)).collect();
        Self { checkpoint, all, by_name }
    }

    pub(super) fn of(checkpoint: &'a Checkpoint) -> Self {
        Self::new(checkpoint, checkpoint.tensors())
    }

    pub(super) fn get(&self, name: &str) -> Option<&'a Tensor> {
        self.by_name.get(name).copied()
    }

    /// Some of them as a checkpoint of their own, for other rules to start from.
    pub(super) fn gathered(&self, keep: impl Fn(&Tensor) -> bool) -> Result<Checkpoint> {
        let mut gathered = self.checkpoint.emptied();
        self.all.iter().filter(|tensor| keep(tensor)).try_for_each(|&tensor| gathered.push(tensor.clone()))?;
        Ok(gathered)
    }

    /// A tensor that `partner` is of no use without.
    pub(super) fn require(&self, name: &str, partner: &Tensor) -> Result<&'a Tensor> {
        self.get(name).ok_or_else(|| {
            invalid!("it needs `{name}`, which is missing; if this is one shard, open its folder")
                .at_tensor(partner.name())
        })
    }
}

/// A tensor that a rule computed.
pub(in crate::rules) struct Made {
    pub(in crate::rules) tensor: Tensor,
    /// The names of the tensors that it replaces. It takes the place of the first, or with none, comes last.
    pub(in crate::rules) replaces: Vec<String>,
}

impl Made {
    /// `values` under `name`. What is known of the first part, such as which way round it is, holds for them too.
    pub(super) fn new(name: &str, values: Tensor, parts: &[&Tensor]) -> Self {
        let mut tensor = values.named(name);
        if let Some(first) = parts.first() {
            tensor.describe_as(first);
        }
        Self { tensor, replaces: parts.iter().map(|part| part.name().into()).collect() }
    }
}
