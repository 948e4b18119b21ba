//! How a format says which checkpoints of its own a folder holds.

use std::sync::LazyLock;

use regex::Regex;
use tensorkeep_core::{
    base::{Result, decode_text},
    io::Folder,
};

use crate::{Contents, Opening, ReadAny};

/// A folder holds tokenizers and configurations too, so here alone names count.
static WEIGHTS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)^[^.].*\.(safetensors|bin|pt|pth|pth\.tar|ckpt|pkl|jit|bpk|mpk|gguf|npz|npy)(\.gz)?$")
});
/// Other frameworks' files. A model is often published as these too, so they count only where there is nothing else.
static EXPORTS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)^[^.].*\.(onnx|h5|hdf5|keras|msgpack|nemo|pt2|joblib)$"));
/// What the Hugging Face trainer and accelerate save beside a model.
static TRAINER_STATE: LazyLock<Regex> = LazyLock::new(|| {
    let trainer = "training_args|optimizer|scheduler|scaler|rng_state";
    let accelerate = "random_states|sampler|dl_state_dict|custom_checkpoint";
    pattern(&format!(r"^({trainer}|{accelerate})(_\d+)?\.(bin|pt|pth|pkl)$"))
});
static NUMBERED: LazyLock<Regex> = LazyLock::new(|| pattern(r"-\d+-of-0*([2-9]|[1-9]\d+)\.\w+$"));

pub(super) fn pattern(regex: &str) -> Regex {
    Regex::new(regex).expect("the pattern is valid")
}

/// Whether a file of this name could be a checkpoint, or a part of one.
pub(crate) fn may_be_weights(name: &str) -> bool {
    WEIGHTS.is_match(name) || EXPORTS.is_match(name) || name.ends_with(".distcp")
}

/// Whether a file is named as a model's weights are in any framework, or as their index.
pub fn is_weights(name: &str) -> bool {
    let is_index = name.ends_with(".json") && name.contains(".index.");
    (may_be_weights(name) || is_index) && !TRAINER_STATE.is_match(name)
}

/// A format's way to look through a folder. The table of formats lists them under `folder`.
pub(crate) struct Search {
    pub(super) turn: Turn,
    pub(super) find: Find,
}

type Find = for<'a> fn(&'a Listing<'a>) -> Result<Vec<Candidate<'a>>>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    First,
    Usual,
    Last,
}

impl Search {
    /// What it finds is the folder's checkpoint, whatever else is there.
    pub(crate) const fn first(find: Find) -> Self {
        Self { turn: Turn::First, find }
    }

    /// What it finds is the folder's checkpoint if no other is there, such as a file of weights on its own.
    pub(crate) const fn usual(find: Find) -> Self {
        Self { turn: Turn::Usual, find }
    }

    /// It runs only if the others found nothing, so it may look into subfolders.
    pub(crate) const fn last(find: Find) -> Self {
        Self { turn: Turn::Last, find }
    }
}

/// A folder that is being opened.
pub(crate) struct Listing<'a> {
    pub(crate) folder: &'a dyn Folder,
    /// Of the files directly inside, sorted.
    pub(crate) names: Vec<String>,
    pub(crate) opening: &'a Opening,
    pub(crate) read_any: ReadAny<'a>,
}

impl<'a> Listing<'a> {
    pub(crate) fn new(folder: &'a dyn Folder, opening: &'a Opening, read_any: ReadAny<'a>) -> Result<Self> {
        let mut names = folder.candidates()?;
        names.sort();
        #[cfg(feature = "onnx")]
        super::external_data::leave_out(&mut names, folder, opening);
        Ok(Self { folder, names, opening, read_any })
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.names.binary_search_by_key(&name, String::as_str).is_ok()
    }

    /// The files that are named as a model's weights are, and not as one of several.
    pub(crate) fn whole_weights(&self) -> impl Iterator<Item = &str> {
        self.weights().filter(|name| !NUMBERED.is_match(name))
    }

    /// The files of weights with names such as `model-00001-of-00003.safetensors`.
    pub(crate) fn numbered_weights(&self) -> impl Iterator<Item = &str> {
        self.weights().filter(|name| NUMBERED.is_match(name))
    }

    /// The files that hold a whole model for another framework, such as `model.onnx`.
    pub(super) fn exports(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str).filter(|name| EXPORTS.is_match(name) && !NUMBERED.is_match(name))
    }

    /// The files that were passed over for their names, such as `optimizer.pt`, though no trainer wrote the folder.
    #[cfg(feature = "archives")]
    pub(crate) fn passed_over(&self) -> impl Iterator<Item = &str> {
        let is_trainers = self.has("training_args.bin") || self.has("trainer_state.json");
        self.names.iter().map(String::as_str).filter(move |name| !is_trainers && TRAINER_STATE.is_match(name))
    }

    fn weights(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str).filter(|name| WEIGHTS.is_match(name) && !TRAINER_STATE.is_match(name))
    }

    /// The text of a file that holds one short line, if the folder has it.
    #[cfg(feature = "pytorch")]
    pub(crate) fn read_line(&self, name: &str) -> Result<Option<String>> {
        const LONGEST: u64 = 255;
        if !self.has(name) {
            return Ok(None);
        }
        let file = self.folder.require(name)?;
        let bytes = file.slice(0, file.len().min(LONGEST))?.to_vec()?;
        Ok(Some(decode_text(&bytes).trim().into()))
    }

    /// Opens one of the files as a checkpoint of its own.
    pub(crate) fn open(&self, name: &str) -> Result<Contents> {
        (self.read_any)(&self.folder.require(name)?)
    }
}

/// A checkpoint that a folder seems to hold. It is opened only if it is chosen.
pub(crate) struct Candidate<'a> {
    /// What to call it if the folder holds several.
    pub(crate) name: String,
    pub(super) members: Vec<String>,
    pub(crate) open: Box<dyn FnOnce() -> Result<Contents> + 'a>,
}

impl<'a> Candidate<'a> {
    pub(crate) fn new(name: impl Into<String>, open: impl FnOnce() -> Result<Contents> + 'a) -> Self {
        Self { name: name.into(), members: Vec::new(), open: Box::new(open) }
    }

    /// Opens it as its folder's checkpoint.
    pub(super) fn open(self) -> Result<Contents> {
        let mut contents = (self.open)()?;
        contents.origin.own_files.extend([self.name].into_iter().chain(self.members));
        Ok(contents)
    }

    /// Names the files that belong to it, so that none is taken for a checkpoint of its own.
    pub(crate) fn with_members(self, members: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { members: members.into_iter().map(Into::into).collect(), ..self }
    }
}
