//! A module's parameters, as the planner wants them described.

use burn_core::{
    module::{Module, Param, Parameter},
    tensor::Tensor,
};
use tensorkeep::{
    LayerKind,
    adapter::{Orientation, Slot},
};

use crate::{
    aliases, dtypes,
    params::{self, EachParam, Kind, Segment, dotted},
};

pub(crate) fn slots(module: &impl Module) -> Vec<Slot> {
    params::for_each(module, Describe { slots: Vec::new(), module, text: None, position: 0 }).slots
}

/// Burn has no getter for a parameter's mappers or a layer's settings, so those are read from `Debug` text.
struct Describe<'a, M> {
    slots: Vec<Slot>,
    module: &'a M,
    text: Option<String>,
    /// Parameters appear in the text in the order of the walk, so each search starts where the last one ended.
    position: usize,
}

impl<M: Module> Describe<'_, M> {
    /// The setting of the transformer layer that holds the parameter which prints as `param`.
    fn norm_first(&mut self, param: &str) -> Option<bool> {
        let text = self.text.get_or_insert_with(|| format!("{:?}", self.module));
        self.position += text[self.position..].find(param)?;
        let (_, setting) = text[self.position..].split_once("norm_first: ")?;
        Some(setting.starts_with("true"))
    }
}

impl<M: Module> EachParam for Describe<'_, M> {
    fn param<const D: usize, K: Kind>(&mut self, path: &[Segment], param: &Param<Tensor<D, K>>)
    where
        Tensor<D, K>: Parameter,
    {
        let text = format!("{param:?}");
        let is_mapped = text.contains("save: true");
        // A lazy parameter's shape is the stored one already.
        let shape = if is_mapped && param.is_initialized() {
            param.transform_for_save().lazy_shape()
        } else {
            param.lazy_shape()
        };
        let layer = aliases::layer_kind(path);
        // The only mappers that `Linear` sets are those of its column layout.
        let orientation = if is_mapped { Orientation::OutIn } else { Orientation::InOut };
        let norm_first = aliases::depends_on_norm_first(path).then(|| self.norm_first(&text)).flatten();
        let mut slot = Slot::new(dotted(path), dtypes::from_burn(params::dtype_of(param)), shape.to_vec());
        slot.holds = |dtype| dtypes::to_burn(dtype).is_some();
        slot.id = Some(param.id.val().into());
        slot.layer = layer;
        slot.orientation = (layer == LayerKind::Linear && D == 2).then_some(orientation);
        slot.aliases = aliases::aliases(path, norm_first);
        self.slots.push(slot);
    }
}
