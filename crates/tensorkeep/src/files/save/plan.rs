//! What is stored of one checkpoint, and how. Each such decision is made here, before anything is written.

use alloc::{format, string::String, vec, vec::Vec};

use hashbrown::HashSet;
use tensorkeep_core::{
    base::{Convention, Error, ErrorKind, Policy, Progress, Remedy, Result, Warning},
    io::Sink,
    tensor::{Orientation, Tensor},
};
use tensorkeep_formats::{Contents, Format, Output, Value, Written, dedupe};

use super::{SaveOptions, Saved};
use crate::{checkpoint::Checkpoint, rules::Rule};

/// What the weights are written as.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    NewFile,
    /// The very file that they are read from.
    OwnFile,
    /// The weights of a model's folder.
    Folder,
    /// The same, in place of the files that they are read from.
    OwnFolder,
}

pub(super) struct Plan<'a> {
    pub(super) checkpoint: &'a Checkpoint,
    /// The tensors and values to store.
    pub(super) contents: Contents,
    pub(super) format: Format,
    pub(super) keeps_structure: bool,
    /// What is known of the outcome so far.
    pub(super) saved: Saved,
    /// A GGUF is a whole model in another form, and takes the place of `contents`.
    #[cfg(feature = "gguf-models")]
    pub(super) gguf: Option<tensorkeep_gguf::GgufFile>,
}

impl<'a> Plan<'a> {
    /// Makes every refusal that depends on the checkpoint alone.
    pub(super) fn new(
        options: &SaveOptions,
        checkpoint: &'a Checkpoint,
        format: Format,
        target: Target,
    ) -> Result<Self> {
        checkpoint.check_savable()?;
        let is_file = matches!(target, Target::NewFile | Target::OwnFile);
        let is_in_place = matches!(target, Target::OwnFile | Target::OwnFolder);
        #[cfg(feature = "gguf-models")]
        if format == Format::Gguf {
            return Self::of_gguf(options, checkpoint, is_in_place);
        } else if let Some(kind) = options.quantization {
            return Err(tensorkeep_core::base::invalid!("only a GGUF can be {kind}; end its name with `.gguf`"));
        }
        // A rule that computes may have gone by the change.
        #[cfg(feature = "std")]
        if let Some(edit) = checkpoint.model.edits.first().filter(|_| is_file && format != Format::Gguf)
            && !checkpoint.history.rules.0.iter().any(Rule::computes)
        {
            let key = &edit.key;
            return Err(tensorkeep_core::base::invalid!("a single file has no config to hold `{key}`; save a folder"));
        }
        let stays_nested =
            is_file && format == Format::PyTorchZip && options.values != Some(false) && stays_nested(checkpoint);
        let keeps_structure = options.keep_structure || stays_nested;
        let format = checkpoint.format().filter(|_| stays_nested).unwrap_or(format);

        // PyTorch's format has ties of its own.
        let stores_once = options.dedupe && !keeps_structure && format != Format::PyTorchZip;
        let mut contents = if stores_once { dedupe(&checkpoint.contents)? } else { checkpoint.contents.clone() };
        match options.values {
            Some(true) => {}
            None if keeps_structure || is_in_place => {}
            None => contents.values = checkpoint.own_values(),
            Some(false) => contents.values = Value::Null,
        }

        let values = top_level_keys(&contents.values);
        let carried: HashSet<String> = values.iter().cloned().collect();
        let values_left_behind =
            top_level_keys(checkpoint.values()).into_iter().filter(|key| !carried.contains(key)).collect();
        let saved = Saved { values, values_left_behind, ..Saved::default() };
        let mut plan = Self {
            checkpoint,
            contents,
            format,
            keeps_structure,
            saved,
            #[cfg(feature = "gguf-models")]
            gguf: None,
        };
        if format != Format::Sharded && !plan.keeps_pickle() {
            format.check_writable()?;
        }
        plan.add_warnings(options);
        plan.policy().check(&plan.saved.warnings)?;
        if is_in_place && !keeps_structure {
            plan.check_replaces_input(options)?;
        }
        #[cfg(all(feature = "pytorch", feature = "save"))]
        if keeps_structure {
            super::scheduler::check_learning_rates(checkpoint)?;
        }
        Ok(plan)
    }

    #[cfg(feature = "gguf-models")]
    fn of_gguf(options: &SaveOptions, checkpoint: &'a Checkpoint, is_in_place: bool) -> Result<Self> {
        let mut saved = Saved::default();
        let gguf = Some(super::gguf::plan(options, checkpoint, &mut saved)?);
        let plan =
            Self { checkpoint, contents: Contents::new(), format: Format::Gguf, keeps_structure: false, saved, gguf };
        plan.policy().check(&plan.saved.warnings)?;
        if is_in_place {
            plan.check_replaces_input(options)?;
        }
        Ok(plan)
    }

    /// Writes `contents`, which are the plan's or a shard of them, as one file. Without a sink it only checks and counts.
    pub(super) fn write(
        &self,
        contents: &Contents,
        mut sink: Option<&mut dyn Sink>,
        report: &dyn Fn(Progress) -> Result<()>,
    ) -> Result<Written> {
        let expected = tensor_bytes(contents);
        #[cfg(feature = "gguf-models")]
        let expected = self.gguf.as_ref().map_or(expected, |file| file.data_len());
        if let Some(sink) = &mut sink {
            sink.expect(expected);
        }
        let mut output = Output::new(sink.map(|sink| sink as _), self.policy(), report);
        match self.format {
            #[cfg(all(feature = "pytorch", feature = "save"))]
            format if self.keeps_pickle() => {
                tensorkeep_formats::write_structure(contents, format, &self.edits(), &mut output)?;
            }
            #[cfg(feature = "gguf-models")]
            _ if let Some(file) = &self.gguf => file.write(&mut output)?,
            Format::Sharded => Format::Safetensors.write(contents, &mut output)?,
            format => format.write(contents, &mut output)?,
        }
        Ok(output.written)
    }

    /// To keep the structure is to leave nothing behind, so then every warning of the save's own stops it.
    pub(super) fn policy(&self) -> Policy {
        let mut policy = self.checkpoint.policy;
        policy.is_strict |= self.keeps_structure;
        policy
    }

    fn keeps_pickle(&self) -> bool {
        self.keeps_structure && self.checkpoint.format().is_some_and(is_pickled)
    }

    #[cfg(all(feature = "pytorch", feature = "save"))]
    fn edits(&self) -> tensorkeep_formats::Edits<'a> {
        let history = &self.checkpoint.history;
        let entered: Vec<&str> = subtrees(self.checkpoint).collect();
        let changes = history.changes.tensors.iter();
        tensorkeep_formats::Edits {
            subtree: (!entered.is_empty()).then(|| entered.join(".")),
            removed: &history.removed,
            sources: changes
                .filter_map(|change| Some((change.name.as_str(), change.sources.first()?.as_str())))
                .collect(),
        }
    }

    fn add_warnings(&mut self, options: &SaveOptions) {
        let checkpoint = self.checkpoint;
        // A scheduler's state has none, and is whole if it is edited or is the program's own.
        let is_values_alone = || {
            let are_meant = options.keep_structure || !checkpoint.own_values().is_empty();
            are_meant && !self.contents.values.is_empty() && checkpoint.changes().dropped.is_empty()
        };
        if checkpoint.tensors().is_empty() && !is_values_alone() {
            self.saved.warn(Warning::NoTensors);
        }
        if self.format == Format::Burnpack
            && !self.keeps_structure
            && let Some(matrix) = checkpoint.tensors().iter().find(|tensor| is_misread_by_burn(tensor, checkpoint))
        {
            self.saved.warn(Warning::PyTorchLayoutInBurnpack { first: matrix.name().into() });
        }
        if self.keeps_pickle() {
            return;
        }

        let (mut unnamed, mut raw) = (Vec::new(), Vec::new());
        let mut named: Option<HashSet<_>> = None;
        for (path, array) in checkpoint.values().arrays() {
            if let Value::Tensor(tensor) = array {
                let named =
                    named.get_or_insert_with(|| checkpoint.tensors().iter().filter_map(Tensor::identity).collect());
                if tensor.identity().is_some_and(|identity| !named.contains(&identity)) {
                    unnamed.push(path);
                }
            } else if options.values.is_none() && self.contents.values.get(&path).is_none() {
                raw.push(path);
            }
        }
        if let Some(first) = unnamed.first() {
            self.saved.warn(Warning::UnnamedTensors { first: first.clone(), count: unnamed.len() });
        }
        if let Some(first) = raw.first() {
            self.saved.warn(Warning::ArraysLost { first: first.clone(), count: raw.len() });
        }
    }

    /// Refuses to replace the input with less than the caller asked to remove.
    fn check_replaces_input(&self, options: &SaveOptions) -> Result<()> {
        use Format::{Burnpack, Npy, Npz, PyTorchLegacy, PyTorchTar, PyTorchZip, Safetensors, Sharded};

        let refusal = |lost: String| Error::from(ErrorKind::WouldLoseInput { lost });
        let origin = &self.checkpoint.contents.origin;
        let holds_only_weights =
            |own| matches!(own, Burnpack | Npy | Npz | PyTorchLegacy | PyTorchTar | PyTorchZip | Safetensors | Sharded);
        if let Some(own) = origin.format.filter(|&own| !holds_only_weights(own)) {
            return Err(refusal(format!("everything in a {own} file other than its tensors")));
        }
        let asks_for_weights = options.values == Some(false) || subtrees(self.checkpoint).next().is_some();
        if origin.is_nested && !asks_for_weights {
            return Err(refusal("its nesting and its Python objects".into()).with_remedy(Remedy::KeepStructure));
        }
        for warning in &self.saved.warnings {
            if let Warning::UnnamedTensors { first, .. } = warning {
                return Err(
                    refusal(format!("tensors that have no name, such as `{first}`")).with_remedy(Remedy::AllTensors)
                );
            }
        }
        Ok(())
    }
}

/// Whether it is a training checkpoint still, which would not resume as one flat dict.
fn stays_nested(checkpoint: &Checkpoint) -> bool {
    let origin = &checkpoint.contents.origin;
    let takes_weights_out = |rule: &Rule| matches!(rule, Rule::Subtree(_) | Rule::Keep(_) | Rule::StripPrefix(_));
    matches!(origin.format, Some(Format::PyTorchZip | Format::PyTorchLegacy))
        && origin.is_nested
        && origin.pickle.is_some()
        && !checkpoint.history.rules.0.iter().any(takes_weights_out)
}

/// The paths that rules have made the root, each inside the one before.
fn subtrees(checkpoint: &Checkpoint) -> impl Iterator<Item = &str> {
    checkpoint.history.rules.0.iter().filter_map(|rule| match rule {
        Rule::Subtree(path) => Some(path.trim_end_matches('.')),
        _ => None,
    })
}

pub(super) fn is_pickled(format: Format) -> bool {
    use Format::{Pickle, PyTorchLegacy, PyTorchTar, PyTorchZip, TorchScript};
    matches!(format, PyTorchZip | PyTorchLegacy | PyTorchTar | TorchScript | Pickle)
}

/// Burn's own loader takes any matrix of the right shape, so it can't tell a square `[out, in]` from its own.
fn is_misread_by_burn(tensor: &Tensor, checkpoint: &Checkpoint) -> bool {
    let is_square = matches!(tensor.shape(), &[rows, columns] if rows == columns && rows > 1);
    let order = tensor.layout.order();
    let is_out_in = match (order.known(), checkpoint.convention()) {
        // A Burn model's layer in column layout is `[out, in]` too.
        (_, Some(Convention::Burn)) => false,
        (Some(known), _) => known == Orientation::OutIn,
        (None, _) if order.is_transposed() => false,
        // Transposing some matrices leaves the others as they were.
        (None, _) => checkpoint.original().convention() == Some(Convention::PyTorch),
    };
    is_square && is_out_in
}

pub(super) fn tensor_bytes(contents: &Contents) -> u64 {
    contents.tensors().iter().map(Tensor::byte_len).fold(0, u64::saturating_add)
}

fn top_level_keys(values: &Value) -> Vec<String> {
    if !values.is_empty() && !matches!(values.content(), Value::Map(_) | Value::List(_)) {
        return vec!["value".into()];
    }
    // A null only keeps a tensor's place, and a tensor among the values is told of by itself.
    let written = values.children().filter(|(_, value)| !matches!(value, Value::Null | Value::Tensor(_)));
    written.map(|(key, _)| key.into_owned()).collect()
}
