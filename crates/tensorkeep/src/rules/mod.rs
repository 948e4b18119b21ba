//! From one checkpoint to another: select, rename, cast, rearrange and compute, all lazily.

mod apply;
mod builder;
mod cast;
#[cfg(feature = "std")]
mod computed;
#[cfg(feature = "toml")]
mod file;
mod names;
mod pattern;
mod rotary;
mod rows;
mod rule;
mod stacks;
mod warnings;

pub use builder::Rules;
pub use cast::Cast;
#[cfg(feature = "std")]
pub use computed::QuantizedLayer;
#[cfg(feature = "std")]
pub(crate) use computed::Unmerged;
#[cfg(feature = "std")]
pub use computed::{ExtractedLayer, Extraction};
pub(crate) use pattern::Matcher;
pub use pattern::Pattern;
pub(crate) use rule::Rule;
