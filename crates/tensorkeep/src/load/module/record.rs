//! A model's parameters, apart from the model.

use alloc::{string::String, sync::Arc, vec::Vec};
use core::sync::atomic::AtomicBool;
#[cfg(feature = "std")]
use std::path::Path;

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Allow, Error, ErrorKind, ParamId, Progress, RotaryOrder, Watch},
    tensor::{Tensor, TensorData},
};
use tensorkeep_formats::Format;

use crate::{
    checkpoint::Checkpoint,
    load::{
        Slot,
        plan::{DTypePolicy, Habits, LoadOptions, ParamGroup, Plan, RecordError},
    },
    rules::Rules,
};

/// A checkpoint, with the options for loading it into a model. It is cheap to clone, and is stored as burnpack.
///
/// Any [`Checkpoint`] converts to one. A load restores each parameter's id from its tensor, if that has one.
#[derive(Clone, Debug)]
pub struct ModuleRecord {
    /// Its history starts where the record was made.
    checkpoint: Arc<Checkpoint>,
    options: LoadOptions,
    watch: Watch,
    /// Paths that several parameters of the recorded model had. Such a record can be neither saved nor loaded.
    clashes: Arc<[String]>,
}

impl ModuleRecord {
    /// Opens a checkpoint of any format. Its tensors are read when it is loaded into a model.
    #[cfg(feature = "std")]
    pub fn load(path: impl AsRef<Path>) -> Result<Self, RecordError> {
        Ok(Checkpoint::open(path)?.into())
    }

    /// Opens a checkpoint that is in memory. [`TensorData`] parameters borrow aligned data instead of copying it.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self, RecordError> {
        Ok(Checkpoint::from_bytes(bytes)?.into())
    }

    /// Saves it whole or not at all: as burnpack, unless the extension names another format.
    #[cfg(feature = "save")]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), RecordError> {
        let format = Format::for_path(path.as_ref()).unwrap_or(Format::Burnpack);
        crate::files::SaveOptions::new().format(format).save(&self.savable()?, path)?;
        Ok(())
    }

    /// Its bytes, as burnpack.
    pub fn into_bytes(self) -> Result<Vec<u8>, RecordError> {
        Ok(self.savable()?.to_bytes(Format::Burnpack)?)
    }

    /// A module may well have no parameters.
    fn savable(&self) -> Result<Checkpoint, RecordError> {
        Ok(self.checkpoint()?.clone().allow(Allow::Empty))
    }

    /// Its tensors, to apply rules to or to add to. Fails if two parameters of the recorded model had one path.
    pub fn checkpoint(&self) -> Result<&Checkpoint, RecordError> {
        match self.clashes.first() {
            Some(path) => Err(Error::from(ErrorKind::DuplicateName).at_tensor(path).into()),
            None => Ok(&self.checkpoint),
        }
    }

    /// The same record, with the tensors that `rules` make of its own.
    ///
    /// An export undoes these rules, and not those that were applied before the record was made.
    pub fn apply(self, rules: &Rules) -> Result<Self, RecordError> {
        let checkpoint = self.checkpoint()?.apply(rules)?.into();
        Ok(Self { checkpoint, ..self })
    }

    /// The number of tensors.
    pub fn len(&self) -> usize {
        self.checkpoint.tensors().len()
    }

    /// Whether it has no tensors.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Sets what happens when a tensor's type is not its parameter's.
    #[must_use]
    pub fn with_dtype_policy(mut self, policy: DTypePolicy) -> Self {
        self.options.dtype_policy = Some(policy);
        self
    }

    /// Short for [`DTypePolicy::CastToModule`].
    #[must_use]
    pub fn cast_to_module_dtype(self) -> Self {
        self.with_dtype_policy(DTypePolicy::CastToModule)
    }

    /// Lets parameters without a tensor keep their values, or stay lazy. A load that would set none still fails.
    #[must_use]
    pub fn allow_partial(mut self, allow: bool) -> Self {
        self.options.allow_partial = allow;
        self
    }

    /// Lets the record have tensors that no parameter takes.
    #[must_use]
    pub fn allow_unused(mut self, allow: bool) -> Self {
        self.options.allow_unused = allow;
        self
    }

    /// With `false`, a parameter whose tensor has the wrong shape is skipped and reported, and the others load.
    #[must_use]
    pub fn validate(mut self, validate: bool) -> Self {
        self.options.skip_wrong_shapes = !validate;
        self
    }

    /// Where names don't match, applies the rules that a failed load would propose, and lists them in the report.
    ///
    /// If the proposal has any doubt, the load fails.
    #[must_use]
    pub fn infer_rules(mut self, infer: bool) -> Self {
        self.options.infer_rules = infer;
        self
    }

    /// Says in which order the model's rotary encoding expects the rows of queries and keys, where its fields don't show.
    #[must_use]
    pub fn rotary(mut self, order: RotaryOrder) -> Self {
        self.options.rotary = Some(order);
        self
    }

    /// Loads query and key rows as they are, for a model that reorders them itself before its rotary encoding.
    ///
    /// Otherwise rows that are known to be in the other [order](crate::RotaryOrder) don't fit, and those that may be
    /// get a question.
    #[must_use]
    pub fn keep_rotary_rows(mut self, keep: bool) -> Self {
        self.options.keep_rotary_rows = keep;
        self
    }

    /// Calls `report` on the loading thread after every few megabytes.
    ///
    /// A download into the Hub's cache comes first, and is counted by itself.
    #[must_use]
    pub fn progress(mut self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.watch = self.watch.progress(report);
        self
    }

    /// Stops the load, leaving the model as it was, if `flag` is set while tensors are being read.
    #[must_use]
    pub fn cancel_on(mut self, flag: Arc<AtomicBool>) -> Self {
        self.watch = self.watch.cancel_on(flag);
        self
    }

    /// Loads only this part of the model, and ignores the rest of both the model and the record.
    #[must_use]
    pub fn group(mut self, group: ParamGroup) -> Self {
        self.options.group = Some(group);
        self
    }
}

impl Plan {
    /// Plans the load of `record`, under its options, into the parameters that `slots` describe.
    ///
    /// A record that doesn't fit still gives a plan, whose report says why. See [`accepted`](Self::accepted).
    pub fn new(record: &ModuleRecord, slots: &[Slot], habits: Habits) -> Result<Self, RecordError> {
        record.checkpoint.check_loadable()?;
        let mut plan = Self::with_options(&record.checkpoint, slots, &record.options, habits)?;
        let clashes = &mut plan.report.name_clashes;
        clashes.extend_from_slice(&record.clashes);
        clashes.sort_unstable();
        clashes.dedup();
        Ok(plan.prepared(&record.checkpoint, &record.watch))
    }
}

impl From<Checkpoint> for ModuleRecord {
    fn from(checkpoint: Checkpoint) -> Self {
        Self {
            checkpoint: checkpoint.restarted().into(),
            options: LoadOptions::default(),
            watch: Watch::default(),
            clashes: Arc::default(),
        }
    }
}

impl From<&Checkpoint> for ModuleRecord {
    fn from(checkpoint: &Checkpoint) -> Self {
        checkpoint.clone().into()
    }
}

impl From<&ModuleRecord> for ModuleRecord {
    fn from(record: &ModuleRecord) -> Self {
        record.clone()
    }
}

/// Builds a [`ModuleRecord`] of a model, one parameter at a time.
#[derive(Debug, Default)]
pub struct Recorder {
    checkpoint: Checkpoint,
    clashes: Vec<String>,
    first_with: HashMap<ParamId, (TensorData, Tensor)>,
}

impl Recorder {
    /// Adds a parameter's values. Parameters that have one id are tied, unless their values have since parted.
    pub fn add(&mut self, path: &str, id: ParamId, data: TensorData) {
        let tensor = match self.first_with.get(&id) {
            Some((first, tensor)) if *first == data => tensor.clone(),
            _ => Tensor::from(data.clone()).with_id(id),
        };
        self.first_with.entry(id).or_insert_with(|| (data, tensor.clone()));
        self.add_tensor(path, tensor);
    }

    /// Adds a tensor as it is.
    pub fn add_tensor(&mut self, path: &str, tensor: Tensor) {
        if self.checkpoint.insert(path, tensor).is_err() {
            self.clashes.push(path.into());
        }
    }

    /// The record of all that was added.
    pub fn finish(self) -> ModuleRecord {
        // A model may have no parameters.
        ModuleRecord { clashes: self.clashes.into(), ..self.checkpoint.allow(Allow::Empty).into() }
    }
}
