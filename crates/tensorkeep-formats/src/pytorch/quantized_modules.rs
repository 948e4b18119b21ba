//! PyTorch's quantized modules, whose `state_dict()` is not what their registries hold.
//!
//! They keep weights packed for one backend, and their scale as a Python number. Each class unpacks those when it is
//! asked for its state, and this does the same.

use tensorkeep_core::{
    base::Result,
    tensor::{Tensor, TensorData},
};

use super::members::{Key, Member, Members};
use crate::containers::pickle::{Id, Node, Pickle};

/// A convolution's state is a tuple of these. Early releases end before the last.
#[rustfmt::skip]
const CONVOLUTION: [&str; 15] = [
    "in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "transposed", "output_padding",
    "groups", "padding_mode", "weight", "bias", "scale", "zero_point", "training",
];

/// If these are the members of a quantized module, names what its `state_dict()` names.
pub(super) fn unpack<'a>(members: &mut Members<'a>, pickle: &'a Pickle) {
    let Some(class) = members.class.filter(|class| class.starts_with("torch.") && class.contains(".quantized.")) else {
        return;
    };
    let is_convolution = !members.keyed && matches!(members.list.len(), 14 | 15);
    if is_convolution {
        (members.keyed, members.is_module) = (true, true);
        for (member, name) in members.list.iter_mut().zip(&CONVOLUTION) {
            member.key = Key::Text(name);
            member.named = matches!(*name, "weight" | "bias");
        }
    }
    let is_linear = members.list.iter().any(|member| name(pickle, member) == Some("_packed_params"));
    let saves_scale = is_convolution || is_linear || class.ends_with(".QFunctional");
    for member in members.list.iter_mut().filter(|member| !member.named) {
        match name(pickle, member) {
            Some(name @ ("scale" | "zero_point")) if saves_scale => members.numbers.push((name, member.value)),
            Some(name) if let Some(weights) = weights(pickle, name, member.value) => {
                (member.value, member.named) = (weights, true);
            }
            _ => {}
        }
    }
}

fn name<'a>(pickle: &'a Pickle, member: &Member) -> Option<&'a str> {
    match member.key {
        Key::Text(name) => Some(*name),
        Key::Object(key) => pickle.word(key),
        Key::Index(_) => None,
    }
}

/// What `state_dict()` has for the attribute `name`, if it is packed weights.
fn weights(pickle: &Pickle, name: &str, packed: Id) -> Option<Id> {
    let ("torch.ScriptObject", object) = pickle.call(packed)? else { return None };
    let &[contents, _class] = pickle.tuple(object.contents.state?)? else { return None };
    match name {
        // A linear layer's weight and bias.
        "_packed_params" => Some(contents),
        // An embedding's version, and then a list of its one tensor.
        "_packed_weight" => pickle.items(*pickle.tuple(contents)?.get(1)?)?.first().copied(),
        // A recurrent layer leaves its own packed.
        _ => Some(packed),
    }
}

/// What `torch.tensor` makes of a Python number.
pub(super) fn scalar(pickle: &Pickle, number: Id) -> Result<Option<Tensor>> {
    let data = match pickle[number] {
        Node::Float(value) => TensorData::from_vec(vec![value as f32], [])?,
        Node::Int(value) => TensorData::from_vec(vec![value], [])?,
        _ => return Ok(None),
    };
    Ok(Some(data.into()))
}
