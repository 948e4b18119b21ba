//! From the variables of Keras's and Flax's layers to PyTorch's names, kernel axes and order of gates.
//!
//! Linear kernels stay as they are, since their layout is known and they are turned like any other.

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{IndexMap, Result},
    tensor::Tensor,
};
use tensorkeep_formats::{Format, Value};

use crate::{
    checkpoint::Checkpoint,
    load::{
        Slot,
        names::{is_index, leaf, split_leaf},
        script::{Fusion, Script},
    },
    model::training_state::is_optimizer_state,
    rules::{Pattern, Rules},
};

/// What Keras 2 and Flax call the variables that Keras 3 numbers, in that order.
const KERNELS: [&str; 4] = ["kernel", "depthwise_kernel", "recurrent_kernel", "bias"];

#[derive(Clone, Copy, PartialEq)]
enum Class {
    /// A dense layer, a table or a norm, whose variables need only these names.
    Plain(&'static [&'static str]),
    Convolution,
    Depthwise,
    /// A recurrent cell with so many gates.
    Cell(usize),
}

struct Layer<'a> {
    path: &'a str,
    class: Class,
    variables: Vec<&'a Tensor>,
}

pub(super) fn as_pytorch(checkpoint: &Checkpoint, slots: &[Slot]) -> Rules {
    let has_kernels = |slot: &Slot| place_of(&slot.path).is_some_and(|(_, place)| place == 0);
    // A PyTorch module may have a buffer called `kernel`, with its own axes.
    let is_pytorchs = matches!(checkpoint.format(), Some(Format::PyTorchZip | Format::PyTorchLegacy))
        && checkpoint.convention().is_some();
    if is_pytorchs || slots.iter().any(has_kernels) {
        return Rules::new();
    }
    let layers = layers(checkpoint);
    if layers.is_empty() { Rules::new() } else { write(checkpoint, &layers).unwrap_or_default() }
}

/// The path of a variable's layer, and its place among the layer's.
fn place_of(name: &str) -> Option<(&str, usize)> {
    let (path, variable) = split_leaf(name);
    if is_index(variable) {
        let (layer, group) = split_leaf(path);
        return Some((layer, variable.parse().ok()?)).filter(|_| group == "vars" && !layer.is_empty());
    }
    Some((path, KERNELS.iter().position(|kernel| *kernel == variable.trim_end_matches(":0"))?.saturating_sub(1)))
}

fn layers(checkpoint: &Checkpoint) -> Vec<Layer<'_>> {
    let mut variables: IndexMap<&str, Vec<(usize, &Tensor)>> = IndexMap::default();
    for tensor in checkpoint.tensors().iter().filter(|tensor| !is_optimizer_state(tensor.name())) {
        if let Some((layer, place)) = place_of(tensor.name()) {
            variables.entry(layer).or_default().push((place, tensor));
        }
    }
    let layer = |(path, mut variables): (_, Vec<_>)| {
        variables.sort_by_key(|&(place, _)| place);
        variables.first().filter(|&&(place, _)| place == 0)?;
        let variables: Vec<&Tensor> = variables.into_iter().map(|(_, tensor)| tensor).collect();
        Some(Layer { path, class: class_of(checkpoint, path, &variables)?, variables })
    };
    variables.into_iter().filter_map(layer).collect()
}

/// By the variables' shapes, and by the path or the name that Keras gave the layer, which usually has its class.
fn class_of(checkpoint: &Checkpoint, path: &str, variables: &[&Tensor]) -> Option<Class> {
    let given = if let Some(Value::Text(name)) = checkpoint.values().get(&format!("{path}.vars.name")) {
        name.as_str()
    } else {
        ""
    };
    let words = format!("{} {given}", leaf(path)).to_lowercase();
    let is_numbered = is_index(leaf(variables[0].name()));
    let says = |word: &str| words.contains(word) || leaf(variables[0].name()).contains(word);
    let shapes: Vec<&[usize]> = variables.iter().map(|tensor| tensor.shape()).collect();
    match shapes[..] {
        [&[_, outputs], &[hidden, again], ref bias @ ..] if outputs == again && bias.len() < 2 => {
            let gates = outputs.checked_div(hidden)?;
            // A GRU with one row of biases resets before its product, which PyTorch's can't.
            let rows = if gates == 3 { &[2, outputs][..] } else { &[outputs] };
            ([1, 3, 4].contains(&gates) && bias.iter().all(|shape| *shape == rows)).then_some(Class::Cell(gates))
        }
        [[_, _, _, ..]] | [[_, _, _, ..], [_]] if says("depthwise") => Some(Class::Depthwise),
        // Flax's transposed convolution is not PyTorch's with other axes, as that of Keras is.
        [[_, _, _, ..], ..] if words.contains("convtranspose") && !is_numbered => None,
        [[_, _, _, _, ..]] | [[_, _, _, _, ..], [_]] => Some(Class::Convolution),
        [[_, _, _]] | [[_, _, _], [_]] if says("conv") => Some(Class::Convolution),
        _ if !is_numbered => None,
        [[_, _]] | [[_, _], [_]] | [[_], [_]] if !says("batch") => Some(Class::Plain(&["weight", "bias"])),
        [[_]] if says("rms") => Some(Class::Plain(&["weight"])),
        [[_], [_], [_], [_]] => Some(Class::Plain(&["weight", "bias", "running_mean", "running_var"])),
        _ => None,
    }
}

fn write(checkpoint: &Checkpoint, layers: &[Layer<'_>]) -> Result<Rules> {
    let mut script = Script::new(checkpoint.clone());
    let of = |wanted: fn(Class) -> bool| layers.iter().filter(move |layer| wanted(layer.class));

    // Kernels are [.., in, out], and a depthwise one has a run of outputs for each input.
    let as_one_input = |layer: &Layer<'_>| {
        let (extent, channels) = layer.variables[0].shape.split_at(layer.variables[0].shape.len() - 2);
        (layer.variables[0].name().to_owned(), [extent, &[1, channels[0] * channels[1]]].concat())
    };
    let depthwise: Vec<_> = of(|class| class == Class::Depthwise).map(as_one_input).collect();
    script.reshape(depthwise.iter().map(|(name, shape)| (name, &shape[..])))?;
    let kernels = of(|class| matches!(class, Class::Convolution | Class::Depthwise)).map(|layer| layer.variables[0]);
    let outputs_first = |rank: usize| [rank - 1, rank - 2].into_iter().chain(0..rank - 2).collect();
    script.permute(kernels.map(|kernel| (kernel.name(), outputs_first(kernel.shape.len()))))?;

    // Keras's GRU has the update gate first, and PyTorch's the reset gate.
    let gated = of(|class| class == Class::Cell(3)).flat_map(|layer| &layer.variables);
    script.each(gated.map(|tensor| (tensor.name(), ())), |rules, pattern, ()| rules.reorder(pattern, 1, [1, 0, 2]))?;
    let cells = || of(|class| matches!(class, Class::Cell(_)));
    script.permute(cells().flat_map(|layer| &layer.variables[..2]).map(|kernel| (kernel.name(), vec![1, 0])))?;

    let mut goals: HashMap<&str, String> = HashMap::new();
    for layer in layers {
        let leaves: &[&str] = match layer.class {
            Class::Plain(leaves) => leaves,
            Class::Convolution | Class::Depthwise => &["weight", "bias"],
            Class::Cell(3) => &["weight_ih_l0", "weight_hh_l0"],
            Class::Cell(_) => &["weight_ih_l0", "weight_hh_l0", "bias_ih_l0"],
        };
        goals.extend(layer.variables.iter().zip(leaves).map(|(tensor, leaf)| (tensor.name(), layer.name(leaf))));
    }
    script.rename(&goals.iter().map(|(&name, goal)| (name, goal.as_str())).collect())?;
    cells().try_for_each(|cell| cell.write_biases(&mut script))?;
    Ok(script.rules)
}

impl Layer<'_> {
    fn name(&self, leaf: &str) -> String {
        format!("{}.{leaf}", self.path.trim_end_matches(".cell"))
    }

    /// PyTorch has two, for the input and the state. Keras's GRU has them as rows, and its other cells have their sum.
    fn write_biases(&self, script: &mut Script) -> Result<()> {
        let Some(bias) = self.variables.get(2) else { return Ok(()) };
        let [input, state] = ["bias_ih_l0", "bias_hh_l0"].map(|leaf| self.name(leaf));
        if self.class != Class::Cell(3) {
            return script.push(Rules::new().tie(&state, input).scale(Pattern::exact(state), 0.0));
        }
        script.split(vec![Fusion {
            whole: bias.name().into(),
            axis: 0,
            parts: vec![(input.clone(), 1), (state.clone(), 1)],
        }])?;
        script.reshape([input, state].map(|name| (name, &bias.shape[1..])))
    }
}
