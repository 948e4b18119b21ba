//! What each tensor of a training checkpoint is for, and whose state an optimizer's tensors are.

use alloc::{format, string::String, vec::Vec};

use hashbrown::{HashMap, HashSet};
use tensorkeep_core::tensor::Tensor;
use tensorkeep_formats::{Format, Value};
use tensorkeep_measure::Purpose;

use crate::{
    checkpoint::Checkpoint,
    model::training_state::{TrainingState, is_counter, is_loop_state},
};

/// Beyond these, which no real file reaches, parameters go unnamed. They keep the work in step with the file's size.
const MOST_OPTIMIZERS: usize = 16;
const LONGEST_PATH: usize = 256;
const MOST_TRIALS: usize = 10_000_000;

/// Tells a checkpoint's weights from the state of its training.
pub struct Purposes {
    state: TrainingState,
    /// A parameter's name by the path of its state, such as `optimizer.state.3`.
    parameters: HashMap<String, String>,
}

impl Checkpoint {
    /// What its tensors are for. Nothing is read.
    pub fn purposes(&self) -> Purposes {
        let mut purposes = Purposes { state: TrainingState::of(self.values()), parameters: HashMap::new() };
        let (mut parameters, mut optimizers) = (HashMap::new(), 0);
        self.values().walk("", &mut |path, value| {
            if let (Some(optimizer), Value::List(groups)) = (path.strip_suffix("param_groups"), value)
                && optimizers < MOST_OPTIMIZERS
                && optimizer.len() <= LONGEST_PATH
            {
                optimizers += 1;
                let groups: Vec<_> = groups.iter().map(|group| Group::new(optimizer, group)).collect();
                parameters.extend(purposes.name_parameters(self, &groups));
            }
        });
        purposes.parameters = parameters;
        purposes
    }
}

impl Purposes {
    /// What `tensor` is for, by its name and by the optimizers among the values.
    pub fn of(&self, tensor: &Tensor) -> Purpose {
        let name = tensor.name();
        let is_whole_number = tensor.dtype.is_int() && tensor.element_count() == 1;
        if is_whole_number || is_counter(tensor) || is_loop_state(name) || name.starts_with("random-state.") {
            Purpose::Counter
        } else if self.state.has(tensor) {
            Purpose::Optimizer
        } else {
            Purpose::Weight
        }
    }

    /// The parameter that a PyTorch optimizer keeps `tensor` for, if the file settles it: by `param_names`, or because
    /// the shapes of its states fit the model's parameters, in order, at only that place.
    pub fn parameter(&self, tensor: &Tensor) -> Option<&str> {
        self.parameters.get(tensor.name().rsplit_once('.')?.0).map(String::as_str)
    }

    fn name_parameters(&self, checkpoint: &Checkpoint, groups: &[Group<'_>]) -> Vec<(String, String)> {
        let declared: Vec<_> = groups.iter().flat_map(Group::declared).collect();
        let keeps_order = matches!(
            checkpoint.format(),
            Some(Format::PyTorchZip | Format::PyTorchLegacy | Format::PyTorchTar | Format::Training)
        );
        if !declared.is_empty() || !keeps_order || !checkpoint.changes().dropped.is_empty() {
            return declared;
        }
        self.pair_by_shapes(checkpoint, groups).unwrap_or_default()
    }

    /// An optimizer lists a group's parameters in the model's order. So a state's parameter is settled if it is the
    /// same one when each takes the earliest that fits, and when each takes the latest.
    fn pair_by_shapes(&self, checkpoint: &Checkpoint, groups: &[Group<'_>]) -> Option<Vec<(String, String)>> {
        let ties = checkpoint.ties();
        let repeats: HashSet<&str> = ties.iter().flat_map(|names| &names[1..]).copied().collect();
        let (mut candidates, mut shapes) = (Vec::new(), HashMap::new());
        for tensor in checkpoint.tensors() {
            match (self.of(tensor), tensor.name().rsplit_once('.')) {
                (Purpose::Weight, _) if may_be_trained(tensor) && !repeats.contains(tensor.name()) => {
                    candidates.push(tensor);
                }
                (Purpose::Optimizer, Some((state, _))) if !tensor.shape.is_empty() => {
                    shapes.entry(state).or_insert(tensor.shape());
                }
                _ => {}
            }
        }

        if groups.len().saturating_mul(candidates.len()) > MOST_TRIALS {
            return None;
        }
        let (mut pairs, mut taken) = (Vec::new(), HashSet::new());
        for group in groups {
            // A parameter that has had no gradient has no state, and may have any shape.
            let fits = |state: &String, place: usize| {
                shapes.get(state.as_str()).is_none_or(|&shape| shape == candidates[place].shape())
            };
            let (mut forward, mut backward) = (0..candidates.len(), 0..candidates.len());
            let earliest = group.states.iter().map(|state| forward.find(|&place| fits(state, place)));
            let latest = group.states.iter().rev().map(|state| backward.rfind(|&place| fits(state, place)));
            let (earliest, latest) = (earliest.collect::<Option<Vec<_>>>()?, latest.collect::<Option<Vec<_>>>()?);
            for ((state, earliest), latest) in group.states.iter().zip(earliest).zip(latest.into_iter().rev()) {
                if earliest != latest {
                    continue;
                }
                if !taken.insert(earliest) {
                    return None;
                }
                pairs.push((state.clone(), candidates[earliest].name().into()));
            }
        }
        Some(pairs)
    }
}

fn may_be_trained(tensor: &Tensor) -> bool {
    let is_buffer = |part: &str| part.starts_with("running_") || part.split('_').any(|word| word == "ema");
    (tensor.dtype.is_float() || tensor.dtype.is_complex()) && !tensor.name().split('.').any(is_buffer)
}

/// One of an optimizer's `param_groups`.
struct Group<'a> {
    /// The path of each parameter's state.
    states: Vec<String>,
    names: &'a [Value],
}

impl<'a> Group<'a> {
    fn new(optimizer: &str, group: &'a Value) -> Self {
        let list = |key: &str| match group.get(key) {
            Some(Value::List(items)) => &items[..],
            _ => &[],
        };
        // A distributed checkpoint has names in place of numbers, so its tensors need no others.
        let state =
            |key: &Value| if let Value::Int(key) = key { Some(format!("{optimizer}state.{key}")) } else { None };
        let states = list("params").iter().map(state).collect::<Option<_>>().unwrap_or_default();
        Self { states, names: list("param_names") }
    }

    fn declared(&self) -> Vec<(String, String)> {
        let pair = |(state, name): (&String, &Value)| match name {
            Value::Text(name) => Some((state.clone(), name.clone())),
            _ => None,
        };
        self.states.iter().zip(self.names).filter_map(pair).collect()
    }
}
