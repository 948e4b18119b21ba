//! What PyTorch calls the parameters of Burn's layers.

use tensorkeep::{LayerKind, adapter::Alias};

use crate::params::{Segment, dotted};

/// Combinations of alternatives to offer for one parameter. Real paths have a handful.
const MOST_ALIASES: usize = 64;

/// The layers of `burn::nn` that have a counterpart under other names.
#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Linear,
    Conv,
    Embedding,
    Norm,
    PRelu,
    Attention,
    Encoder,
    Decoder,
    /// With its gates in PyTorch's order.
    Recurrent(&'static [&'static str]),
    Bidirectional,
    Enum,
    List,
    Other,
}

impl Layer {
    fn of(segment: &Segment) -> Self {
        match segment.owner.split_once(':').unwrap_or((&segment.owner, "")) {
            ("Enum", _) => Self::Enum,
            ("Vec" | "Array", _) => Self::List,
            (_, "Linear") => Self::Linear,
            (_, "Embedding") => Self::Embedding,
            (_, "BatchNorm" | "GroupNorm" | "InstanceNorm" | "LayerNorm" | "RmsNorm") => Self::Norm,
            (_, "PRelu") => Self::PRelu,
            (_, "MultiHeadAttention") => Self::Attention,
            (_, "TransformerEncoderLayer") => Self::Encoder,
            (_, "TransformerDecoderLayer") => Self::Decoder,
            (_, "Lstm") => Self::Recurrent(&["input_gate", "forget_gate", "cell_gate", "output_gate"]),
            (_, "Gru") => Self::Recurrent(&["reset_gate", "update_gate", "new_gate"]),
            (_, "Rnn") => Self::Recurrent(&["gate"]),
            (_, "BiLstm" | "BiGru" | "BiRnn") => Self::Bidirectional,
            (_, name) if name.starts_with("Conv") || name == "DeformConv2d" => Self::Conv,
            _ => Self::Other,
        }
    }
}

pub(crate) fn layer_kind(path: &[Segment]) -> LayerKind {
    match path.last().map(Layer::of) {
        Some(Layer::Linear) => LayerKind::Linear,
        Some(Layer::Conv) => LayerKind::Conv,
        Some(Layer::Embedding) => LayerKind::Embedding,
        Some(Layer::Norm) => LayerKind::Norm,
        _ => LayerKind::Other,
    }
}

/// Whether the parameter's PyTorch name depends on its transformer layer's `norm_first`.
pub(crate) fn depends_on_norm_first(path: &[Segment]) -> bool {
    path.iter().any(|segment| {
        matches!(Layer::of(segment), Layer::Encoder | Layer::Decoder) && segment.name.starts_with("norm_")
    })
}

/// Whether the parameter belongs to a gate of a GRU.
pub(crate) fn is_in_gru(path: &[Segment]) -> bool {
    path.last_chunk().is_some_and(|[gate, _transform, _leaf]| gate.owner == "Struct:Gru")
}

/// Every mix of PyTorch's and Burn's names for the parts of a path, from all PyTorch's to nearly all Burn's, so that
/// a user's rules may aim at either.
pub(crate) fn aliases(path: &[Segment], norm_first: Option<bool>) -> Vec<Alias> {
    let mut aliases = vec![Alias { name: String::new(), part: None }];
    let mut rest = path;
    while !rest.is_empty() {
        let (len, mut ways) = translate(rest, norm_first);
        ways.push(whole(&dotted(&rest[..len])));
        let joined = |start: &Alias, way: &Alias| {
            let dot = if start.name.is_empty() || way.name.is_empty() { "" } else { "." };
            Alias { name: [&start.name, dot, &way.name].concat(), part: start.part.or(way.part) }
        };
        aliases = aliases
            .iter()
            .flat_map(|start| ways.iter().map(move |way| joined(start, way)))
            .take(MOST_ALIASES)
            .collect();
        rest = &rest[len..];
    }
    let own = dotted(path);
    // The first is what an export writes, so it stays even if it is the path itself.
    let first_is_own = aliases[0].name == own;
    aliases.retain(|alias| alias.name != own);
    if first_is_own && !aliases.is_empty() {
        aliases.insert(0, whole(&own));
    }
    aliases
}

fn whole(name: &str) -> Alias {
    Alias { name: name.into(), part: None }
}

/// How many segments from the start of `path` belong together, and PyTorch's names for them.
fn translate(path: &[Segment], norm_first: Option<bool>) -> (usize, Vec<Alias>) {
    let names: Vec<&str> = path.iter().map(|segment| segment.name.as_str()).collect();
    let (len, name) = match (Layer::of(&path[0]), &names[..]) {
        (Layer::Enum, _) => (1, ""),
        (Layer::Norm, ["gamma"]) | (Layer::PRelu, ["alpha"]) => (1, "weight"),
        (Layer::Norm, ["beta"]) => (1, "bias"),
        (Layer::Attention, ["output", ..]) => (1, "out_proj"),
        (Layer::Attention, [projection, leaf]) => {
            let index = ["query", "key", "value"].iter().position(|name| name == projection);
            return (
                2,
                index
                    .map(|index| Alias { name: format!("in_proj_{leaf}"), part: Some((index, 3)) })
                    .into_iter()
                    .collect(),
            );
        }
        (Layer::Encoder, ["mha", ..]) => (1, "self_attn"),
        (Layer::Decoder, ["cross_attn", ..]) => (1, "multihead_attn"),
        (Layer::Encoder | Layer::Decoder, ["pwff", "linear_inner", ..]) => (2, "linear1"),
        (Layer::Encoder | Layer::Decoder, ["pwff", "linear_outer", ..]) => (2, "linear2"),
        (layer @ (Layer::Encoder | Layer::Decoder), [norm, ..]) if norm.starts_with("norm_") => {
            return (1, norm_name(layer, norm, norm_first).as_deref().map(whole).into_iter().collect());
        }
        _ => return recurrent(path).map_or((1, Vec::new()), |ways| (path.len(), ways)),
    };
    (len, vec![whole(name)])
}

/// With `norm_first`, Burn applies its last norm first, where PyTorch still goes in order.
fn norm_name(layer: Layer, norm: &str, norm_first: Option<bool>) -> Option<String> {
    let (number, count): (usize, _) =
        (norm.strip_prefix("norm_")?.parse().ok()?, if layer == Layer::Encoder { 2 } else { 3 });
    Some(format!("norm{}", if norm_first? { number % count + 1 } else { number }))
}

/// The names for `[index.][direction.]gate.transform.leaf`. A list of layers is a `ModuleList`, or one stacked module.
fn recurrent(path: &[Segment]) -> Option<Vec<Alias>> {
    let (outer, [gate, transform, leaf]) = path.split_last_chunk()?;
    let Layer::Recurrent(gates) = Layer::of(gate) else { return None };
    let part = Some((gates.iter().position(|name| *name == gate.name)?, gates.len()));
    let stem = format!("{}_{}", leaf.name, if transform.name == "input_transform" { "ih" } else { "hh" });
    let (outer, suffix) = match outer.split_last() {
        Some((direction, outer)) if Layer::of(direction) == Layer::Bidirectional => {
            (outer, if direction.name == "reverse" { "_reverse" } else { "" })
        }
        _ => (outer, ""),
    };
    let names = match outer {
        // The second is that of a cell.
        [] => [format!("{stem}_l0{suffix}"), format!("{stem}{suffix}")],
        [index] if Layer::of(index) == Layer::List => {
            [format!("{}.{stem}_l0{suffix}", index.name), format!("{stem}_l{}{suffix}", index.name)]
        }
        _ => return None,
    };
    Some(names.map(|name| Alias { name, part }).into())
}
