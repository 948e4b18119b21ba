//! From one checkpoint to another: select, rename, cast and rearrange, without reading anything.

mod apply;
mod builder;
mod cast;
#[cfg(feature = "toml")]
mod file;
mod names;
mod pattern;
mod rotary;
mod rule;

pub use builder::Rules;
pub use cast::Cast;
pub(crate) use pattern::Matcher;
pub use pattern::Pattern;
pub(crate) use rule::Rule;
