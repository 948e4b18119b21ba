//! All that a user should hear of an opening, of rules, of a save or of a load.

use alloc::string::String;
use core::fmt;

use super::{Allow, DType, Escaped, Remedy};

/// Something to tell the user. One that [needs](Self::needs) permission stops a save or a load until that is given.
///
/// It prints as one line that is safe for a terminal. Where the cure is a [`Remedy`], the alternate form, `{:#}`,
/// leaves it out, for a program that has its own words for it. In each variant, `first` names the first tensor or
/// value concerned, and `count` says how many there are.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are explained with their variants")]
pub enum Warning {
    /// The source is in memory, as a mapped file is, but a read has to copy some tensors to align them.
    Misaligned { count: usize },
    /// The Hub did not say which commit a branch is at, for this `reason`, so the `commit` in its cache was opened.
    CachedCommit { commit: String, reason: String },
    /// All of the folder's numbered shards are there, but not their index.
    NoIndex { shards: usize },
    /// The shards hold tensors that their index leaves out. They are listed after the others.
    IncompleteIndex { first: String, count: usize },

    /// The file is shard `number` of a folder's `count`.
    OneShard { number: u64, count: u64 },
    /// The file is one shard of a Keras, TensorFlow or Flax model, whose shards are not opened as one.
    UnjoinedShard,
    /// The file is part `number`, counted from 1, of a GGUF that was split into `count`.
    SplitPart { number: u64, count: u64 },
    /// The file is one of those that several ranks saved, and its folder opens as the whole.
    OneRank { of: &'static str },
    /// The file is one rank's of a model that was divided in a way that only its own code knows.
    ModelParallel,
    /// Ranks that should hold the same weights don't, and the lowest rank's were taken.
    RanksDisagree { first: String, count: usize },
    /// The ranks have running statistics or random states of their own, and the lowest rank's were taken.
    RankBuffersDiffer { first: String, count: usize },
    /// The ranks' files don't say how many there are, so any after those `found` could be missing.
    RankCountUnknown { found: usize },
    /// A NumPy file holds opaque elements, so their type is a guess: `U8` for one byte, and `BF16` for two.
    AssumedType { first: String, dtype: DType },
    /// Arrays of a type that has no tensor, such as NumPy's records and dates, lie among the values as raw bytes.
    ArraysAmongValues { first: String, count: usize },

    /// A rule matched nothing. It is given as Rust code, and unless it has a predicate as the JSON of its data.
    IdleRule { rule: String, json: Option<String> },
    /// Stripping `prefix` left names that start with a dot, such as `name`.
    LeadingDot { prefix: String, name: String },
    /// A quantized layer's codes were cast without their scales, and so are not its weights.
    CastCodes { first: String, count: usize },
    /// A quantized layer's scales were cast, which changes its weights.
    CastScales { first: String, count: usize },
    /// A cast put this many finite `values` out of their new type's range.
    Overflow { first: String, values: u64 },
    /// A cast turned most of a tensor's values to zero, of those that were not.
    CastToZero { first: String, count: usize },

    /// What is saved has no tensors.
    NoTensors,
    /// A burnpack file has square matrices in PyTorch's layout, which Burn's own loader would take for its own.
    PyTorchLayoutInBurnpack { first: String },
    /// Tensors among the values, which `state_dict()` leaves out, are not saved.
    UnnamedTensors { first: String, count: usize },
    /// Arrays that lie among the values as raw bytes are not saved.
    ArraysLost { first: String, count: usize },
    /// The value at this path is too large for a header, and is not saved.
    LargeValue { path: String },
    /// The format has no place for the values that were to go with the tensors.
    ValuesLost,
    /// The format has no place for the text metadata.
    MetadataLost,
    /// The format has no place for the parameter ids.
    IdsLost,
    /// PyTorch will see one flat dict of tensors. The values are in the file too, for tensorkeep alone.
    ValuesHiddenFromPyTorch,
    /// A model's folder was saved, but no configuration was found for it.
    NoConfig,
    /// A folder's weights don't match its configuration, in a way that has no one cure.
    ConfigMismatch { problem: String },
    /// A folder's weights have names or layouts that its library doesn't load. `whose` says what they are instead.
    ForeignNames { first: String, whose: String },
    /// One of a model's own files was left behind, since it is a link that leads out of the model's folder.
    LinkedSideFile { path: String },
    /// This other part in the folder is of another checkpoint, so the folder gets no index yet.
    ForeignPart { rank: usize },

    /// The tensors that see, or that draft further tokens, are left out of a conversion to or from GGUF.
    OnlyTextModel { first: String, count: usize },
    /// llama.cpp lacks the model's sliding `window`, so the GGUF declares that as its context in place of `context`.
    ShorterContext { window: usize, context: usize },
    /// Added tokens have ids beyond the embedding, and so a GGUF has no place for them.
    TokensWithoutRows { first: String, count: usize },
    /// Added tokens take the whitespace beside them or only match whole words, and in llama.cpp they won't.
    StrippingTokens { first: String, count: usize },
}

impl Warning {
    /// The permission without which it stops a save or a load. Most of the others tell of no fault.
    pub fn needs(&self) -> Option<Allow> {
        use Warning::*;
        match self {
            OneShard { .. } | UnjoinedShard | SplitPart { .. } | OneRank { .. } | ModelParallel => Some(Allow::Piece),
            RanksDisagree { .. } | RankCountUnknown { .. } => Some(Allow::UncheckedRanks),
            AssumedType { .. } => Some(Allow::GuessedType),
            LeadingDot { .. } => Some(Allow::LeadingDot),
            CastCodes { .. } | CastScales { .. } => Some(Allow::QuantizedCast),
            Overflow { .. } | CastToZero { .. } => Some(Allow::LossyCast),
            NoTensors => Some(Allow::Empty),
            PyTorchLayoutInBurnpack { .. } => Some(Allow::PyTorchLayout),
            ConfigMismatch { .. } | ForeignNames { .. } => Some(Allow::ConfigMismatch),
            TokensWithoutRows { .. } | StrippingTokens { .. } => Some(Allow::OtherTokens),
            ArraysLost { .. } | LargeValue { .. } | ValuesLost => Some(Allow::LostValues),
            _ => None,
        }
    }

    /// Whether it tells of a piece whose tensors are each whole. Those can be loaded, since a load reports what is
    /// missing.
    #[doc(hidden)]
    pub fn is_of_shard(&self) -> bool {
        matches!(self, Self::OneShard { .. } | Self::UnjoinedShard | Self::SplitPart { .. })
    }

    /// The setting or rule that cures it, if one does.
    pub fn remedy(&self) -> Option<Remedy> {
        match self {
            Self::CastCodes { .. } | Self::CastScales { .. } => Some(Remedy::Dequantize),
            Self::UnnamedTensors { .. } => Some(Remedy::AllTensors),
            Self::ArraysLost { .. } => Some(Remedy::Values(true)),
            Self::ValuesLost => Some(Remedy::Values(false)),
            Self::PyTorchLayoutInBurnpack { .. } => Some(Remedy::Fit),
            Self::ConfigMismatch { .. } => Some(Remedy::SetConfig),
            Self::LinkedSideFile { .. } => Some(Remedy::Include),
            _ => None,
        }
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Misaligned { count } => write!(
                f,
                "{count} tensors are misaligned, so they are copied instead of used in place; saving the checkpoint \
                 again aligns them"
            ),
            Self::CachedCommit { commit, reason } => write!(
                f,
                "this is the cached commit {commit}, and there may be a newer one, since the request to the Hub failed \
                 ({reason}); to pin this commit, add it after `@`"
            ),
            Self::NoIndex { shards } => write!(
                f,
                "the index of its {shards} shards is missing, so only their names suggest that they belong together; \
                 fetch the index, or check where they came from"
            ),
            Self::IncompleteIndex { first, count } => write!(
                f,
                "the shards hold tensors that their index leaves out ({count} in all, first `{first}`); they are read \
                 too, so drop them if they are stale"
            ),
            Self::OneShard { number, count } => write!(
                f,
                "this is shard {number} of {count}, and lacks the tensors of the others; open the folder that holds \
                 them all"
            ),
            Self::UnjoinedShard => f.write_str(
                "this is one shard of a model, and lacks the tensors of the others; merge the shards with the library \
                 that wrote them",
            ),
            Self::SplitPart { number, count } => write!(
                f,
                "this is part {number} of {count} of a split GGUF, and lacks the tensors of the other parts; \
                 put them all in one folder, and open the first"
            ),
            Self::OneRank { of } => write!(
                f,
                "this is one rank's file of {of}, and not the whole model; open the folder that holds the files of \
                 all the ranks"
            ),
            Self::ModelParallel => f.write_str(
                "this is one rank's file of a model that is flattened, tensor-parallel or pipeline-parallel, and not \
                 the whole model; join the files with the code that saved them",
            ),
            Self::RanksDisagree { first, count } => write!(
                f,
                "the ranks hold different copies of a weight ({count} in all, first `{first}`); check that all the \
                 files are from the same step"
            ),
            Self::RankBuffersDiffer { first, count } => write!(
                f,
                "each rank has its own running statistics or random state, and the lowest rank's were taken ({count} \
                 in all, first `{first}`)"
            ),
            Self::RankCountUnknown { found } => write!(
                f,
                "the files record neither full shapes nor the world size, so the tensors are incomplete if more than \
                 {found} ranks saved them; check that number against the run"
            ),
            Self::AssumedType { first, dtype } => write!(
                f,
                "NumPy recorded no element type for `{first}`, so it and similar arrays are read as {}; \
                 to keep the type, save them with safetensors or pickle",
                if *dtype == DType::U8 { "raw bytes (U8), though they may be float8" } else { "BF16" }
            ),
            Self::ArraysAmongValues { first, count } => write!(
                f,
                "non-numeric arrays are kept among the values, as raw bytes ({count} in all, first \
                 `{first}`); to get tensors, save them again as arrays of plain numbers"
            ),
            Self::IdleRule { rule, .. } => write!(f, "the rule {rule} matched nothing"),
            Self::LeadingDot { prefix, name } => write!(
                f,
                "stripping `{prefix}` leaves names that start with a dot, such as `{name}`; strip `{prefix}.`"
            ),
            Self::CastCodes { first, count } => write!(
                f,
                "casting quantized codes without their scales doesn't give the weights ({count} in \
                 all, first `{first}`)"
            ),
            Self::CastScales { first, count } => write!(
                f,
                "casting quantization scales changes the weights ({count} in all, \
                 first `{first}`)"
            ),
            Self::Overflow { first, values } => write!(
                f,
                "finite values overflow in a cast ({values} in all, first in `{first}`); leave those tensors out of \
                 the cast, or choose a type with a wider range, such as BF16"
            ),
            Self::CastToZero { first, count } => write!(
                f,
                "a cast rounds most of a tensor's values to zero ({count} in all, first `{first}`); leave those out \
                 of the cast, or choose a type with a wider range, such as BF16"
            ),
            Self::NoTensors => {
                f.write_str("the result has no tensors; inspect the input, and check that the rules match its names")
            }
            Self::PyTorchLayoutInBurnpack { first } => write!(
                f,
                "square weights such as `{first}` have PyTorch's layout, so Burn's own loader would silently load them \
                 transposed"
            ),
            Self::UnnamedTensors { first, count } => {
                write!(f, "tensors that `state_dict()` leaves out are not saved ({count} in all, first `{first}`)")
            }
            Self::ArraysLost { first, count } => {
                write!(f, "non-numeric arrays are not saved ({count} in all, first `{first}`)")
            }
            Self::LargeValue { path } => write!(f, "the value `{path}` is too large for the header, and is not saved"),
            Self::ValuesLost => f.write_str("the format can't store values that are not tensors"),
            Self::MetadataLost => f.write_str("the format can't store metadata, so it is not saved"),
            Self::IdsLost => f.write_str("the format can't store parameter ids, so they are not saved"),
            Self::ValuesHiddenFromPyTorch => f.write_str(
                "PyTorch will see one flat dict of tensors; the other values are in the file too, but only tensorkeep \
                 reads them",
            ),
            Self::NoConfig => f.write_str(
                "no config was found beside the weights; `from_pretrained` needs a `config.json` in the folder",
            ),
            Self::ConfigMismatch { problem } => write!(f, "the weights don't match `config.json`: {problem}"),
            Self::ForeignNames { first, whose } => write!(
                f,
                "`from_pretrained` would not load these weights correctly, since `{first}` is {whose}; use rules to \
                 restore the model's names and layouts, or save a single file"
            ),
            Self::LinkedSideFile { path } => {
                write!(f, "`{path}` is not copied, since it is a link that leads out of the model's folder")
            }
            Self::ForeignPart { rank } => {
                write!(f, "part {rank} in the folder is of another checkpoint, so there is no index; run it again")
            }
            Self::OnlyTextModel { first, count } => write!(
                f,
                "only the text model is converted, without the vision or multi-token prediction tensors ({count} in \
                 all, first `{first}`)"
            ),
            Self::ShorterContext { window, context } => write!(
                f,
                "llama.cpp has no sliding window for this architecture, so the GGUF declares a context of {window} \
                 tokens instead of {context}; up to that length the outputs agree"
            ),
            Self::TokensWithoutRows { first, count } => write!(
                f,
                "the embedding has no rows for some added tokens, so llama.cpp would treat them as plain text \
                 ({count} in all, first `{first}`); resize the embedding"
            ),
            Self::StrippingTokens { first, count } => write!(
                f,
                "some added tokens have `lstrip`, `rstrip` or `single_word`, which llama.cpp lacks, so it would \
                 tokenize the text around them differently ({count} in all, first `{first}`)"
            ),
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Escaped(fmt::from_fn(|f| self.describe(f))))?;
        match self.remedy() {
            Some(remedy) if !f.alternate() => write!(f, "; {remedy}"),
            _ => Ok(()),
        }
    }
}
