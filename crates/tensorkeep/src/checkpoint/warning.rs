//! Reasons to doubt that a checkpoint is what its user takes it for.

use alloc::string::String;
use core::fmt;

use crate::base::{DType, Escaped, Remedy, RotaryOrder};

/// A sign that a checkpoint is partial, guessed at or still encoded, though someone could want it so.
///
/// It prints as one line that is safe for a terminal and names the cure. Where the cure is a [`Remedy`], the
/// alternate form, `{:#}`, leaves it out, for a program that has its own words for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// The source is in memory, as a mapped file is, but some tensors don't lie where their type can be read from.
    #[non_exhaustive]
    Misaligned {
        /// How many tensors a read has to copy for that.
        count: usize,
    },
    /// Query and key rows have an order for a rotary encoding, and one side or both don't show which.
    #[non_exhaustive]
    RotaryRows {
        /// The order that the checkpoint has, if it shows.
        checkpoint: Option<RotaryOrder>,
        /// The order that the model or the target expects, if it shows.
        model: Option<RotaryOrder>,
    },
    /// Stripping a prefix left names that start with a dot.
    #[non_exhaustive]
    LeadingDot {
        /// The prefix.
        prefix: alloc::string::String,
        /// The first such name.
        name: alloc::string::String,
    },

    /// The Hub did not say which commit a branch is at, so the one in its cache was opened.
    #[non_exhaustive]
    CachedCommit {
        /// The commit that was opened.
        commit: alloc::string::String,
        /// What came of asking the Hub.
        reason: alloc::string::String,
    },

    /// The file is one shard of a folder's.
    #[non_exhaustive]
    OneShard {
        /// Which shard it is, as its name has it.
        number: u64,
        /// How many shards there are.
        count: u64,
    },
    /// The file is one shard of a Keras, TensorFlow or Flax model, whose shards are not opened as one.
    UnjoinedShard,
    /// The folder's shards have no index, and were joined by their names.
    #[non_exhaustive]
    NoIndex {
        /// How many there are.
        shards: usize,
    },
    /// The file is one of those that several ranks saved, and its folder opens as the whole.
    #[non_exhaustive]
    OneRank {
        /// What kind of checkpoint that is.
        of: &'static str,
    },
    /// Ranks that should hold the same values of a tensor don't, and the lowest rank's were taken.
    #[non_exhaustive]
    RanksDisagree {
        /// The name of the first such tensor.
        first: String,
        /// How many there are.
        count: usize,
    },
    /// The ranks' files don't say how many there are, so the last ones could be missing.
    #[non_exhaustive]
    RankCountUnknown {
        /// How many ranks the folder has files of.
        found: usize,
    },
    /// The file is one rank's of a model that was divided in a way that only its own code knows.
    ModelParallel,
    /// Arrays of a type that has no tensor, such as NumPy's records and dates, lie among the values as raw bytes.
    #[non_exhaustive]
    ArraysAmongValues {
        /// The path of the first.
        first: String,
        /// How many there are.
        count: usize,
    },
    /// What was saved has no tensors.
    NoTensors,
    /// A cast turned most of a tensor's values to zero, of those that were not.
    #[non_exhaustive]
    CastToZero {
        /// The name of the first such tensor.
        first: String,
        /// How many there are.
        count: usize,
    },
    /// A burnpack file was saved with PyTorch's layouts, which only tensorkeep knows to turn on loading.
    PyTorchLayoutInBurnpack,
    /// The file is one part of a GGUF that was split into several.
    #[non_exhaustive]
    SplitPart {
        /// Which part it is, counted from 1.
        number: u64,
        /// How many parts there are.
        count: u64,
    },
    /// A quantized layer's codes were cast without their scales, and so are not its weights.
    #[non_exhaustive]
    CastCodes {
        /// The name of the first such tensor.
        first: String,
        /// How many there are.
        count: usize,
    },
    /// A quantized layer's scales were cast, which changes its weights.
    #[non_exhaustive]
    CastScales {
        /// The name of the first such tensor.
        first: String,
        /// How many there are.
        count: usize,
    },
    /// A NumPy file holds opaque elements, as it does for the types of `ml_dtypes`, so their type is a guess.
    #[non_exhaustive]
    AssumedType {
        /// The first tensor that was given this type.
        first: String,
        /// `U8` for elements of one byte, and `BF16` for those of two.
        dtype: DType,
    },
    /// A shard holds tensors that its index leaves out. They are listed after the others.
    #[non_exhaustive]
    IncompleteIndex {
        /// The name of the first such tensor.
        first: String,
        /// How many there are.
        count: usize,
    },
    /// A model's folder had a side file already, which differs from the model's own and was not replaced.
    #[non_exhaustive]
    SideFileKept {
        /// Its path in the folder.
        path: String,
    },
    /// A model's folder was saved, but no configuration was found for it.
    NoConfig,
    /// An adapter was saved as shards, which PEFT doesn't read.
    ShardedAdapter,
}

impl Warning {
    /// The warning for these tensors, which a cast turned mostly to zero, if there are any.
    pub(crate) fn of_zeroed(tensors: &[String]) -> Option<Self> {
        Some(Self::CastToZero { first: tensors.first()?.clone(), count: tensors.len() })
    }

    /// The setting or rule that cures it, if one does.
    pub fn remedy(&self) -> Option<Remedy> {
        match self {
            Self::CastCodes { .. } | Self::CastScales { .. } => Some(Remedy::Dequantize),
            Self::SideFileKept { .. } => Some(Remedy::Overwrite),
            _ => None,
        }
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Misaligned { count } => write!(
                f,
                "{count} of its tensors are misaligned, so reading copies them where it could have used the mapped \
                 memory; saving the checkpoint again aligns them"
            ),
            Self::RotaryRows { checkpoint, model } => {
                let order = |order: &Option<RotaryOrder>| match order {
                    Some(RotaryOrder::Pairs) => "pairs",
                    Some(RotaryOrder::Halves) => "halves",
                    None => "an unknown order",
                };
                write!(
                    f,
                    "the checkpoint has its rotary query and key rows in {}, and the model expects them in {}; \
                     if the two differ, the outputs are wrong without the rule `rotary`",
                    order(checkpoint),
                    order(model)
                )
            }
            Self::LeadingDot { prefix, name } => {
                write!(
                    f,
                    "stripping `{prefix}` leaves names that start with a dot, such as `{name}`; strip `{prefix}.`"
                )
            }
            Self::CachedCommit { commit, reason } => write!(
                f,
                "this is the cached commit {commit}, and there may be a newer one, since the Hub could not be \
                 asked ({reason}); to choose this one, name it after `@`"
            ),
            Self::AssumedType { first, dtype } => write!(
                f,
                "NumPy recorded no element type for `{first}`, so it and its like are read as {}; \
                 to keep the type, save them with safetensors or pickle",
                if *dtype == DType::U8 { "raw bytes (U8), though they may be float8" } else { "BF16" }
            ),
            Self::IncompleteIndex { first, count } => write!(
                f,
                "the shards hold tensors that their index leaves out ({count} in all, first `{first}`); they are read \
                 too, so drop them if they are stale"
            ),
            Self::SideFileKept { path } => {
                write!(f, "the folder keeps its own `{path}`, which differs and may not fit the new weights")
            }
            Self::NoConfig => f.write_str(
                "no configuration was found beside the weights; `from_pretrained` needs a `config.json` in the folder",
            ),
            Self::ShardedAdapter => f.write_str("PEFT can't load an adapter that is in shards; save it as one file"),
            Self::OneShard { number, count } => write!(
                f,
                "this is shard {number} of {count}, and lacks the tensors of the others; open the folder that holds \
                 them all"
            ),
            Self::UnjoinedShard => f.write_str(
                "this is one shard of a model, and lacks the tensors of the others; convert each shard, or have the \
                 library that wrote them save one file",
            ),
            Self::NoIndex { shards } => write!(
                f,
                "the index of its {shards} shards is missing, so nothing but their names shows that they belong \
                 together; fetch the index, or check where they came from"
            ),
            Self::OneRank { of } => write!(
                f,
                "this is one rank's file of {of}, and not the whole model; open the folder that holds the files of \
                 all the ranks"
            ),
            Self::RanksDisagree { first, count } => write!(
                f,
                "the ranks hold different copies of a tensor, and the lowest rank's were taken ({count} in all, first \
                 `{first}`); check that all the files are of one step"
            ),
            Self::RankCountUnknown { found } => write!(
                f,
                "the files record neither whole shapes nor the number of ranks, so the tensors are cut short if more \
                 than {found} saved them; check that number against the run"
            ),
            Self::ModelParallel => f.write_str(
                "this is one rank's file of a model that is divided by tensors or layers, and not the whole model; \
                 join the files with the code that saved them",
            ),
            Self::ArraysAmongValues { first, count } => write!(
                f,
                "arrays of a type that no tensor has are kept among the values, as raw bytes ({count} in all, first \
                 `{first}`); to get tensors, save them again as arrays of plain numbers"
            ),
            Self::NoTensors => f.write_str(
                "the result has no tensors; inspect the input, and check that the rules match the names that it has",
            ),
            Self::CastToZero { first, count } => write!(
                f,
                "a cast turned most of a tensor's values to zero ({count} in all, first `{first}`); leave those out \
                 of the cast, or choose a type with a wider range, such as BF16"
            ),
            Self::PyTorchLayoutInBurnpack => f.write_str(
                "the matrices keep PyTorch's layout, so Burn's own loader takes square linear weights the wrong way \
                 round without an error; load the file with tensorkeep-burn, or transpose the linear weights with a rule",
            ),
            Self::SplitPart { number, count } => write!(
                f,
                "this is part {number} of {count} of a split GGUF, and lacks the tensors of the other parts; \
                 open the folder that holds them all, and no other model"
            ),
            Self::CastCodes { first, count } => write!(
                f,
                "quantized codes were cast without their scales, so the result is not the weights ({count} in all, \
                 first `{first}`)"
            ),
            Self::CastScales { first, count } => write!(
                f,
                "a quantizer's scales were cast, which changes the weights that they stand for ({count} in all, \
                 first `{first}`)"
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
