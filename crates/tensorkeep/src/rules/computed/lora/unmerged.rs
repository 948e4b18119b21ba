//! A plain LoRA adapter as its factors, from and to PEFT's folder.

use std::sync::Arc;

use hashbrown::HashSet;
use serde_json::{Map, json};
use tensorkeep_core::{
    base::{Convention, Error, Remedy, Result, invalid, unsupported},
    io::{MemoryFolder, Window},
    tensor::Tensor,
};
use tensorkeep_formats::Contents;

use super::{base::Base, config::Config, keys::AdapterTensors};
use crate::{checkpoint::Checkpoint, model::library_files::ADAPTER_CONFIG, rules::computed::tensors::Tensors};

/// What an adapter adds to one of the base's weights.
pub(crate) struct Unmerged {
    /// The weight's name in the base.
    pub(crate) weight: String,
    /// `[rank, inputs]`. An embedding's inputs are its words.
    pub(crate) a: Tensor,
    /// `[outputs, rank]`.
    pub(crate) b: Tensor,
    pub(crate) scale: f64,
    pub(crate) is_embedding: bool,
}

impl Unmerged {
    /// The layers of `adapter`, which must have nothing but pairs of matrices.
    pub(crate) fn read(adapter: &Checkpoint, base: &Checkpoint) -> Result<Vec<Self>> {
        let config = Config::of(adapter)?;
        let tensors = Tensors::of(base);
        let base = Base::new(&tensors);
        let AdapterTensors { layers, replacements } = AdapterTensors::of(adapter);
        if let Some((_, tensor)) = replacements.first() {
            return Err(only_merged(tensor));
        }

        let (mut found, mut weights) = (Vec::new(), HashSet::new());
        for (layer, factors) in layers {
            if let Some(extra) = factors.bias.or(factors.lengths) {
                return Err(only_merged(extra));
            }
            let (Some(a), Some(b)) = (factors.a, factors.b) else {
                return Err(invalid!("the adapter lacks one of this layer's two factors").at_tensor(layer));
            };
            let (&[rank, inputs], &[outputs, b_rank]) = (a.shape(), b.shape()) else { return Err(only_merged(a)) };
            let fits = |weight: &&Tensor| weight.shape() == [outputs, inputs] || weight.shape() == [inputs, outputs];
            let weight = base.find(&format!("{layer}.weight")).filter(fits);
            let Some(weight) = weight.filter(|weight| rank == b_rank && weights.insert(weight.name())) else {
                let problem = invalid!("the base has no weight for it; check that it was trained on this model");
                return Err(problem.at_tensor(layer));
            };
            let scale = config.scale(layer, rank).map_err(|error| error.at_tensor(layer))?;
            let (a, b) = (a.clone(), b.clone());
            found.push(Self { weight: weight.name().into(), a, b, scale, is_embedding: factors.is_embedding });
        }
        Ok(found)
    }

    /// The adapter as PEFT has it, with its configuration beside it. `fan_in_fan_out` says that the base has linear
    /// weights as `[in, out]`.
    pub(crate) fn adapter(layers: &[Self], fan_in_fan_out: bool) -> Result<Checkpoint> {
        let mut adapter = Contents::new();
        adapter.convention = Some(Convention::PyTorch);
        for layer in layers {
            let names = if layer.is_embedding { ["embedding_A", "embedding_B"] } else { ["A.weight", "B.weight"] };
            for (name, factor) in names.into_iter().zip([&layer.a, &layer.b]) {
                adapter.push(factor.clone().named(format!("base_model.model.{}.lora_{name}", layer.path())))?;
            }
        }
        let config = Window::memory(Self::config(layers, fan_in_fan_out)?);
        adapter.origin.folder = Some(Arc::new(MemoryFolder::from([(ADAPTER_CONFIG.into(), config)])));
        Checkpoint::opened(adapter)
    }

    fn config(layers: &[Self], fan_in_fan_out: bool) -> Result<String> {
        let first = layers.first().ok_or_else(|| invalid!("an adapter needs at least one layer"))?;
        let (mut ranks, mut alphas) = (Map::new(), Map::new());
        for layer in layers.iter().filter(|layer| (layer.rank(), layer.scale) != (first.rank(), first.scale)) {
            let pattern = format!("^{}", regex::escape(layer.path()));
            ranks.insert(pattern.clone(), layer.rank().into());
            alphas.insert(pattern, layer.alpha().into());
        }
        let config = json!({
            "peft_type": "LORA",
            "target_modules": layers.iter().map(Self::path).collect::<Vec<_>>(),
            "r": first.rank(),
            "lora_alpha": first.alpha(),
            "rank_pattern": ranks,
            "alpha_pattern": alphas,
            "fan_in_fan_out": fan_in_fan_out,
        });
        Ok(format!("{config:#}\n"))
    }

    fn path(&self) -> &str {
        self.weight.strip_suffix(".weight").unwrap_or(&self.weight)
    }

    fn rank(&self) -> usize {
        self.a.shape()[0]
    }

    fn alpha(&self) -> f64 {
        self.scale * self.rank() as f64
    }
}

fn only_merged(tensor: &Tensor) -> Error {
    unsupported!("it is no factor of a plain LoRA layer").with_remedy(Remedy::Merge).at_tensor(tensor.name())
}
