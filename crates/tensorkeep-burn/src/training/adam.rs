//! The state of PyTorch's Adam and AdamW, for Burn's.

use std::collections::{HashMap, HashSet};

use burn_core::module::Module;
use burn_optim::OptimizerRecord;
use tensorkeep::{Checkpoint, DType, Error, ModuleRecord, RecordError, Result, Tensor, Value, adapter::Route};

use super::{order, to_burnpack};
use crate::describe::Description;

/// Each moment's name in PyTorch and in Burn. The last is AMSGrad's.
const MOMENTS: [(&str, &str); 3] =
    [("exp_avg", "moment_1"), ("exp_avg_sq", "moment_2"), ("max_exp_avg_sq", "max_moment_2")];

/// The `state_dict()` of PyTorch's Adam or AdamW, to carry on training in Burn.
///
/// ```no_run
/// use tensorkeep::{Checkpoint, ModuleRecord, Rules};
/// use tensorkeep_burn::{Weights, training::TorchAdam};
///
/// # let mut model = burn::nn::LinearConfig::new(3, 2).init(&Default::default());
/// let file = Checkpoint::open("train.pt")?;
/// let weights = ModuleRecord::from(file.apply(&Rules::new().subtree("model"))?).infer_rules(true);
/// println!("{}", model.load_weights_from(&weights)?);
/// let state = TorchAdam::at(&file, "optimizer")?.to_record(&model, &weights)?;
/// let optimizer = burn::optim::AdamConfig::new().with_epsilon(1e-8).init().load_record(state);
/// # Ok::<(), tensorkeep::RecordError>(())
/// ```
#[derive(Debug)]
pub struct TorchAdam {
    groups: Vec<Vec<Entry>>,
}

/// One of the optimizer's parameters.
#[derive(Debug)]
struct Entry {
    name: Option<String>,
    /// One that has had no gradient yet has none.
    state: Option<State>,
}

#[derive(Debug)]
struct State {
    steps: u64,
    /// In the order of [`MOMENTS`].
    moments: Vec<Tensor>,
}

impl TorchAdam {
    /// The optimizer that `checkpoint` has at `path`, which is empty if it is all that was saved.
    pub fn at(checkpoint: &Checkpoint, path: &str) -> Result<Self> {
        let prefix = if path.is_empty() { String::new() } else { format!("{path}.") };
        let mut groups = Vec::new();
        for group in items(checkpoint.value(&format!("{prefix}param_groups"))?) {
            let names = group.get("param_names").map_or(&[][..], items);
            let mut entries = Vec::new();
            for (place, key) in group.get("params").map_or(&[][..], items).iter().enumerate() {
                // A distributed checkpoint has names where others have numbers.
                let (key, name) = match key {
                    Value::Text(name) => (name.clone(), Some(name.clone())),
                    number => (
                        number.deserialize::<u64>()?.to_string(),
                        names.get(place).map(Value::deserialize).transpose()?,
                    ),
                };
                entries.push(Entry { name, state: State::read(checkpoint, &format!("{prefix}state.{key}"))? });
            }
            groups.push(entries);
        }
        if groups.iter().flatten().all(|entry| entry.state.is_none()) {
            return Err(Error::custom(format!(
                "`{prefix}state` has no `exp_avg`: the optimizer is neither Adam nor AdamW, or hasn't taken a step yet"
            )));
        }
        Ok(Self { groups })
    }

    /// Names the optimizer's parameters, group after group, where the checkpoint doesn't show which is which.
    pub fn named(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        let count = self.groups.iter().flatten().count();
        if names.len() != count {
            return Err(Error::custom(format!("the optimizer has {count} parameters, not {}", names.len())));
        }
        for (entry, name) in self.groups.iter_mut().flatten().zip(names) {
            entry.name = Some(name);
        }
        Ok(self)
    }

    /// The state as a record for `ModuleOptimizer::load_record`. Each moment goes the way that its weight went.
    ///
    /// `weights` is what `model` was loaded from, and was made from the PyTorch model's `state_dict()` alone.
    pub fn to_record(
        &self,
        model: &impl Module,
        weights: impl Into<ModuleRecord>,
    ) -> Result<OptimizerRecord, RecordError> {
        let description = Description::in_memory(model)?;
        let route = Route::new(&weights.into(), &description.slots, description.habits())?;
        let states = self.states_by_name(route.original())?;
        let carry = |moment: usize| route.carry(|weight| states.get(weight.name())?.moments.get(moment).cloned());
        let moments = (0..MOMENTS.len()).map(carry).collect::<Result<Vec<_>>>()?;

        let (mut record, mut scalars, mut done) = (Checkpoint::new(), Vec::new(), HashSet::new());
        for (place, slot) in description.slots.iter().enumerate() {
            let Some(state) = common_state(&states, route.sources(place))? else { continue };
            let Some(id) = slot.id.filter(|&id| done.insert(id)) else { continue };
            for ((_, name), carried) in MOMENTS.iter().zip(&moments).take(state.moments.len()) {
                let Some(moment) = carried[place].clone().filter(|moment| moment.shape() == slot.shape) else {
                    return Err(Error::custom(format!("the state of `{}` has another shape", slot.path)).into());
                };
                record.insert(&format!("{id}.momentum.{name}"), moment.cast(slot.dtype)?.with_id(id))?;
            }
            scalars.push((format!("{id}.__rank"), Value::Int(slot.shape.len() as i128)));
            scalars.push((format!("{id}.momentum.time"), Value::Int(state.steps.into())));
            record.metadata_mut().insert(id.to_string(), slot.path.clone());
        }
        *record.values_mut() = Value::Map(scalars);
        Ok(OptimizerRecord::from_bytes(to_burnpack(&record)?).map_err(Error::custom)?)
    }

    /// Each state under the name of its weight, and under those that are tied to it.
    fn states_by_name<'a>(&'a self, weights: &'a Checkpoint) -> Result<HashMap<&'a str, &'a State>> {
        let mut states = HashMap::new();
        for group in &self.groups {
            let stated: Option<Vec<&str>> = group.iter().map(|entry| entry.name.as_deref()).collect();
            let shapes = group.iter().map(|entry| Some(entry.state.as_ref()?.moments[0].shape()));
            let names = stated.map_or_else(|| order::names(weights, &shapes.collect::<Vec<_>>()), Ok)?;
            for (name, entry) in names.into_iter().zip(group) {
                let Some(state) = &entry.state else { continue };
                weights.tensor(name)?;
                if states.insert(name, state).is_some() {
                    return Err(order::unknown(&format!("two parameters would both be named `{name}`")));
                }
            }
        }
        for names in weights.ties() {
            if let Some(&state) = names.iter().find_map(|name| states.get(name)) {
                states.extend(names.into_iter().map(|name| (name, state)));
            }
        }
        Ok(states)
    }
}

impl State {
    fn read(checkpoint: &Checkpoint, path: &str) -> Result<Option<Self>> {
        let has = |name: &str| checkpoint.contains(&format!("{path}.{name}"));
        if !has("exp_avg") {
            return Ok(None);
        }
        let count = if has("max_exp_avg_sq") { 3 } else { 2 };
        let moment = |(name, _): &(&str, &str)| checkpoint.tensor(&format!("{path}.{name}")).cloned();
        let moments = MOMENTS[..count].iter().map(moment).collect::<Result<_>>()?;

        // It is a tensor since PyTorch 1.12.
        let step = format!("{path}.step");
        let steps = if has("step") {
            let values = checkpoint.tensor(&step)?.clone().cast(DType::U64)?.read()?.to_vec::<u64>()?;
            values.first().copied().unwrap_or(0)
        } else {
            checkpoint.value(&step)?.deserialize()?
        };
        Ok(Some(Self { steps, moments }))
    }
}

/// The state of one of the weights that a parameter is made from, if they have any. They must have come equally far.
fn common_state<'a>(states: &HashMap<&str, &'a State>, sources: &[String]) -> Result<Option<&'a State>> {
    let Some((first, others)) = sources.split_first() else { return Ok(None) };
    let progress = |name: &String| states.get(name.as_str()).map(|state| (state.steps, state.moments.len()));
    if let Some(other) = others.iter().find(|other| progress(other) != progress(first)) {
        return Err(Error::custom(format!(
            "`{first}` and `{other}` become one parameter, but their optimizer settings or steps differ"
        )));
    }
    Ok(states.get(first.as_str()).copied())
}

fn items(list: &Value) -> &[Value] {
    match list {
        Value::List(items) => items,
        _ => &[],
    }
}
