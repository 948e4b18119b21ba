//! Adapters beside their bases. `tensorkeep_formats::adapters` has said what an adapter does to each weight.
//!
//! `experts` gives each expert its own factors, `pairs` finds the base's tensor for each name, perhaps on a `detour`
//! through rules, and `merge` makes the sums.

mod base;
mod detour;
mod experts;
mod extract;
mod files;
mod merge;
mod pairs;
mod rule;
mod unmerged;

pub use extract::{ExtractedLayer, Extraction};
pub(super) use files::{are_adapters, mean};
pub(in crate::rules) use rule::Lora;
pub(crate) use unmerged::Unmerged;
