//! What the nodes say of the weights that they take: which way round a matrix is, and which layer it came from.
//!
//! PyTorch's exporters fold a linear layer's transposition into its weight. The result is `[in, out]`, and gets a
//! made-up name such as `onnx::MatMul_787` or `val_5`.

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Budget, IndexMap, Result, parse_index},
    tensor::{AxisOrder, Orientation},
};

use super::graph::{Node, Operation};
use crate::Contents;

/// Marks the matrices that products take, unless two products take one in different ways.
pub(super) fn mark_layouts(checkpoint: &mut Contents, nodes: &[Node]) {
    let transposed_from: HashMap<&str, &str> = of_kind(nodes, Operation::Transpose)
        .filter_map(|node| Some((node.output.as_str(), node.inputs.first()?.as_str())))
        .collect();
    let mut is_in_out: HashMap<&str, Option<bool>> = HashMap::new();
    for node in of_kind(nodes, Operation::Product) {
        for (place, input) in node.inputs.iter().take(2).enumerate() {
            let source = transposed_from.get(input.as_str());
            // In `x @ W` the weight is `[in, out]`, and each transposition, or a place on the left, turns that round.
            let shown = (place == 1) ^ node.transposes[place] ^ source.is_some();
            agree(is_in_out.entry(source.copied().unwrap_or(input)).or_insert(Some(shown)), &shown);
        }
    }
    for (name, is_in_out) in is_in_out {
        if let Some(is_in_out) = is_in_out
            && let Some(matrix) = checkpoint.get_mut(name).filter(|tensor| tensor.shape.len() == 2)
        {
            matrix.layout.set_order(AxisOrder::Saved(if is_in_out { Orientation::InOut } else { Orientation::OutIn }));
        }
    }
}

/// The tensors that have made-up names, each with the name that it likely had in its model.
pub(super) fn likely_names(checkpoint: &Contents, nodes: &[Node], budget: &Budget) -> Result<Vec<(String, String)>> {
    let layers_by_bias = layers_by_bias(nodes);
    let mut names: IndexMap<&str, Option<String>> = IndexMap::default();
    for node in of_kind(nodes, Operation::Product).chain(of_kind(nodes, Operation::Convolution)) {
        for (input, leaf) in node.inputs.iter().skip(1).zip(["weight", "bias"]) {
            if !is_made_up(input) || !checkpoint.contains(input) {
                continue;
            }
            let by_bias = layers_by_bias.get(node.output.as_str()).copied();
            let Some(layer) = by_bias.map(String::from).or_else(|| layer_by_scope(node)) else { continue };
            budget.spend_allocation(2 * layer.len() as u64)?;
            let name = format!("{layer}.{leaf}");
            agree(names.entry(input).or_insert_with(|| Some(name.clone())), &name);
        }
    }

    // A name that two tensors would get is likely the name of neither.
    let mut takers: HashMap<&str, usize> = HashMap::new();
    for name in names.values().flatten() {
        *takers.entry(name).or_default() += 1;
    }
    let is_free = |name: &&String| takers[name.as_str()] == 1 && !checkpoint.contains(name);
    Ok(names.iter().filter_map(|(&own, name)| Some((own.into(), name.as_ref().filter(is_free)?.clone()))).collect())
}

fn of_kind(nodes: &[Node], operation: Operation) -> impl Iterator<Item = &Node> {
    nodes.iter().filter(move |node| node.operation == Some(operation))
}

/// Forgets an earlier finding that a later one contradicts.
fn agree<T: PartialEq>(earlier: &mut Option<T>, later: &T) {
    earlier.take_if(|earlier| earlier != later);
}

/// Such as `onnx::MatMul_787`, `val_5`, or from older exporters a bare number.
fn is_made_up(name: &str) -> bool {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    stem.len() < name.len() && !stem.contains('.') && (stem.is_empty() || stem.ends_with('_'))
}

/// A bias keeps its name. This gives its layer, for the output that it is added to or is part of.
fn layers_by_bias(nodes: &[Node]) -> HashMap<&str, &str> {
    let mut layers = HashMap::new();
    for node in nodes {
        let (bias, output) = match (node.operation, &node.inputs[..]) {
            (Some(Operation::Add), [bias, output]) if bias.ends_with(".bias") => (bias, output),
            (Some(Operation::Add), [output, bias]) => (bias, output),
            (Some(Operation::Product | Operation::Convolution), [_, _, bias]) => (bias, &node.output),
            _ => continue,
        };
        if let Some(layer) = bias.strip_suffix(".bias") {
            layers.insert(output.as_str(), layer);
        }
    }
    layers
}

/// The path of the module that a node was traced in.
fn layer_by_scope(node: &Node) -> Option<String> {
    // Such as `['', 'blocks.0', 'blocks.0.fc', 'linear']`: whole paths, and then the operation.
    if let Some(path) = node.name_scopes.rsplit(", ").nth(1) {
        return Some(path.trim_matches(['[', '\'']).to_owned()).filter(|path| !path.is_empty());
    }
    // Such as `/blocks.0/mlp/mlp.2/MatMul`, where an item of a list repeats the list's name if that was called too.
    let (scopes, _operation) = node.name.strip_prefix('/')?.rsplit_once('/')?;
    let mut path: Vec<&str> = Vec::new();
    for scope in scopes.split('/') {
        let repeats = |parent: &&str| {
            let index = scope.strip_prefix(*parent).and_then(|rest| rest.strip_prefix('.'));
            index.and_then(parse_index).is_some()
        };
        if path.last().is_some_and(repeats) {
            path.pop();
        }
        path.push(scope);
    }
    Some(path.join("."))
}
