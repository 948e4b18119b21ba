//! The table of architectures. It holds what weights *mean*, by the name that a file declares.

use serde::Deserialize;
use tensorkeep_core::base::RotaryOrder;

/// One row of `architectures.toml`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Architecture {
    /// The order of the query and key rows, if its attention is rotary.
    pub(crate) rotary: Option<RotaryOrder>,
    /// The share of each head that is rotated, where a configuration leaves it out.
    pub(crate) rotated_share: Option<f64>,
    /// Whether the head is the token embedding, where a configuration leaves that out.
    pub(crate) ties_head: bool,
    /// Whether `tie_word_embeddings` also scales the output, so that it must stay when the head is untied.
    pub(crate) scales_if_tied: bool,
}

#[cfg(feature = "std")]
mod table {
    use std::{collections::BTreeMap, sync::LazyLock};

    use super::{Architecture, Deserialize};

    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Table {
        transformers: BTreeMap<String, Architecture>,
        gguf: BTreeMap<String, Architecture>,
    }

    static TABLE: LazyLock<Table> =
        LazyLock::new(|| toml::from_str(include_str!("architectures.toml")).expect("the table is valid"));

    impl Architecture {
        /// By the `model_type` of a `config.json`.
        pub(crate) fn of_transformers(model_type: &str) -> Option<&'static Self> {
            TABLE.transformers.get(model_type)
        }

        /// By a GGUF's `general.architecture`.
        pub(crate) fn of_gguf(name: &str) -> Option<&'static Self> {
            TABLE.gguf.get(name)
        }
    }
}
