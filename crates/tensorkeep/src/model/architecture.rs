//! The table of architectures. It holds what weights *mean*, by the name that a file declares.

use alloc::{string::String, vec::Vec};

use serde::Deserialize;
use tensorkeep_core::base::RotaryOrder;

/// One row of `architectures.toml`. docs/fitting.md explains the keys.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Architecture {
    pub(crate) rotary: Option<RotaryOrder>,
    pub(crate) rotated_share: Option<f64>,
    pub(crate) interleaved: Option<String>,
    pub(crate) offset_norms: Vec<String>,
    pub(crate) negative_exp: Option<String>,
    pub(crate) conv1d: bool,
    pub(crate) deals_heads: bool,
    pub(crate) ties_head: bool,
    pub(crate) scales_if_tied: bool,
    pub(crate) head: Option<String>,
    pub(crate) layer_period: Option<core::num::NonZeroUsize>,
}

#[cfg(feature = "std")]
mod table {
    use std::{collections::BTreeMap, env, fs, path::Path, sync::LazyLock};

    use tensorkeep_core::base::{Result, decode_text, unsupported};

    use super::{Architecture, Deserialize};

    const VERSION: u32 = 1;
    /// It names a file of the user's own rows, which take the place of ours.
    const VARIABLE: &str = "TENSORKEEP_ARCHITECTURES";

    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Table {
        version: u32,
        transformers: BTreeMap<String, Architecture>,
        gguf: BTreeMap<String, Architecture>,
        #[cfg(feature = "gguf-models")]
        to_gguf: tensorkeep_gguf::Table,
        #[cfg(not(feature = "gguf-models"))]
        #[serde(rename = "to_gguf")]
        _to_gguf: serde::de::IgnoredAny,
    }

    static OURS: LazyLock<Table> =
        LazyLock::new(|| Table::parse(include_str!("architectures.toml")).expect("the table is valid"));
    static USERS: LazyLock<Result<Table>> = LazyLock::new(|| match env::var_os(VARIABLE) {
        Some(path) if !path.is_empty() => Table::read(path.as_ref()).map_err(|error| error.in_file(path.to_str())),
        _ => Ok(Table::default()),
    });

    impl Table {
        fn read(path: &Path) -> Result<Self> {
            Self::parse(&decode_text(&fs::read(path)?))
        }

        fn parse(text: &str) -> Result<Self> {
            match toml::from_str::<Self>(text) {
                Ok(table) if table.version == VERSION => Ok(table),
                Ok(_) => Err(unsupported!("a table of architectures must start with `version = {VERSION}`")),
                Err(error) => Err(unsupported!("this table of architectures can't be used: {}", error.message())),
            }
        }
    }

    impl Architecture {
        /// Fails if the user has named a table that can't be read.
        pub(crate) fn check_table() -> Result<()> {
            USERS.as_ref().map(drop).map_err(Clone::clone)
        }

        /// By the `model_type` of a `config.json`.
        pub(crate) fn of_transformers(model_type: &str) -> Option<&'static Self> {
            USERS.iter().chain([&*OURS]).find_map(|table| table.transformers.get(model_type))
        }

        /// By a GGUF's `general.architecture`.
        pub(crate) fn of_gguf(name: &str) -> Option<&'static Self> {
            USERS.iter().chain([&*OURS]).find_map(|table| table.gguf.get(name))
        }

        #[cfg(feature = "gguf-models")]
        pub(crate) fn conversions() -> Vec<&'static tensorkeep_gguf::Table> {
            USERS.iter().chain([&*OURS]).map(|table| &table.to_gguf).collect()
        }
    }
}
