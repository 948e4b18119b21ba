//! Which way round a checkpoint stores its linear weights. A square one fits either way, so it is never guessed.

use alloc::vec::Vec;

use crate::{
    base::Convention,
    load::{Orientation, Slot},
    tensor::{Mark, Tensor},
};

impl From<Convention> for Orientation {
    fn from(convention: Convention) -> Self {
        match convention {
            Convention::PyTorch => Self::OutIn,
            Convention::Burn => Self::InOut,
        }
    }
}

/// The convention under which `tensor` fits, if its shape allows only one.
pub(super) fn by_shape(slot: &Slot, tensor: &Tensor) -> Option<Convention> {
    let fits =
        |convention: Convention| slot.orientation.is_some() && *tensor.shape == *slot.shape_in(convention.into());
    match (fits(Convention::PyTorch), fits(Convention::Burn)) {
        (true, false) => Some(Convention::PyTorch),
        (false, true) => Some(Convention::Burn),
        _ => None,
    }
}

/// The convention that a tensor's name gives away.
fn by_name(slot: &Slot, tensor: &Tensor) -> Option<Convention> {
    fn leaf(name: &str) -> Option<&str> {
        name.rsplit('.').next()
    }
    let differs = slot.aliases.first().is_some_and(|alias| leaf(&alias.name) != leaf(&slot.path));
    match leaf(tensor.name()) == leaf(&slot.path) {
        false => Some(Convention::PyTorch),
        // `query.weight` is as common in PyTorch as in Burn, and `gamma` is not.
        true => (differs && slot.aliases[0].part.is_none()).then_some(Convention::Burn),
    }
}

/// Whether Burn too stores the parameter as `[out, in]`, so that its layout doesn't tell the conventions apart.
fn is_column(slot: &Slot) -> bool {
    slot.orientation == Some(Orientation::OutIn)
}

/// What the file says and what its tensors show, taken together.
pub(super) struct Verdict {
    stated: Option<Convention>,
    /// The convention of the weights that no rule has marked, if all the evidence agrees.
    agreed: Option<Convention>,
    /// Whether the evidence shows that the weights of column layers are stored as those layers have them.
    columns_agree: bool,
    /// Whether a rule has treated some weights differently, so that the others say nothing about a square one.
    has_exceptions: bool,
}

impl Verdict {
    pub(super) fn new(stated: Option<Convention>, found: &[(&Slot, &Tensor)]) -> Self {
        let unmarked = || found.iter().filter(|(_, tensor)| !matches!(tensor.mark, Mark::Convention(_)));
        let shapes: Vec<_> = unmarked()
            .filter(|(_, tensor)| tensor.mark != Mark::Fused)
            .filter_map(|(slot, tensor)| Some((is_column(slot), by_shape(slot, tensor)?)))
            .collect();
        let (column_as_is, column_turned) = ((true, Convention::PyTorch), (true, Convention::Burn));
        let telling = shapes.iter().filter(|&&shape| shape != column_as_is).map(|shape| shape.1);
        let names = unmarked().filter(|_| stated.is_none()).filter_map(|(slot, tensor)| by_name(slot, tensor));
        let mut evidence: Vec<_> = stated.into_iter().chain(telling).chain(names).collect();
        evidence.dedup();
        let agreed = evidence.first().copied().filter(|_| evidence.len() == 1);
        let columns_agree = evidence.len() <= 1
            && !shapes.contains(&column_turned)
            && (stated.is_some() || agreed == Some(Convention::PyTorch) || shapes.contains(&column_as_is));
        let is_exception =
            |mark| mark == Mark::Transposed || matches!(mark, Mark::Convention(own) if Some(own) != agreed);
        let has_exceptions = found.iter().any(|(slot, tensor)| slot.orientation.is_some() && is_exception(tensor.mark));
        Self { stated, agreed, columns_agree, has_exceptions }
    }

    /// The orientation of the tensor for a linear weight, unless the user has to say.
    pub(super) fn orientation(&self, slot: &Slot, tensor: &Tensor) -> Option<Orientation> {
        let is_square = slot.shape.first() == slot.shape.last();
        match (tensor.mark, by_shape(slot, tensor)) {
            (Mark::Convention(convention), _) => Some(convention),
            (Mark::Fused, _) => Some(Convention::PyTorch),
            (_, Some(Convention::PyTorch)) if is_column(slot) => Some(Convention::PyTorch),
            (_, Some(shown)) => Some(shown).filter(|&shown| self.agreed.or(self.stated) == Some(shown)),
            // A vector reads the same either way, and a wrong shape is wrong either way.
            _ if slot.shape == [1, 1] || *tensor.shape != *slot.shape || !is_square => {
                self.agreed.or(self.stated).or(Some(Convention::PyTorch))
            }
            _ if is_column(slot) => (self.columns_agree && !self.has_exceptions).then_some(Convention::PyTorch),
            _ => self.agreed.filter(|_| !self.has_exceptions),
        }
        .map(Orientation::from)
    }
}
