//! Adapters of every dialect, as one description: for each weight, the change to it. Nothing here knows the base.
//!
//! `keys` sorts an adapter's tensors into layers, `config` reads its settings, and `read` makes a [`Layer`] of the two.
//! `mean` and `write` go the other way.

mod config;
mod keys;
mod layer;
mod mean;
mod patterns;
mod read;
mod write;

use tensorkeep_core::{
    base::{Result, invalid},
    tensor::Tensor,
};

pub use self::{
    config::Config,
    layer::{Factors, Layer, Magnitude, Placement, Update},
    mean::mean,
    write::{Written, as_peft},
};

/// What PEFT puts before each name.
const PEFT_PREFIX: &str = "base_model.model.";
/// The key of the metadata in which diffusers keeps PEFT's settings.
const METADATA_KEY: &str = "lora_adapter_metadata";

/// All that an adapter does to a model.
#[derive(Default)]
pub struct Adapter {
    pub layers: Vec<Layer>,
    /// Tensors that take the place of the base's, or are new.
    pub whole: Vec<Whole>,
    /// PEFT's settings, if it has them.
    pub config: Option<Config>,
}

impl Adapter {
    /// Leaves only what is for the component in a pipeline's folder `name`. Fails if any layer is for none of `all`.
    pub fn keep_component(&mut self, name: &str, all: &[String]) -> Result<()> {
        let folder = |component: &str| keys::folders_of(component).find(|folder| all.iter().any(|own| own == folder));
        if let Some(layer) = self.layers.iter().find(|layer| folder(&layer.component).is_none()) {
            return Err(invalid!("the pipeline has no component for it").at_tensor(&layer.key));
        }
        self.layers.retain(|layer| folder(&layer.component) == Some(name));
        self.whole.retain(|_| folder("") == Some(name));
        Ok(())
    }
}

/// A tensor that an adapter holds whole.
#[derive(Clone)]
pub struct Whole {
    /// Its name in the model.
    pub name: String,
    /// Under its name in the adapter.
    pub tensor: Tensor,
    /// Whether it is in a copy of its layer, as under `modules_to_save`, and so is tied to nothing.
    pub is_copy: bool,
}
