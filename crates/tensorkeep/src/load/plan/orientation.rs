//! Which way round a checkpoint stores the linear weights that a model takes.
//!
//! PyTorch stores a linear weight as `[out, in]` and Burn as `[in, out]`. A weight that doesn't know its own layout
//! follows the whole file: its convention, its names, and the shapes of its oblong weights, if all of those agree.
//!
//! A *column layer* is a Burn layer that stores `[out, in]`, as PyTorch does. Its weight looks the same in a file of
//! either convention, so it is judged apart from the others.

use tensorkeep_core::{
    base::Convention,
    tensor::{AxisOrder, Orientation, Tensor},
};

use crate::{
    load::{Slot, names::leaf},
    model::jury::{Jury, Verdict},
};

#[derive(PartialEq, Eq, Hash)]
enum Scope {
    File,
    ColumnLayers,
}

/// What the file says and what its tensors show, taken together.
pub(super) struct Orientations {
    /// That of the convention which the file states.
    stated: Option<Orientation>,
    jury: Jury<Scope, Orientation>,
    /// Whether a rule has treated some weights differently, so that the others say nothing about a square one.
    has_exceptions: bool,
}

impl Orientations {
    /// Weighs the evidence of `found`, which is each parameter that has a tensor, with that tensor.
    pub(super) fn new(convention: Option<Convention>, found: &[(&Slot, &Tensor)]) -> Self {
        let stated = convention.map(Orientation::from);
        let mut jury = Jury::new();
        if let Some(stated) = stated {
            jury.hear(Scope::File, stated);
        }
        for &(slot, tensor) in found {
            let order = tensor.layout.order();
            // A tensor with a layout of its own doesn't speak for the file.
            if let Some(shown) = by_shape(slot, tensor).filter(|_| order.known().is_none()) {
                if is_column(slot) {
                    jury.hear(Scope::ColumnLayers, shown);
                }
                if !is_column(slot) || shown == Orientation::InOut {
                    jury.hear(Scope::File, shown);
                }
            }
            // Rules can change names, so a name counts only where the file states nothing.
            if let Some(named) =
                by_name(slot, tensor).filter(|_| stated.is_none() && !matches!(order, AxisOrder::Stated(_)))
            {
                jury.hear(Scope::File, named);
            }
        }
        let agreed = jury.verdict([Scope::File]).agreed();
        let is_exception = |tensor: &Tensor| match tensor.layout.order() {
            AxisOrder::Transposed(_) => true,
            AxisOrder::Stated(own) => Some(own) != agreed,
            AxisOrder::Unstated | AxisOrder::Saved(_) => false,
        };
        let has_exceptions = found.iter().any(|(slot, tensor)| slot.orientation.is_some() && is_exception(tensor));
        Self { stated, jury, has_exceptions }
    }

    /// The orientation of the tensor for a linear weight, unless the user has to say.
    pub(super) fn of(&self, slot: &Slot, tensor: &Tensor) -> Option<Orientation> {
        let (order, shown) = (tensor.layout.order(), by_shape(slot, tensor));
        // A rule that states Burn's convention for every matrix covers the weights of column layers too.
        let is_column_as_is = is_column(slot) && shown == Some(Orientation::OutIn);
        match order {
            AxisOrder::Stated(_) if is_column_as_is => return shown,
            _ if order.known().is_some() => return order.known(),
            _ => {}
        }
        // An oblong weight is taken as its shape shows, unless the file as a whole is the other way round.
        if shown.is_some() {
            return shown.filter(|_| is_column_as_is || self.of_file() == shown);
        }
        let is_square = slot.shape.first() == slot.shape.last();
        if is_square && *tensor.shape == *slot.shape && slot.shape != [1, 1] {
            return self.of_square(slot, tensor);
        }
        // A single number reads the same either way, and a wrong shape is wrong either way.
        Some(self.of_file().unwrap_or(Orientation::OutIn))
    }

    /// The orientation of the file as a whole, if it has one.
    fn of_file(&self) -> Option<Orientation> {
        self.jury.verdict([Scope::File]).agreed().or(self.stated)
    }

    /// A square weight follows the others, if they leave no doubt.
    fn of_square(&self, slot: &Slot, tensor: &Tensor) -> Option<Orientation> {
        let of_file = self.jury.judge(tensor, [Scope::File]);
        if self.has_exceptions || of_file == Verdict::Split {
            return None;
        }
        if !is_column(slot) {
            return of_file.agreed();
        }
        let is_as_is = match self.jury.verdict([Scope::ColumnLayers]) {
            Verdict::Silent => self.stated.is_some() || of_file == Verdict::Agreed(Orientation::OutIn),
            of_columns => of_columns == Verdict::Agreed(Orientation::OutIn),
        };
        is_as_is.then_some(Orientation::OutIn)
    }
}

/// The orientation in which `tensor` fits, if its shape allows only one.
fn by_shape(slot: &Slot, tensor: &Tensor) -> Option<Orientation> {
    slot.orientation?;
    let mut fitting =
        [Orientation::OutIn, Orientation::InOut].into_iter().filter(|&way| *tensor.shape == *slot.shape_in(way));
    fitting.next().filter(|_| fitting.next().is_none())
}

/// The orientation of the convention that the last segment of a tensor's name gives away.
fn by_name(slot: &Slot, tensor: &Tensor) -> Option<Orientation> {
    let own_leaf = leaf(&slot.path);
    if leaf(tensor.name()) != own_leaf {
        // The tensor was found under an alias, and those are PyTorch's names.
        return Some(Convention::PyTorch.into());
    }
    // `query.weight` is as common in PyTorch as in Burn, although PyTorch's own layer fuses it. `gamma` is not.
    let pytorch_name = slot.aliases.first()?;
    let is_burns_alone = pytorch_name.part.is_none() && leaf(&pytorch_name.name) != own_leaf;
    is_burns_alone.then_some(Convention::Burn.into())
}

fn is_column(slot: &Slot) -> bool {
    slot.orientation == Some(Orientation::OutIn)
}
