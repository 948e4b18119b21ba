//! What a trace holds.

use std::fmt;

use serde::{Deserialize, Serialize};
use tensorkeep_core::{
    base::{Count, DType, Quoted, Result, invalid},
    tensor::TensorData,
};

use crate::activation::Activation;

/// The name of the call that holds all others.
pub(crate) const MODEL: &str = "(model)";

/// One run of a model: its inputs, and each layer's inputs and outputs in call order.
///
/// It is stored as a checkpoint, and converts to and from one with `try_from`.
#[derive(Clone, Default)]
pub struct Trace {
    pub(crate) inputs: Vec<(String, TensorData)>,
    pub(crate) arguments: Option<String>,
    /// In the order in which they began. The first is the model's own.
    pub(crate) calls: Vec<Call>,
    /// Each distinct tensor, in the order in which it was first seen.
    pub(crate) entries: Vec<Entry>,
    pub(crate) tolerance: Option<f64>,
}

/// One call of a layer. It names entries by their places.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) name: String,
    /// The call that it was made from. The model's own is its own parent.
    pub(crate) parent: usize,
    /// A tap of one value doesn't know them.
    pub(crate) inputs: Option<Vec<usize>>,
    pub(crate) outputs: Vec<usize>,
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) activation: Activation,
    /// The call at which it was first seen.
    pub(crate) call: usize,
    /// Whether that call took it, so that it was computed between layers or given to the model.
    pub(crate) is_input: bool,
}

impl Entry {
    pub(crate) fn is_given(&self) -> bool {
        self.call == 0 && self.is_input
    }
}

impl Trace {
    /// A trace that has only named inputs, to record a first run from.
    pub fn of_inputs<N: Into<String>>(inputs: impl IntoIterator<Item = (N, TensorData)>) -> Self {
        Self { inputs: inputs.into_iter().map(|(name, data)| (name.into(), data)).collect(), ..Self::default() }
    }

    /// Notes how a front end passes the inputs to a model, in a text of its own.
    #[must_use]
    pub fn with_arguments(self, arguments: impl Into<String>) -> Self {
        Self { arguments: Some(arguments.into()), ..self }
    }

    /// That text.
    pub fn arguments(&self) -> Option<&str> {
        self.arguments.as_deref()
    }

    /// The model's inputs, in order. Python names one by its keyword, or else by its place: `"0"` is the first.
    pub fn inputs(&self) -> &[(String, TensorData)] {
        &self.inputs
    }

    /// The input of this name.
    pub fn input(&self, name: &str) -> Result<&TensorData> {
        let names: Vec<&String> = self.inputs.iter().map(|(name, _)| name).collect();
        let found = self.inputs.iter().find(|(own, _)| own == name).map(|(_, data)| data);
        found.ok_or_else(|| invalid!("the trace has no input `{name}`; its inputs are [{}]", Quoted(&names)))
    }

    /// Lets the layers of a run that is compared with this one differ by this relative error, and by no more.
    ///
    /// By default the tolerance follows the types. Quantized weights need one of their own. It is not saved.
    pub fn with_tolerance(self, tolerance: f64) -> Result<Self> {
        if !(0.0..0.5).contains(&tolerance) {
            return Err(invalid!("a tolerance is a relative error from 0 up to 0.5, and not {tolerance}"));
        }
        Ok(Self { tolerance: Some(tolerance), ..self })
    }

    /// For each call, the layer's name and the place of the first value that it made.
    #[doc(hidden)]
    pub fn layers(&self) -> impl Iterator<Item = (&str, usize)> {
        self.calls.iter().filter_map(|call| Some((call.name.as_str(), *call.outputs.first()?)))
    }

    /// Whether an input has one value throughout. With a single token, say, attention has nothing to do.
    #[doc(hidden)]
    pub fn has_constant_input(&self) -> bool {
        let is_constant = |data: &TensorData| {
            let mut values = data.as_bytes().chunks(data.dtype().width());
            values.next().is_none_or(|first| values.all(|value| value == first))
        };
        self.inputs.iter().any(|(_, data)| is_constant(data))
    }

    /// The coarsest type that it computed in.
    pub(crate) fn precision(&self) -> DType {
        coarsest(self.entries.iter().map(|entry| entry.activation.dtype))
    }

    /// The places of the model's outputs.
    pub(crate) fn outputs(&self) -> &[usize] {
        self.calls.first().map_or(&[], |model| &model.outputs)
    }

    pub(crate) fn activation(&self, entry: usize) -> &Activation {
        &self.entries[entry].activation
    }

    pub(crate) fn call_of(&self, entry: usize) -> &Call {
        &self.calls[self.entries[entry].call]
    }

    /// Whether code between layers made an entry, as a product or the sum with a residual is made.
    pub(crate) fn is_between_layers(&self, entry: usize) -> bool {
        let Entry { call, is_input, .. } = self.entries[entry];
        is_input || self.calls.get(call + 1).is_some_and(|next| next.parent == call)
    }

    /// Whether an entry has just the values of a recent one, as when heads are split.
    pub(crate) fn is_rearranged(&self, entry: usize) -> bool {
        let own = &self.activation(entry).statistics;
        (entry.saturating_sub(8)..entry).any(|earlier| self.activation(earlier).statistics.are_alike(own, 1e-9))
    }
}

/// Whichever of `BF16`, `F16` and `F32` has the precision of the coarsest float.
pub(crate) fn coarsest(types: impl IntoIterator<Item = DType>) -> DType {
    types.into_iter().fold(DType::F32, |coarsest, dtype| match dtype {
        _ if !dtype.is_float() || dtype.bits() >= 32 || coarsest == DType::BF16 => coarsest,
        DType::F16 => DType::F16,
        _ => DType::BF16,
    })
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Trace({}, {})", Count(self.inputs.len(), "input"), Count(self.calls.len(), "call"))
    }
}
