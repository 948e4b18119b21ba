//! What model a checkpoint is: its configuration, its architecture, its ties, and the files that belong to it.
//!
//! All of it is read once, when the checkpoint is opened. Rules, loads and saves ask here, and none guesses for itself.

mod architecture;
#[cfg(feature = "std")]
mod attention;
mod config;
#[cfg(feature = "std")]
mod edits;
pub(crate) mod jury;
#[cfg(feature = "std")]
pub(crate) mod library_files;
#[cfg(feature = "std")]
pub(crate) mod names;
#[cfg(feature = "std")]
mod reading;
#[cfg(feature = "std")]
pub(crate) mod side_files;
#[cfg(feature = "std")]
pub(crate) mod ties;
pub(crate) mod training_state;
#[cfg(feature = "std")]
mod writers;

use alloc::sync::Arc;

use tensorkeep_core::base::Result;

pub(crate) use self::config::Config;
#[cfg(feature = "std")]
pub(crate) use self::{
    architecture::Architecture,
    config::{Declared, HeadKind, float_type},
    edits::Edit,
};

/// A file that can't be read is no reason to refuse the weights, so its error waits for a job that needs the file.
#[derive(Clone, Default)]
pub(crate) struct Model {
    config: Option<Result<Arc<Config>>>,
    /// The JSON of a PEFT adapter's `adapter_config.json`.
    adapter_config: Option<Result<Arc<[u8]>>>,
    /// Set if it was opened as a part of a pipeline.
    #[cfg(feature = "std")]
    pub(crate) component: Option<Component>,
    pub(crate) outdated: Outdated,
    /// What the program has set in the configuration.
    #[cfg(feature = "std")]
    pub(crate) edits: Vec<Edit>,
    /// The weights as they were opened, if they are those that the configuration was saved with.
    #[cfg(feature = "save")]
    pub(crate) described: Option<tensorkeep_formats::Contents>,
}

/// One of a pipeline's models, by the names of their folders.
#[cfg(feature = "std")]
#[derive(Clone)]
pub(crate) struct Component {
    pub(crate) name: String,
    pub(crate) all: Vec<String>,
}

/// What the configuration says that rules have made untrue.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Outdated {
    /// The type of its weights.
    pub(crate) element_type: bool,
    /// That it is quantized.
    pub(crate) quantization: bool,
    /// That its head is its token embedding.
    pub(crate) tied_head: bool,
    /// The `adapter_config.json` in its folder, in whose place the model has another.
    pub(crate) adapter_config: bool,
}

impl Model {
    /// The configuration, for a job that can do without one.
    pub(crate) fn config(&self) -> Option<&Config> {
        self.config.as_ref()?.as_deref().ok()
    }

    /// The same for a job whose result depends on it, and which so fails if there is one that can't be read.
    #[cfg(feature = "std")]
    pub(crate) fn needed_config(&self) -> Result<Option<&Config>> {
        self.config.as_ref().map(|config| config.as_deref().map_err(Clone::clone)).transpose()
    }

    #[cfg(feature = "std")]
    pub(crate) fn adapter_config(&self) -> Result<Option<&[u8]>> {
        self.adapter_config.as_ref().map(|json| json.as_deref().map_err(Clone::clone)).transpose()
    }

    /// The `task_type` of a PEFT adapter.
    #[cfg(feature = "save")]
    pub(crate) fn adapter_task(&self) -> Option<String> {
        let settings: serde_json::Value = serde_json::from_slice(self.adapter_config().ok()??).ok()?;
        settings["task_type"].as_str().map(String::from)
    }

    /// The name of the weight of a causal language model's head, whether it is stored or not.
    #[cfg(feature = "std")]
    pub(crate) fn head_name(&self) -> &'static str {
        self.config().and_then(|config| config.architecture?.head.as_deref()).unwrap_or(ties::CAUSAL_HEAD)
    }

    /// Whether its settings say that it is quantized, and no rule has dequantized it since.
    #[cfg(feature = "std")]
    pub(crate) fn is_quantized(&self) -> bool {
        !self.outdated.quantization && self.config().is_some_and(|config| !config.quantization.is_empty())
    }

    /// Whether the head is known to be the token embedding. It is the one answer for loads, merges and saves.
    pub(crate) fn ties_head(&self) -> bool {
        !self.outdated.tied_head && self.config().is_some_and(|config| config.ties_head == Some(true))
    }

    /// Whether a head that the checkpoint doesn't store is the token embedding.
    ///
    /// A model that was saved with its head lacks the head's weight only if it is tied.
    pub(crate) fn ties_missing_head(&self) -> bool {
        self.ties_head() || self.config().is_some_and(|config| config.ties_head.is_none() && config.head.is_some())
    }
}
