//! The one way to go ahead with a result that is refused by default.

use alloc::{format, string::String};
use core::{fmt, str::FromStr};

use super::{Error, ErrorKind, Result, Warning, invalid};

/// A kind of doubtful result. Saves and loads refuse each, unless the checkpoint allows it.
///
/// It prints and parses as the command's `--allow` and Python's `allow=` spell it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Allow {
    /// One shard, rank or model-parallel part, taken for a whole model.
    Piece,
    /// Ranks whose weights disagree, or whose number is unknown.
    UncheckedRanks,
    /// An element type that the file doesn't record.
    GuessedType,
    /// A cast that overflows, or turns most of a tensor to zero.
    LossyCast,
    /// A cast of a quantized layer's codes or scales.
    QuantizedCast,
    /// A result with no tensors.
    Empty,
    /// A name or pattern on the command line that matches nothing.
    Unmatched,
    /// Names that start with a dot, since a prefix was stripped without it.
    LeadingDot,
    /// Values or arrays that the result should have, and its format can't hold.
    LostValues,
    /// A burnpack file with square weights in PyTorch's layout.
    PyTorchLayout,
    /// A model's folder whose weights don't match its configuration.
    ConfigMismatch,
    /// A GGUF from which llama.cpp gets other token ids for some texts.
    OtherTokens,
}

impl Allow {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::Piece,
        Self::UncheckedRanks,
        Self::GuessedType,
        Self::LossyCast,
        Self::QuantizedCast,
        Self::Empty,
        Self::Unmatched,
        Self::LeadingDot,
        Self::LostValues,
        Self::PyTorchLayout,
        Self::ConfigMismatch,
        Self::OtherTokens,
    ];

    /// Its name, such as `lossy-cast`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Piece => "piece",
            Self::UncheckedRanks => "unchecked-ranks",
            Self::GuessedType => "guessed-type",
            Self::LossyCast => "lossy-cast",
            Self::QuantizedCast => "quantized-cast",
            Self::Empty => "empty",
            Self::Unmatched => "unmatched",
            Self::LeadingDot => "leading-dot",
            Self::LostValues => "lost-values",
            Self::PyTorchLayout => "pytorch-layout",
            Self::ConfigMismatch => "config-mismatch",
            Self::OtherTokens => "other-tokens",
        }
    }
}

impl fmt::Display for Allow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Allow {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name() == name).ok_or_else(|| {
            let known: String = Self::ALL.iter().map(|kind| format!(" {kind}")).collect();
            invalid!("`{name}` is not a kind that can be allowed; the kinds are{known}")
        })
    }
}

/// Decides which warnings stop a save or a load.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// A bit for each kind.
    allowed: u32,
    /// Whether the warnings that need no permission stop it too.
    pub is_strict: bool,
}

impl Policy {
    pub fn allow(&mut self, kind: Allow) {
        self.allowed |= 1 << kind as u32;
    }

    pub fn allows(self, kind: Allow) -> bool {
        self.allowed & (1 << kind as u32) != 0
    }

    /// Refuses the first of `warnings` that is not to pass.
    pub fn check<'a>(self, warnings: impl IntoIterator<Item = &'a Warning>) -> Result<()> {
        let stops = |warning: &&Warning| warning.needs().map_or(self.is_strict, |kind| !self.allows(kind));
        match warnings.into_iter().find(stops) {
            Some(warning) => Err(ErrorKind::Refused(warning.clone()).into()),
            None => Ok(()),
        }
    }
}
