//! A plain LoRA adapter as its factors, from and to PEFT's folder.

use hashbrown::HashSet;
use tensorkeep_core::{
    base::{Error, Remedy, Result, invalid, unsupported},
    tensor::Tensor,
};
use tensorkeep_formats::adapters::{Factors, Layer, Placement, Update, as_peft};

use super::{base::Base, files};
use crate::{checkpoint::Checkpoint, rules::computed::tensors::Tensors};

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
        let tensors = Tensors::of(base);
        let (base, adapter) = (Base::new(&tensors), files::read(adapter)?);
        if let Some(whole) = adapter.whole.first() {
            return Err(only_merged(whole.tensor.name()));
        }

        let (mut found, mut weights) = (Vec::new(), HashSet::new());
        for layer in &adapter.layers {
            let factors = layer.plain_factors().filter(|_| layer.experts.is_none());
            let (Some(Factors { up, down }), &[outputs, inputs]) =
                (factors, &factors.map(Factors::shape).unwrap_or_default()[..])
            else {
                return Err(only_merged(&layer.key));
            };
            let fits = |weight: &&Tensor| weight.shape() == [outputs, inputs] || weight.shape() == [inputs, outputs];
            let Some(weight) = base.find(&layer.weight).filter(fits).filter(|weight| weights.insert(weight.name()))
            else {
                let problem = invalid!("the base has no weight for it; check that it was trained on this model");
                return Err(problem.at_tensor(&layer.key));
            };
            let (a, b, is_embedding) = (down.clone(), up.clone(), layer.placement == Placement::Embedding);
            found.push(Self { weight: weight.name().into(), a, b, scale: layer.scale, is_embedding });
        }
        Ok(found)
    }

    /// The adapter as PEFT has it, with its configuration beside it. `fan_in_fan_out` says that the base has linear
    /// weights as `[in, out]`.
    pub(crate) fn adapter(layers: &[Self], fan_in_fan_out: bool) -> Result<Checkpoint> {
        let layer = |own: &Self| {
            let update = Update::LowRank(Factors { up: own.b.clone(), down: own.a.clone() });
            let placement = if own.is_embedding { Placement::Embedding } else { Placement::Linear };
            Layer::new(&own.weight, Some(update), own.scale, placement)
        };
        let settings = [("fan_in_fan_out".into(), fan_in_fan_out.into())].into_iter().collect();
        files::checkpoint_of(as_peft(&layers.iter().map(layer).collect::<Vec<_>>(), &[], settings)?)
    }
}

fn only_merged(name: &str) -> Error {
    unsupported!("it is not a factor of a plain LoRA layer").with_remedy(Remedy::Merge).at_tensor(name)
}
