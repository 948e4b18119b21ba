//! How a tensor's rows and values differ between the two sides. Each difference is stated once, with both its ways.

use tensorkeep_core::{
    base::{DType, Result, Rotary, RotaryOrder},
    tensor::{Body, Layout, NormScale, Step, Tensor, formulas},
};

use crate::{
    places::{DealtHeads, EXPERT, Place, Side},
    quantization::stays_f32,
    settings::{HEAD_SIZE, Settings},
};

/// What the table of architectures says of a model's weights.
pub struct Meanings {
    pub rotary_in_transformers: Option<RotaryOrder>,
    pub rotary_in_gguf: Option<RotaryOrder>,
    /// Whether the norm that has this name in a GGUF is stored there with 1 added.
    pub has_offset: Box<dyn Fn(&str) -> bool>,
    /// The GGUF's name for the tensor that holds `-exp(A_log)`.
    pub negative_exp: Option<String>,
    /// Every so many layers have full attention, where nothing else is said.
    pub layer_period: usize,
}

/// Takes tensors to one side from the other.
pub(crate) struct Crossing<'a> {
    pub(crate) to: Side,
    pub(crate) settings: &'a Settings<'a>,
}

impl Crossing<'_> {
    /// The tensor of `place` as the other side stores it. That is several, where it keeps experts apart.
    pub(crate) fn take(&self, place: &Place<'_>, given: &Tensor) -> Result<Vec<Tensor>> {
        let is_precise = stays_f32(&place.name(Side::Gguf), &place.gguf_shape);
        let dtype = if is_precise && self.to == Side::Gguf { DType::F32 } else { given.dtype() };
        let tensor = if is_precise { before_cast(given) } else { given.clone() }.reshape(place.shape[..].into())?;

        let tensor = self.reorder_rotary_rows(place, tensor)?;
        let tensor = self.change_values(place, tensor)?.cast(dtype)?;
        let mut tensor = match place.dealt {
            Some(heads) => self.deal(tensor, heads)?,
            None => tensor,
        };
        (tensor.layout, tensor.id, tensor.allows_lossy_cast) = (Layout::default(), None, given.allows_lossy_cast);

        let name = place.name(self.to);
        if self.to == Side::Gguf {
            return Ok(vec![tensor.reshape(place.gguf_shape[..].into())?.named(name)]);
        }
        if !name.contains(EXPERT) {
            return Ok(vec![tensor.named(name)]);
        }
        let expert = |number: usize| {
            let expert = tensor.slice(0, number..number + 1)?.reshape(place.shape[1..].into())?;
            Ok(expert.named(name.replace(EXPERT, &number.to_string())))
        };
        (0..tensor.axis_len(0)?).map(expert).collect()
    }

    fn meanings(&self) -> &Meanings {
        &self.settings.recipe.meanings
    }

    /// The first on the way to a GGUF, and the second on the way back.
    fn either<T>(&self, there: T, back: T) -> T {
        if self.to == Side::Gguf { there } else { back }
    }

    /// What rules have made known of the rows holds before what the table says.
    fn reorder_rotary_rows(&self, place: &Place<'_>, tensor: Tensor) -> Result<Tensor> {
        let (transformers, gguf) = (self.meanings().rotary_in_transformers, self.meanings().rotary_in_gguf);
        let (from, to) = self.either((transformers, gguf), (gguf, transformers));
        let is_rotated = place.gguf.starts_with("attn_q.") || place.gguf.starts_with("attn_k.");
        let head_size = self.settings.count(HEAD_SIZE)?;
        let declared = from.filter(|_| is_rotated).map(|order| Rotary::new(order, head_size));
        match tensor.layout.known_rotary().or(declared) {
            Some(rows) if to == Some(rows.order.other()) => tensor.reorder_rotary_rows(rows.reversed()),
            _ => Ok(tensor),
        }
    }

    fn change_values(&self, place: &Place<'_>, mut tensor: Tensor) -> Result<Tensor> {
        let wanted_scale = self.either(NormScale::Weight, NormScale::OnePlusWeight);
        if (self.meanings().has_offset)(place.gguf) && tensor.layout.norm() != Some(wanted_scale) {
            let offset = self.either(1.0, -1.0);
            tensor = formulas::of_each(&tensor, move |value| value + offset)?;
        }
        if self.meanings().negative_exp.as_deref() == Some(place.gguf) {
            let function = self.either::<fn(f64) -> f64>(|value| -value.exp(), |value| (-value).ln());
            tensor = formulas::of_each(&tensor, function)?;
        }
        // On the way back the configuration gets llama.cpp's scale, and so the factor is 1.
        let factor = self.settings.query_factor()?;
        if factor != 1.0 && self.settings.recipe.row.query_scale.as_ref().is_some_and(|by| by.tensor == place.gguf) {
            tensor = formulas::of_each(&tensor, move |value| value * factor)?;
        }
        Ok(tensor)
    }

    /// The heads are a grid of [group, head] in transformers, and of [head, group] in a GGUF.
    fn deal(&self, tensor: Tensor, DealtHeads { axis, len, groups, per_group }: DealtHeads) -> Result<Tensor> {
        if groups == 1 || per_group == 1 {
            return Ok(tensor);
        }
        let end = tensor.axis_len(axis)?;
        let (rest, heads) = (tensor.slice(axis, 0..end - len)?, tensor.slice(axis, end - len..end)?);
        let before: usize = tensor.shape[..axis].iter().product();
        let (outer, inner) = self.either((groups, per_group), (per_group, groups));
        let grid = [before, outer, inner, heads.element_count() / (before * outer * inner)];
        let shape = heads.shape.clone();
        let dealt = heads.reshape(grid.into())?.permute(&[0, 2, 1, 3])?.reshape(shape)?;
        if len == end { Ok(dealt) } else { Tensor::join(&[rest, dealt], axis) }
    }
}

/// A float tensor without a cast that is still pending. A norm that is cast before it loses its 1 would lose digits.
pub(crate) fn before_cast(tensor: &Tensor) -> Tensor {
    let mut tensor = tensor.clone();
    if let Body::View(view) = &mut tensor.body
        && view.stored.is_float()
        && matches!(*view.steps, [Step::Cast(_)])
    {
        (tensor.dtype, view.steps) = (view.stored, Box::default());
    }
    tensor
}
