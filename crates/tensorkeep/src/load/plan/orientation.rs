//! Which way round a checkpoint stores its linear weights.
//!
//! PyTorch stores a linear weight as `[out, in]` and Burn as `[in, out]`. An oblong weight shows which by its shape.
//! A square one fits either way, and the wrong way gives wrong outputs with no error. So it follows the rest of the
//! file only if all the evidence agrees, and otherwise the user has to say.
//!
//! A *column layer* is a Burn layer that stores `[out, in]`, as PyTorch does. Its weight looks the same in a file of
//! either convention, so it is judged apart from the others. Our own files record each weight's layout.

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

/// What the file says and what its tensors show, taken together.
pub(super) struct Verdict {
    /// The convention that the file states.
    stated: Option<Convention>,
    /// The convention of the weights that no rule has marked, if all the evidence agrees.
    agreed: Option<Convention>,
    /// Whether the evidence shows that the weights of column layers are stored as those layers have them.
    columns_agree: bool,
    /// Whether a rule has treated some weights differently, so that the others say nothing about a square one.
    has_exceptions: bool,
}

impl Verdict {
    /// Weighs the evidence of `found`, which is each parameter that has a tensor, with that tensor.
    pub(super) fn new(stated: Option<Convention>, found: &[(&Slot, &Tensor)]) -> Self {
        let evidence = Evidence::gather(stated, found);
        let agreed = evidence.agreed();

        let supports_columns = stated.is_some() || agreed == Some(Convention::PyTorch) || evidence.has_column_as_is;
        let contradicts_columns = evidence.is_mixed() || evidence.has_column_turned;

        let is_exception = |tensor: &Tensor| match tensor.mark {
            Mark::Transposed => true,
            Mark::Convention(own) => Some(own) != agreed,
            Mark::None | Mark::Saved(_) | Mark::Fused => false,
        };
        let has_exceptions = found.iter().any(|(slot, tensor)| slot.orientation.is_some() && is_exception(tensor));

        Self { stated, agreed, columns_agree: supports_columns && !contradicts_columns, has_exceptions }
    }

    /// The orientation of the tensor for a linear weight, unless the user has to say.
    pub(super) fn orientation(&self, slot: &Slot, tensor: &Tensor) -> Option<Orientation> {
        match tensor.mark {
            Mark::Convention(convention) | Mark::Saved(convention) => return Some(convention.into()),
            Mark::Fused => return Some(Orientation::OutIn),
            Mark::None | Mark::Transposed => {}
        }
        if let Some(shown) = by_shape(slot, tensor) {
            return self.of_oblong(slot, shown.into());
        }
        let is_square = slot.shape.first() == slot.shape.last();
        if is_square && *tensor.shape == *slot.shape && slot.shape != [1, 1] {
            return self.of_square(slot);
        }
        // A single number reads the same either way, and a wrong shape is wrong either way.
        Some(self.of_file().unwrap_or(Orientation::OutIn))
    }

    /// The orientation of the file as a whole, if it has one.
    fn of_file(&self) -> Option<Orientation> {
        self.agreed.or(self.stated).map(Orientation::from)
    }

    /// An oblong weight is taken as its shape shows, unless the file as a whole is the other way round.
    fn of_oblong(&self, slot: &Slot, shown: Orientation) -> Option<Orientation> {
        let is_column_as_is = is_column(slot) && shown == Orientation::OutIn;
        if is_column_as_is || self.of_file() == Some(shown) { Some(shown) } else { None }
    }

    /// A square weight follows the others, if they leave no doubt.
    fn of_square(&self, slot: &Slot) -> Option<Orientation> {
        if self.has_exceptions {
            return None;
        }
        if is_column(slot) {
            return self.columns_agree.then_some(Orientation::OutIn);
        }
        self.agreed.map(Orientation::from)
    }
}

/// The signs of a file's convention.
#[derive(Default)]
struct Evidence {
    for_pytorch: bool,
    for_burn: bool,
    /// Some column layer has an oblong weight that is `[out, in]`, which suits both conventions.
    has_column_as_is: bool,
    /// Some column layer has an oblong weight that is `[in, out]`, so the file's model had other layouts.
    has_column_turned: bool,
}

impl Evidence {
    fn gather(stated: Option<Convention>, found: &[(&Slot, &Tensor)]) -> Self {
        let mut evidence = Self::default();
        if let Some(stated) = stated {
            evidence.add(stated);
        }
        for &(slot, tensor) in found {
            // This tensor has a layout of its own, and so it doesn't speak for the file.
            if matches!(tensor.mark, Mark::Convention(_) | Mark::Saved(_)) {
                continue;
            }
            if tensor.mark != Mark::Fused {
                evidence.add_shape(slot, tensor);
            }
            // Rules can change names, so a name counts only where the file states nothing.
            if stated.is_none()
                && let Some(convention) = by_name(slot, tensor)
            {
                evidence.add(convention);
            }
        }
        evidence
    }

    fn add(&mut self, convention: Convention) {
        match convention {
            Convention::PyTorch => self.for_pytorch = true,
            Convention::Burn => self.for_burn = true,
        }
    }

    fn add_shape(&mut self, slot: &Slot, tensor: &Tensor) {
        let Some(shown) = by_shape(slot, tensor) else { return };
        if is_column(slot) {
            if shown == Convention::PyTorch {
                self.has_column_as_is = true;
                return;
            }
            self.has_column_turned = true;
        }
        self.add(shown);
    }

    fn is_mixed(&self) -> bool {
        self.for_pytorch && self.for_burn
    }

    /// The one convention that there are signs of.
    fn agreed(&self) -> Option<Convention> {
        match (self.for_pytorch, self.for_burn) {
            (true, false) => Some(Convention::PyTorch),
            (false, true) => Some(Convention::Burn),
            _ => None,
        }
    }
}

/// The convention under which `tensor` fits, if its shape allows only one.
fn by_shape(slot: &Slot, tensor: &Tensor) -> Option<Convention> {
    slot.orientation?;
    let fits_as_pytorch = *tensor.shape == *slot.shape_in(Orientation::OutIn);
    let fits_as_burn = *tensor.shape == *slot.shape_in(Orientation::InOut);
    match (fits_as_pytorch, fits_as_burn) {
        (true, false) => Some(Convention::PyTorch),
        (false, true) => Some(Convention::Burn),
        _ => None,
    }
}

/// The convention that the last segment of a tensor's name gives away.
fn by_name(slot: &Slot, tensor: &Tensor) -> Option<Convention> {
    let own_leaf = leaf(&slot.path);
    if leaf(tensor.name()) != own_leaf {
        // The tensor was found under an alias, and those are PyTorch's names.
        return Some(Convention::PyTorch);
    }
    // `query.weight` is as common in PyTorch as in Burn, although PyTorch's own layer fuses it. `gamma` is not.
    let pytorch_name = slot.aliases.first()?;
    let is_burns_alone = pytorch_name.part.is_none() && leaf(&pytorch_name.name) != own_leaf;
    is_burns_alone.then_some(Convention::Burn)
}

fn leaf(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, leaf)| leaf)
}

fn is_column(slot: &Slot) -> bool {
    slot.orientation == Some(Orientation::OutIn)
}
