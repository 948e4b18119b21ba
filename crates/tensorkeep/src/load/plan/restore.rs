//! A load, run backwards.

use alloc::{vec, vec::Vec};

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Convention, Error, IndexMap, Result, unsupported},
    tensor::{Tensor, read::same_bits},
};

use super::{
    export::{to_burn, to_pytorch},
    route::{Route, Taken, with_values},
};
use crate::{
    checkpoint::Checkpoint,
    load::{LayerKind, Slot},
    rules::{Rule, Rules},
};

impl Route<'_> {
    /// A model's `record`, which has a tensor under each slot's path, as the [original](Self::original) would have it.
    ///
    /// That gives the original's names, order, layouts and types. Tensors that the model didn't take are the
    /// original's own. Parameters that it lacks are added, under the names of its convention.
    pub fn restore(&self, record: &Checkpoint) -> Result<Checkpoint> {
        let updated = self.updated(record)?;
        self.check_ties(&updated)?;
        let restored = undo(&self.rules.0, &self.original, &updated)?;

        let tables = self.embedding_tables()?;
        let mut result = self.original.emptied();
        for original in self.original.tensors() {
            let mut new = restored.get(original.name());
            // A model that has only the embedding leaves out the output layer that is tied to it, which must follow it.
            let is_unused = new.is_none_or(|new| new == original);
            for table in tables.iter().filter(|table| is_unused && table.shape == original.shape) {
                if same_bits(original, table)? {
                    new = restored.get(table.name());
                }
            }
            result.push(new.map_or_else(|| original.clone(), |new| with_values(original, new.clone())))?;
        }
        for tensor in self.added(record)?.tensors() {
            result.push(tensor.clone())?;
        }
        Ok(result)
    }

    /// The checkpoint after the rules, with the values of `record` in each tensor or part that a parameter takes.
    fn updated(&self, record: &Checkpoint) -> Result<Checkpoint> {
        let mut parts_by_name: IndexMap<&str, Vec<Option<Tensor>>> = IndexMap::default();
        for (slot, taken) in self.slots.iter().zip(&self.taken) {
            let Some(Taken { tensor: taken, is_turned }) = taken else { continue };
            let mut own = record.tensor(&slot.path)?.clone().cast(taken.dtype)?;
            if *is_turned {
                own = own.permute(&[1, 0])?;
            }
            let part = slot.names().find(|&(name, _)| name == taken.name()).and_then(|(_, part)| part);
            let (index, count) = part.unwrap_or((0, 1));
            let parts = parts_by_name.entry(taken.name()).or_insert_with(|| vec![None; count]);
            match parts.get_mut(index) {
                Some(vacant @ None) => *vacant = Some(own),
                Some(Some(first)) if same_bits(first, &own)? => {}
                _ => return Err(untied(taken.name(), &slot.path)),
            }
        }

        let mut result = self.loaded.restarted();
        for (name, parts) in parts_by_name {
            let stored = self.loaded.tensor(name)?;
            let values = match &parts[..] {
                [Some(whole)] => whole.clone(),
                _ => join(stored, parts)?,
            };
            if let Some(tensor) = result.contents.get_mut(name) {
                *tensor = with_values(stored, values);
            }
        }
        Ok(result)
    }

    /// Where a rule gave one tensor two names, only one goes back, so their parameters must still agree.
    fn check_ties(&self, updated: &Checkpoint) -> Result<()> {
        let changes = self.loaded.changes().tensors.iter();
        let sources: HashMap<&str, _> = changes.map(|change| (&*change.name, &change.sources)).collect();
        for names in self.loaded.ties() {
            for (index, &name) in names.iter().enumerate() {
                if let Some(&first) = names[..index].iter().find(|&&first| sources.get(first) == sources.get(name))
                    && !same_bits(updated.tensor(first)?, updated.tensor(name)?)?
                {
                    return Err(untied(first, name));
                }
            }
        }
        Ok(())
    }

    /// The original's tensors that the model's embeddings take.
    fn embedding_tables(&self) -> Result<Vec<&Tensor>> {
        let embeddings = (0..self.slots.len()).filter(|&place| self.slots[place].layer == LayerKind::Embedding);
        embeddings.flat_map(|place| self.sources(place)).map(|name| self.original.tensor(name)).collect()
    }

    /// The parameters of `record` that take no tensor.
    fn added(&self, record: &Checkpoint) -> Result<Checkpoint> {
        let slots: Vec<Slot> = self.slots.iter().filter(|slot| self.missing.contains(&slot.path)).cloned().collect();
        if self.original.convention() != Some(Convention::Burn) {
            return to_pytorch(record, &slots);
        }
        let mut added = to_burn(record, &slots);
        added.retain(|tensor| self.missing.contains(tensor.name()));
        Ok(added)
    }
}

/// `updated`, which is laid out as `rules` leave `original`, as it would have been before them.
fn undo(rules: &[Rule], original: &Checkpoint, updated: &Checkpoint) -> Result<Checkpoint> {
    // No rule undoes `weight_norm`, since that takes the values on both sides of it.
    #[cfg(feature = "std")]
    if let Some(place) = rules.iter().position(|rule| matches!(rule, Rule::WeightNorm {})) {
        let (earlier, later) = (&rules[..place], &rules[place + 1..]);
        let normalized = original.apply(&Rules(earlier.to_vec()))?.restarted();
        let folded = normalized.apply(&Rules::new().weight_norm())?.restarted();
        return undo(earlier, original, &normalized.unfold_norms(&undo(later, &folded, updated)?)?);
    }
    updated.apply(&Rules(rules.to_vec()).inverse(original)?)
}

/// A fused tensor of `parts`. One that the model has no parameter for stays as it is `stored`.
fn join(stored: &Tensor, parts: Vec<Option<Tensor>>) -> Result<Tensor> {
    let len = stored.axis_len(0)? / parts.len();
    let or_stored = |(index, part): (usize, Option<Tensor>)| {
        part.map_or_else(|| stored.slice(0, index * len..(index + 1) * len), Ok)
    };
    Tensor::join(&parts.into_iter().enumerate().map(or_stored).collect::<Result<Vec<_>>>()?, 0)
}

fn untied(first: &str, second: &str) -> Error {
    unsupported!(
        "`{first}` and `{second}` were loaded from one tensor, and now differ; to export both, give the checkpoint a \
         name for the second with a `tie` rule before making the record, and turn off any `tie_word_embeddings` in \
         its configuration"
    )
}
