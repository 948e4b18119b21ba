//! A module's parameters, as the planner wants them described.

use burn_core::{
    module::{Module, Param, Parameter},
    tensor::Tensor,
};
use tensorkeep::{
    LayerKind, Result,
    adapter::{Orientation, Slot},
};

use crate::{
    aliases, dtypes,
    params::{self, EachParam, Kind, Segment, dotted},
    settings::{Settings, has_save_mapper},
};

pub(crate) fn slots(module: &impl Module) -> Result<Vec<Slot>> {
    let described = params::for_each(module, Describe { slots: Vec::new(), settings: Settings::of(module) });
    described.slots.into_iter().collect()
}

struct Describe<'a> {
    slots: Vec<Result<Slot>>,
    settings: Settings<'a>,
}

impl Describe<'_> {
    fn slot<const D: usize, K: Kind>(&mut self, path: &[Segment], param: &Param<Tensor<D, K>>) -> Result<Slot>
    where
        Tensor<D, K>: Parameter,
    {
        let text = format!("{param:?}");
        let is_mapped = has_save_mapper(&text)?;
        // A lazy parameter's shape is the stored one already.
        let shape = if is_mapped && param.is_initialized() {
            param.transform_for_save().lazy_shape()
        } else {
            param.lazy_shape()
        };

        let mut slot = Slot::new(dotted(path), dtypes::from_burn(params::dtype_of(param)), shape.to_vec());
        slot.holds = |dtype| dtypes::to_burn(dtype).is_some();
        slot.id = Some(param.id.val().into());
        slot.layer = aliases::layer_kind(path);
        if slot.layer == LayerKind::Linear && D == 2 {
            // The only mappers that `Linear` sets are those of its column layout.
            slot.orientation = Some(if is_mapped { Orientation::OutIn } else { Orientation::InOut });
        }
        let norm_first =
            if aliases::depends_on_norm_first(path) { self.settings.flag(&text, "norm_first") } else { None };
        slot.aliases = aliases::aliases(path, norm_first);
        Ok(slot)
    }
}

impl EachParam for Describe<'_> {
    fn param<const D: usize, K: Kind>(&mut self, path: &[Segment], param: &Param<Tensor<D, K>>)
    where
        Tensor<D, K>: Parameter,
    {
        let slot = self.slot(path, param);
        self.slots.push(slot);
    }
}
