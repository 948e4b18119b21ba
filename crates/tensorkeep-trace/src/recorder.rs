//! Making a trace.

use std::{
    collections::HashMap,
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
};

use tensorkeep_core::{
    base::{Result, invalid},
    tensor::TensorData,
};

use crate::{
    activation::Activation,
    trace::{Call, Entry, MODEL, Trace},
};

/// The most that a trace holds beside its inputs.
const MOST_BYTES: usize = 512 << 20;
/// About what a call or an entry takes in the index.
const INDEX_BYTES: usize = 256;

/// Builds a [`Trace`] from the calls that a framework tells it of. It copies what it keeps at once.
pub struct Recorder {
    trace: Trace,
    /// The entries by the hashes of their tensors, since one layer's output is the next one's input.
    places: HashMap<u64, usize>,
    /// The innermost call that has not returned.
    current: usize,
    bytes: usize,
}

impl Recorder {
    /// Starts a run on the inputs of `source`.
    pub fn new(source: &Trace) -> Result<Self> {
        let trace = Trace { inputs: source.inputs.clone(), arguments: source.arguments.clone(), ..Trace::default() };
        let mut recorder = Self { trace, places: HashMap::new(), current: 0, bytes: 0 };
        let inputs: Vec<TensorData> = source.inputs.iter().map(|(_, data)| data.clone()).collect();
        recorder.enter(MODEL, &inputs)?;
        Ok(recorder)
    }

    /// A layer is called. Only tensors of floats are kept.
    pub fn enter(&mut self, name: &str, inputs: &[TensorData]) -> Result<()> {
        self.begin(name)?;
        let inputs = self.add_all(inputs, true)?;
        self.trace.calls[self.current].inputs = Some(inputs);
        Ok(())
    }

    /// The layer that was last entered returns.
    pub fn leave(&mut self, outputs: &[TensorData]) -> Result<()> {
        let outputs = self.add_all(outputs, false)?;
        let call = &mut self.trace.calls[self.current];
        call.outputs = outputs;
        self.current = call.parent;
        Ok(())
    }

    /// A layer whose inputs are not known has given `output`.
    pub fn tap(&mut self, name: &str, output: TensorData) -> Result<()> {
        self.begin(name)?;
        self.leave(&[output])
    }

    /// The model returns.
    pub fn finish(mut self, outputs: &[TensorData]) -> Result<Trace> {
        self.current = 0;
        self.leave(outputs)?;
        if self.trace.outputs().is_empty() {
            return Err(invalid!("the model returned no tensor, so there is nothing to compare"));
        }
        Ok(self.trace)
    }

    /// The path of a layer inside the one that was last entered.
    pub(crate) fn path_of(&self, name: impl fmt::Display) -> String {
        if self.current == 0 { name.to_string() } else { format!("{}.{name}", self.trace.calls[self.current].name) }
    }

    fn begin(&mut self, name: &str) -> Result<()> {
        self.spend(name.len())?;
        self.trace.calls.push(Call { name: name.into(), parent: self.current, inputs: None, outputs: Vec::new() });
        self.current = self.trace.calls.len() - 1;
        Ok(())
    }

    fn add_all(&mut self, tensors: &[TensorData], is_input: bool) -> Result<Vec<usize>> {
        // A model may well return classes or tokens.
        let is_result = self.current == 0 && !is_input;
        let is_kept = |data: &&TensorData| {
            let dtype = data.dtype();
            !data.as_bytes().is_empty() && !dtype.is_packed() && !dtype.is_complex() && (dtype.is_float() || is_result)
        };
        tensors.iter().filter(is_kept).map(|data| self.add(data, is_input)).collect()
    }

    fn add(&mut self, data: &TensorData, is_input: bool) -> Result<usize> {
        let mut hasher = DefaultHasher::new();
        (data.dtype(), data.shape(), data.as_bytes()).hash(&mut hasher);
        let key = hasher.finish();
        if let Some(&place) = self.places.get(&key) {
            return Ok(place);
        }
        let (activation, place) = (Activation::sampled(data)?, self.trace.entries.len());
        self.spend(size_of_val(&activation.sample[..]))?;
        self.trace.entries.push(Entry { activation, call: self.current, is_input });
        self.places.insert(key, place);
        Ok(place)
    }

    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes + INDEX_BYTES;
        if self.bytes > MOST_BYTES {
            let (size, calls) = (MOST_BYTES >> 20, self.trace.calls.len());
            return Err(invalid!("the trace has passed {size} MiB after {calls} calls; record a shorter run"));
        }
        Ok(())
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Recorder").field(&self.trace).finish()
    }
}
