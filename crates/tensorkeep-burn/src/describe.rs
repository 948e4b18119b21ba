//! A module's parameters, as the planner wants them described.

use burn_core::{
    module::{Module, Param, Parameter},
    tensor::{DType, Tensor},
};
use tensorkeep::{
    Error, LayerKind, Result, RotaryOrder,
    adapter::{Habits, NormScale, Orientation, Slot},
};

use crate::{
    aliases, dtypes,
    params::{self, EachParam, Kind, Segment, dotted},
    settings::{Settings, has_save_mapper},
};

/// What a load or an export needs to know of a module.
#[derive(Default)]
pub(crate) struct Description {
    pub(crate) slots: Vec<Slot>,
    /// The places in `slots` of the parameters of each GRU that has `reset_after(false)`.
    resetting_before: Vec<usize>,
    /// The places of the parameters whose PyTorch names or meanings depend on a setting that doesn't show, with its name.
    hidden_settings: Vec<(usize, &'static str)>,
    /// For each slot, whether its parameter is quantized.
    pub(crate) is_quantized: Vec<bool>,
    pub(crate) has_rotary_encoding: bool,
}

impl Description {
    pub(crate) fn of(module: &impl Module) -> Result<Self> {
        let start = Describe { description: Self::default(), failure: None, settings: Settings::of(module) };
        let Describe { description, failure, .. } = params::for_each(module, start);
        failure.map_or(Ok(description), Err)
    }

    /// With every linear weight `[in, out]`, as Burn computes with it even if it stores it otherwise.
    #[cfg(feature = "training")]
    pub(crate) fn in_memory(module: &impl Module) -> Result<Self> {
        let mut description = Self::of(module)?;
        for slot in description.slots.iter_mut().filter(|slot| slot.orientation == Some(Orientation::OutIn)) {
            slot.orientation = Some(Orientation::InOut);
            slot.shape.reverse();
        }
        Ok(description)
    }

    pub(crate) fn habits(&self) -> Habits {
        let habits = Habits::default().casting_foreign().dropping_bookkeeping();
        if self.has_rotary_encoding { habits.rotating(RotaryOrder::Pairs) } else { habits }
    }

    /// Fails if a layer that PyTorch can't compute alike is shared with it, as `is_shared` says of a slot's place.
    pub(crate) fn check_like_pytorch(&self, is_shared: impl Fn(usize) -> bool) -> Result<()> {
        let Some(&place) = self.resetting_before.iter().find(|&&place| is_shared(place)) else { return Ok(()) };
        Err(Error::custom(format!(
            "`{}` is in a GRU that has `reset_after(false)`. PyTorch's GRU applies its reset gate after the product, \
             so the same weights give other outputs; build the layer with `with_reset_after(true)`",
            self.slots[place].path
        )))
    }

    /// Fails if a layer is shared with PyTorch, and it can't be told how the two correspond.
    pub(crate) fn check_settings_show(&self, is_shared: impl Fn(usize) -> bool) -> Result<()> {
        let Some(&(place, setting)) = self.hidden_settings.iter().find(|&&(place, _)| is_shared(place)) else {
            return Ok(());
        };
        Err(Error::custom(format!(
            "how `{}` corresponds to PyTorch's layer depends on `{setting}`, which the module's `Debug` text doesn't \
             show; derive `Debug` on every module around it",
            self.slots[place].path
        )))
    }
}

struct Describe<'a> {
    description: Description,
    failure: Option<Error>,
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
        // A struct of the user's own may be called `RmsNorm`, and add 1 as Gemma's does. Burn's have the field too.
        if slot.layer == LayerKind::Norm && path.last().is_some_and(|field| field.name == "gamma") {
            slot.norm = Some(NormScale::Weight);
        }
        let norm_first = if aliases::depends_on_norm_first(path) { self.setting(&text, "norm_first") } else { None };
        slot.aliases = aliases::aliases(path, norm_first);
        if aliases::is_in_gru(path) && self.setting(&text, "reset_after") == Some(false) {
            self.description.resetting_before.push(self.description.slots.len());
        }
        self.description.is_quantized.push(matches!(params::dtype_of(param), DType::QFloat(_)));
        Ok(slot)
    }

    /// A setting of the layer whose parameter is being described, and prints as `text`.
    fn setting(&mut self, text: &str, name: &'static str) -> Option<bool> {
        let flag = self.settings.flag(text, name);
        if flag.is_none() {
            self.description.hidden_settings.push((self.description.slots.len(), name));
        }
        flag
    }
}

impl EachParam for Describe<'_> {
    fn param<const D: usize, K: Kind>(&mut self, path: &[Segment], param: &Param<Tensor<D, K>>)
    where
        Tensor<D, K>: Parameter,
    {
        match self.slot(path, param) {
            Ok(slot) => self.description.slots.push(slot),
            Err(error) => self.failure = Some(error),
        }
    }

    fn enter(&mut self, segment: &Segment) {
        // A struct of the user's own may have the name, and turn halves. It is less likely to have the field too.
        if segment.owner == "Struct:RotaryEncoding" && segment.name == "freq_complex" {
            self.description.has_rotary_encoding = true;
        }
    }
}
