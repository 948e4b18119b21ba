//! Comparing two traces: `align` pairs their values, `blame` finds where they part, and `report` tells of it.

mod align;
mod blame;
mod report;
mod score;

use tensorkeep_core::{
    base::{Result, invalid},
    tensor::TensorData,
};

use self::align::{Alignment, Tolerance};
pub use self::{
    report::{Comparison, Difference, LayerPair},
    score::{Fingerprint, Score},
};
use crate::{
    activation::Activation,
    trace::{Trace, coarsest},
    view::View,
};

impl Trace {
    /// Finds the first layer at which `port` parts from this run, by values and order and not by names.
    ///
    /// It fails if the two had different inputs, or have no value in common.
    pub fn compare(&self, port: &Self) -> Result<Comparison> {
        let alignment = self.align(port)?;
        let comparison = Comparison::of(&alignment);
        let has_cause = comparison.first.as_ref().is_some_and(|first| first.cause.is_some());
        if alignment.has_common_values() || has_cause {
            return Ok(comparison);
        }
        let first = &port.call_of(alignment.first_computed()).name;
        Err(invalid!(
            "the traces have nothing in common: they differ from the very first value, that of `{first}`; check that \
             both ran the same weights on the same inputs"
        ))
    }

    fn align<'a>(&'a self, port: &'a Self) -> Result<Alignment<'a>> {
        if self.outputs().is_empty() || port.outputs().is_empty() {
            return Err(invalid!("a trace that has only inputs can't be compared; record a run on them"));
        }
        check_inputs(self, port)?;
        Ok(Alignment::of(self, port))
    }
}

/// One side may have further inputs, such as a mask that the other does without.
fn check_inputs(reference: &Trace, port: &Trace) -> Result<()> {
    let (fewer, more) = if port.inputs.len() <= reference.inputs.len() { (port, reference) } else { (reference, port) };
    let mut others: Vec<&TensorData> = more.inputs.iter().map(|(_, data)| data).collect();
    for (name, input) in &fewer.inputs {
        let Some(place) = others.iter().position(|other| are_same_input(input, other)) else {
            let side = if std::ptr::eq(fewer, port) { "port" } else { "reference" };
            return Err(invalid!(
                "the traces are of different inputs: only the {side} had its input `{name}`; run both on the same \
                 inputs"
            ));
        };
        others.remove(place);
    }
    Ok(())
}

fn are_same_input(first: &TensorData, second: &TensorData) -> bool {
    if first == second {
        return true;
    }
    let (Ok(first), Ok(second)) = (Activation::whole(first), Activation::whole(second)) else { return false };
    let bound = if first.dtype.is_float() || second.dtype.is_float() {
        Tolerance::of(coarsest([first.dtype, second.dtype])).step
    } else {
        f64::EPSILON
    };
    first.count == second.count
        && View::all(&first, &second).iter().any(|view| view.error_below(bound, &first, &second).is_some())
}
