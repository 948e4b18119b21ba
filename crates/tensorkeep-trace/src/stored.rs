//! A trace as named tensors.
//!
//! One of them is an index in JSON. It is no metadata, so that every format carries it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tensorkeep_core::{
    base::{DType, Error, Result, invalid, malformed, unsupported},
    tensor::{Tensor, TensorData},
};

use crate::{
    activation::{Activation, Statistics},
    trace::{Call, Entry, Trace},
};

const INDEX: &str = "trace_index";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Index {
    version: u32,
    /// Each is the tensor `inputs.NAME`.
    inputs: Vec<String>,
    arguments: Option<String>,
    calls: Vec<Call>,
    entries: Vec<StoredEntry>,
}

#[derive(Serialize, Deserialize)]
struct StoredEntry {
    /// The name of its sample.
    tensor: String,
    call: usize,
    is_input: bool,
    dtype: String,
    shape: Vec<usize>,
    stride: usize,
    statistics: Statistics,
}

impl Trace {
    #[doc(hidden)]
    pub fn to_tensors(&self) -> Result<Vec<(String, TensorData)>> {
        let mut tensors: Vec<_> = self.inputs.iter().map(|(name, data)| (input_name(name), data.clone())).collect();
        let mut times_used: HashMap<String, usize> = HashMap::new();
        let mut entries = Vec::new();
        for Entry { activation, call, is_input } in &self.entries {
            let side = if *is_input { "input" } else { "output" };
            let kept = if activation.is_whole() { "" } else { "_sample" };
            let name = format!("layers.{}.{side}{kept}", self.calls[*call].name);
            let times = times_used.entry(name.clone()).or_default();
            *times += 1;
            let tensor = if *times == 1 { name } else { format!("{name}_{times}") };

            let Activation { dtype, shape, stride, sample, statistics, .. } = activation.clone();
            let stored_shape = if stride == 1 { shape.clone() } else { vec![sample.len()] };
            tensors.push((tensor.clone(), TensorData::from_vec(sample, stored_shape)?));
            let (call, is_input, dtype) = (*call, *is_input, dtype.to_string());
            entries.push(StoredEntry { tensor, call, is_input, dtype, shape, stride, statistics });
        }
        let inputs = self.inputs.iter().map(|(name, _)| name.clone()).collect();
        let index =
            Index { version: VERSION, inputs, arguments: self.arguments.clone(), calls: self.calls.clone(), entries };
        let json = serde_json::to_vec(&index).map_err(Error::custom)?;
        tensors.push((INDEX.into(), TensorData::from_bytes(&json, DType::U8, [json.len()])?));
        Ok(tensors)
    }

    #[doc(hidden)]
    pub fn from_tensors(tensors: &[Tensor]) -> Result<Self> {
        // Each tensor is taken once, so that an index can't multiply the memory that the file takes.
        let mut left: HashMap<&str, &Tensor> = tensors.iter().map(|tensor| (tensor.name(), tensor)).collect();
        let Some(index) = left.remove(INDEX) else {
            return Err(invalid!("this is not a trace of a model's run: it has no tensor `{INDEX}`"));
        };
        if index.dtype != DType::U8 {
            return Err(changed(index));
        }
        let index = Index::parse(index.read()?.as_bytes())?;
        let mut take = |name: &str| left.remove(name).ok_or_else(|| malformed!("the trace lacks its tensor `{name}`"));

        let mut trace = Self { arguments: index.arguments, calls: index.calls, ..Self::default() };
        for name in index.inputs {
            let data = take(&input_name(&name))?.read()?;
            trace.inputs.push((name, data));
        }
        for entry in index.entries {
            let tensor = take(&entry.tensor)?;
            trace.entries.push(entry.with_sample(tensor)?);
        }
        Ok(trace)
    }
}

fn changed(tensor: &Tensor) -> Error {
    malformed!("it is not what the trace recorded; a trace can't be cast or sliced").at_tensor(tensor.name())
}

fn input_name(name: &str) -> String {
    format!("inputs.{name}")
}

impl Index {
    fn parse(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = |error| malformed!("the trace's index is not valid: {error}");
        let Versioned { version } = serde_json::from_slice(json).map_err(damaged)?;
        if version != VERSION {
            return Err(unsupported!("this trace has version {version} of the format; it needs a newer tensorkeep"));
        }
        let index: Self = serde_json::from_slice(json).map_err(damaged)?;
        let is_sound = |call: &Call| {
            let mut entries = call.inputs.iter().flatten().chain(&call.outputs);
            call.parent < index.calls.len() && entries.all(|&entry| entry < index.entries.len())
        };
        if !index.calls.iter().all(is_sound) || index.entries.iter().any(|entry| entry.call >= index.calls.len()) {
            return Err(malformed!("the trace's index names a call or a value that it doesn't have"));
        }
        Ok(index)
    }
}

impl StoredEntry {
    fn with_sample(self, tensor: &Tensor) -> Result<Entry> {
        let Self { call, is_input, shape, stride, statistics, .. } = self;
        let count = shape.iter().try_fold(1, |count: usize, &len| count.checked_mul(len));
        let fits = |&count: &usize| count > 0 && stride > 0 && count.div_ceil(stride) == tensor.element_count();
        let Some(count) = count.filter(fits).filter(|_| tensor.dtype == DType::F32) else {
            return Err(changed(tensor));
        };
        let sample = tensor.read()?.into_vec()?;
        let activation = Activation { dtype: self.dtype.parse()?, shape, count, stride, sample, statistics };
        Ok(Entry { activation, call, is_input })
    }
}
