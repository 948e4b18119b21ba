//! Fusions: the layers that one side would have if it fused its projections as the other side does.
//!
//! A fusion is paired like any layer. Paired with a real fused layer, it gives a split or a join.

use alloc::{vec, vec::Vec};

use hashbrown::{HashMap, HashSet};

use super::{
    layers::{Layer, Signature},
    roles::{Projection, Role},
    vocabulary::Concept,
    words::Concepts,
};
use crate::names::ancestors;

/// Adds to `layers` each fusion of siblings that has the shape of one of `others`.
pub fn add_fusions(layers: &mut Vec<Layer<'_>>, others: &[Layer<'_>]) {
    use Projection::{Gate, Key, Query, Up, Value};

    let real_others = || others.iter().filter(|other| !other.is_fusion());
    let signatures: HashSet<&Signature<'_>> = real_others().map(|other| &other.signature).collect();
    // The usual orders are there even if no name spells them, so that a doubt can offer them.
    let mut orders = vec![vec![Query, Key, Value], vec![Gate, Up], vec![Up, Gate]];
    for other in real_others() {
        if let Some(Role::Fused(order)) = &other.role
            && !orders.contains(order)
        {
            orders.push(order.clone());
        }
    }

    let projection = |layer: &Layer<'_>| if let Some(Role::Projection(own)) = layer.role { Some(own) } else { None };
    // An attention that joins two streams has a set of projections for each.
    let is_text = |layer: &Layer<'_>| layer.own().has(Concept::Text);
    let mut siblings: HashMap<(&str, bool, Projection), Vec<usize>> = HashMap::new();
    for (number, layer) in layers.iter().enumerate() {
        if let Some(projection) = projection(layer) {
            siblings.entry((layer.parent(), is_text(layer), projection)).or_default().push(number);
        }
    }

    let mut fusions = Vec::new();
    for layer in layers.iter() {
        for order in orders.iter().filter(|order| projection(layer) == Some(order[0])) {
            let only = |&part: &Projection| {
                // An up projection that is fused with the attention's lies outside the attention's module.
                let reach = if part == Up && order[0] == Query { 2 } else { 1 };
                let mut modules = ancestors(layer.path).take(reach);
                match modules.find_map(|module| siblings.get(&(module, is_text(layer), part)))?[..] {
                    [number] => Some(number),
                    _ => None,
                }
            };
            let Some(parts) = order.iter().map(only).collect::<Option<Vec<usize>>>() else { continue };
            let shapes: Vec<&[usize]> = parts.iter().map(|&part| layers[part].shape()).collect();
            // Matrices may be `[out, in]` or `[in, out]`, and a stack of experts is `[expert, out, in]`.
            let axes = match layer.shape().len() {
                2 => 0..2,
                3 if Concepts::union(&layer.concepts).has(Concept::Expert) => 1..2,
                _ => 0..1,
            };
            let mut fused_shapes = axes.filter_map(|axis| joined(&shapes, axis));
            if let Some(shape) = fused_shapes.find(|shape| signatures.contains(&layer.signature.with_shape(shape))) {
                fusions.push(fusion(layers, parts, order, shape));
            }
        }
    }
    layers.extend(fusions);
}

fn fusion<'a>(layers: &[Layer<'a>], parts: Vec<usize>, order: &[Projection], shape: Vec<usize>) -> Layer<'a> {
    let mut fusion = layers[parts[0]].clone();
    fusion.signature = fusion.signature.with_shape(&shape);
    fusion.members[0].shape = shape;
    let mut others = fusion.members.split_off(1);
    others.retain(|member| member.leaf == "bias");
    for mut bias in others {
        let biases: Option<Vec<&[usize]>> =
            parts.iter().map(|&part| Some(&layers[part].member("bias")?.shape[..])).collect();
        if let Some(shape) = biases.and_then(|biases| joined(&biases, 0)) {
            bias.shape = shape;
            fusion.members.push(bias);
        }
    }
    Layer { role: Some(Role::Fused(order.to_vec())), own_number: None, parts, ..fusion }
}

/// The shape of tensors that are put end to end along `axis`, if their other lengths agree.
pub fn joined(shapes: &[&[usize]], axis: usize) -> Option<Vec<usize>> {
    let mut whole = shapes[0].to_vec();
    let mut total = 0usize;
    for shape in shapes {
        *whole.get_mut(axis)? = *shape.get(axis)?;
        if whole != *shape {
            return None;
        }
        total = total.checked_add(shape[axis])?;
    }
    whole[axis] = total;
    Some(whole)
}
