//! Finding the projections of attention and of feed-forward networks.
//!
//! Some names say what they are, as `q_proj` does. Others, such as `w2` or `proj`, mean something only among their
//! siblings, and there the shapes must agree too.

use alloc::{vec, vec::Vec};

use hashbrown::{HashMap, HashSet};
use tensorkeep_core::base::IndexMap;

use super::{
    layers::Layer,
    roles::{Caveat, Projection, Role},
    vocabulary::{
        BURN_FEED_FORWARD, BURN_PAIR, Concept, FUSED, GATED, INTERLEAVED, PARALLEL, PLAIN, PROJECTIONS, UP_MODULE,
    },
    words::{Concepts, Lexicon},
};
use crate::names::{ancestors, leaf, numbered, stem};

const NAMED: [(Concept, Projection); 6] = [
    (Concept::Query, Projection::Query),
    (Concept::Key, Projection::Key),
    (Concept::Value, Projection::Value),
    (Concept::Gate, Projection::Gate),
    (Concept::Up, Projection::Up),
    (Concept::Down, Projection::Down),
];

pub(super) fn assign(layers: &mut [Layer<'_>], lexicon: &Lexicon, is_in_out: bool) {
    let mut modules: IndexMap<&str, Vec<usize>> = IndexMap::default();
    let mut spelled: HashMap<&str, Vec<Projection>> = HashMap::new();
    for (number, layer) in layers.iter_mut().enumerate() {
        if layer.role.is_none() && layer.shape().len() >= 2 {
            let spelled = spelled.entry(layer.name()).or_insert_with(|| spelled_by(layer.name(), lexicon));
            by_own_name(layer, spelled);
            modules.entry(layer.parent()).or_default().push(number);
        }
    }
    for siblings in modules.values() {
        for (number, projection) in feed_forward(layers, siblings, is_in_out) {
            layers[number].role = Some(Role::Projection(projection));
        }
        find_further_inputs(layers, siblings);
        find_router(layers, siblings);
        find_parallel_block(layers, siblings);
    }
    find_outputs(layers);
    find_downs(layers);
    find_hidden_gates(layers, is_in_out);
}

/// The projections that a name lists, in order, if it has no other word that might change their meaning.
fn spelled_by(name: &str, lexicon: &Lexicon) -> Vec<Projection> {
    let words = lexicon.read(name);
    if words.iter().any(|(_, meaning)| meaning.has(Concept::Unknown)) {
        return Vec::new();
    }
    let projection = |meaning: Concepts| NAMED.iter().find(|&&(concept, _)| meaning.has(concept));
    words.iter().filter_map(|&(_, meaning)| projection(meaning)).map(|&(_, projection)| projection).collect()
}

fn by_own_name(layer: &mut Layer<'_>, spelled: &[Projection]) {
    let ends_with = |end: &str| layer.path.strip_suffix(end).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    let listed = FUSED.iter().find(|(end, _)| ends_with(end)).map(|&(_, parts)| parts);
    let spelled = if layer.own().has_any(&[Concept::Unknown, Concept::Embedding]) { &[] } else { spelled };
    if let Some(&(_, projection)) = PROJECTIONS.iter().find(|(end, _)| ends_with(end))
        && is_in_feed_forward(layer)
    {
        layer.role = Some(Role::Projection(projection));
        return;
    }
    layer.role = match listed.unwrap_or(spelled) {
        [] if layer.own().has(Concept::Router) => Some(Role::Router),
        [] if leaf(layer.parent()) == UP_MODULE => Some(Role::Projection(Projection::Up)),
        [] => None,
        // A number makes it one of several, and so no longer *the* query.
        [_] if layer.own_number.is_some() => None,
        &[projection] => Some(Role::Projection(projection)),
        parts => Some(Role::Fused(parts.to_vec())),
    };
    // Attention that is written with one-dimensional convolutions splits its heads first, too.
    let has_heads = matches!(&layer.role, Some(Role::Fused(parts)) if parts.contains(&Projection::Key));
    if has_heads && (layer.shape().len() == 3 || INTERLEAVED.iter().any(|end| ends_with(end))) {
        layer.caveat = Some(Caveat::Interleaved);
    }
}

/// The roles that the matrices of one module have as a feed-forward network, by the lists in the vocabulary.
fn feed_forward(layers: &[Layer<'_>], siblings: &[usize], is_in_out: bool) -> Vec<(usize, Projection)> {
    let find = |name: &str| siblings.iter().copied().find(|&number| layers[number].name().eq_ignore_ascii_case(name));
    let shape = |number: usize| layers[number].shape();

    let fitting = |names: &[&str; 3]| {
        let [gate, up, down] = [find(names[0])?, find(names[1])?, find(names[2])?];
        let fits = shape(gate) == shape(up) && is_reverse(shape(up), shape(down));
        fits.then(|| vec![(gate, Projection::Gate), (up, Projection::Up), (down, Projection::Down)])
    };
    let mut readings: Vec<_> = GATED.iter().filter_map(fitting).collect();
    // With square matrices several rows may fit, and then none is known to.
    if !readings.is_empty() {
        return if readings.len() == 1 { readings.remove(0) } else { Vec::new() };
    }

    for &names in PLAIN {
        let (Some(first), Some(second)) = (find(names[0]), find(names[1])) else { continue };
        let is_swiglu =
            names == BURN_PAIR && shape(first) == shape(second) && leaf(layers[first].parent()) != BURN_FEED_FORWARD;
        if is_swiglu {
            return vec![(first, Projection::Gate), (second, Projection::Up)];
        }
        if is_reverse(shape(first), shape(second)) || is_in_feed_forward(&layers[first]) {
            return vec![(first, Projection::Up), (second, Projection::Down)];
        }
    }
    odd_one_of_three(layers, siblings).unwrap_or_else(|| numbered_pair(layers, siblings, is_in_out))
}

/// Of three nameless matrices in a feed-forward network, the one that undoes the shape of the others is the down projection.
fn odd_one_of_three(layers: &[Layer<'_>], siblings: &[usize]) -> Option<Vec<(usize, Projection)>> {
    let &[a, b, c] = siblings else { return None };
    let is_open = |&number: &usize| layers[number].role.is_none() && is_in_feed_forward(&layers[number]);
    let is_odd = |&[odd, first, second]: &[usize; 3]| {
        let (odd, first, second) = (layers[odd].shape(), layers[first].shape(), layers[second].shape());
        first == second && odd != first && is_reverse(odd, first)
    };
    let [down, ..] = [[a, b, c], [b, a, c], [c, a, b]].into_iter().find(is_odd)?;
    siblings.iter().all(is_open).then(|| vec![(down, Projection::Down)])
}

/// Two layers such as `fc1` and `fc2`, of which the first widens and the second narrows again.
fn numbered_pair(layers: &[Layer<'_>], siblings: &[usize], is_in_out: bool) -> Vec<(usize, Projection)> {
    let is_candidate =
        |layer: &Layer<'_>| layer.role.is_none() && layer.own_number.is_some() && layer.shape().len() == 2;
    let mut numbered: Vec<usize> = siblings.iter().copied().filter(|&number| is_candidate(&layers[number])).collect();
    numbered.sort_by_key(|&number| layers[number].own_number);
    let &[up, down] = &numbered[..] else { return Vec::new() };

    let (first, second) = (&layers[up], &layers[down]);
    let (rows, columns) = (first.shape()[0], first.shape()[1]);
    let outputs = match first.member("bias") {
        Some(bias) => bias.shape.iter().product(),
        None if is_in_out => columns,
        None => rows,
    };
    let widens = if rows == columns { is_in_feed_forward(first) } else { outputs == rows.max(columns) };
    let undoes = is_reverse(first.shape(), second.shape())
        || (is_in_feed_forward(first) && is_twice_as_wide(first, second, is_in_out));
    if widens && stem(first.name()) == stem(second.name()) && undoes {
        return vec![(up, Projection::Up), (down, Projection::Down)];
    }
    Vec::new()
}

/// Whether `up` has twice the outputs that `down` takes, so that half of them must gate the others.
fn is_twice_as_wide(up: &Layer<'_>, down: &Layer<'_>, is_in_out: bool) -> bool {
    let lengths = up.outputs_and_inputs(is_in_out).zip(down.outputs_and_inputs(is_in_out));
    lengths.is_some_and(|([wide, width], [outputs, hidden])| width == outputs && hidden.checked_mul(2) == Some(wide))
}

/// Marks each up projection that holds the gate too, since its name doesn't say which comes first.
fn find_hidden_gates(layers: &mut [Layer<'_>], is_in_out: bool) {
    let downs: HashMap<&str, usize> = (0..layers.len())
        .filter(|&down| layers[down].is(Projection::Down))
        .map(|down| (layers[down].parent(), down))
        .collect();
    for up in 0..layers.len() {
        if layers[up].is(Projection::Up)
            && let Some(&down) = ancestors(layers[up].path).take(2).find_map(|module| downs.get(module))
            && is_twice_as_wide(&layers[up], &layers[down], is_in_out)
        {
            layers[up].caveat = Some(Caveat::Halves);
        }
    }
}

/// Finds the layer that makes queries, keys, values and the hidden layer at once. The next takes two of the four back.
fn find_parallel_block(layers: &mut [Layer<'_>], siblings: &[usize]) {
    use Projection::{Key, Query, Up, Value};

    let [Some(first), Some(second)] =
        PARALLEL.map(|name| siblings.iter().copied().find(|&number| layers[number].name() == name))
    else {
        return;
    };
    if let (&[outputs, width], &[narrow, inputs]) = (layers[first].shape(), layers[second].shape())
        && narrow == width
        && inputs > width
        && outputs.checked_sub(inputs) == width.checked_mul(2)
        && layers[first].role.is_none()
    {
        layers[first].role = Some(Role::Fused(vec![Query, Key, Value, Up]));
    }
}

/// Beside a plain key or value, one whose name says more, as `k_img` and `add_k_proj` do, is for a further input.
fn find_further_inputs(layers: &mut [Layer<'_>], siblings: &[usize]) {
    for (concept, projection) in [(Concept::Key, Projection::Key), (Concept::Value, Projection::Value)] {
        let named: Vec<usize> = siblings.iter().copied().filter(|&number| layers[number].own().has(concept)).collect();
        let &[a, b] = &named[..] else { continue };
        for (plain, further) in [(a, b), (b, a)] {
            let more = layers[further].own().without(&[concept]);
            let says_more = !more.is_empty() && more.is_within(&[Concept::Unknown, Concept::Vision, Concept::Audio]);
            if says_more && layers[plain].is(projection) && layers[plain].own().is_within(&[concept]) {
                layers[further].role = Some(Role::Further(projection));
            }
        }
    }
}

/// A `gate` without an `up` of its shape gates no feed-forward network. In one, it chooses experts.
fn find_router(layers: &mut [Layer<'_>], siblings: &[usize]) {
    let ups = siblings.iter().map(|&number| &layers[number]).filter(|layer| layer.is(Projection::Up));
    let up_shapes: HashSet<Vec<usize>> = ups.map(|up| up.shape().to_vec()).collect();
    for &number in siblings {
        let layer = &mut layers[number];
        if layer.is(Projection::Gate) && !up_shapes.contains(layer.shape()) {
            let is_router = layer.name() == "gate" && is_in_feed_forward(layer);
            layer.role = is_router.then_some(Role::Router);
        }
    }
}

/// The output projection is the matrix near a query that is called `out`, or nothing in particular.
fn find_outputs(layers: &mut [Layer<'_>]) {
    let has_queries = |layer: &&Layer<'_>| match &layer.role {
        Some(Role::Fused(parts)) => parts.contains(&Projection::Query),
        _ => layer.is(Projection::Query),
    };
    let mut near_query = HashSet::new();
    let mut beside_query = HashSet::new();
    // The modules that are an attention whatever they are called, since a name in them spells queries and keys.
    let mut attentions = HashSet::new();
    for query in layers.iter().filter(has_queries) {
        near_query.extend(modules_around(query.path));
        beside_query.insert((query.parent(), query.signature.clone()));
        if query.own().has(Concept::Query) && query.own().has(Concept::Key) {
            attentions.insert(query.parent());
        }
    }
    for layer in layers.iter().filter(|layer| layer.is(Projection::Up) || layer.is(Projection::Down)) {
        attentions.remove(layer.parent());
    }
    for layer in layers.iter_mut().filter(|layer| layer.role.is_none() && layer.shape().len() >= 2) {
        // The nearest name that isn't `out` or a filler.
        let mut names = layer.concepts.iter().rev().take(3).map(|concepts| concepts.without(&[Concept::Out]));
        let is_in_attention = names
            .find(|concepts| !concepts.is_empty())
            .is_some_and(|module| module.has(Concept::Attention) && !module.has(Concept::FeedForward));
        let is_plain = layer.own().is_within(&[Concept::Out, Concept::Attention, Concept::Cross, Concept::Text]);
        let is_near = is_in_attention && modules_around(layer.path).any(|module| near_query.contains(module));
        let is_beside = layer.own().has(Concept::Out)
            && (attentions.contains(layer.parent())
                || beside_query.contains(&(layer.parent(), layer.signature.clone())));
        if is_plain && (is_near || is_beside) {
            layer.role = Some(Role::Projection(Projection::Output));
        }
    }
}

/// Whatever it is called, the matrix near an up projection that undoes its shape is the down projection.
fn find_downs(layers: &mut [Layer<'_>]) {
    let mut wanted: HashSet<(&str, [usize; 2])> = HashSet::new();
    let mut complete = HashSet::new();
    for layer in layers.iter() {
        if let (true, &[rows, columns]) = (layer.is(Projection::Up), layer.shape()) {
            wanted.extend(modules_around(layer.path).map(|module| (module, [columns, rows])));
        }
        if layer.is(Projection::Down) {
            complete.extend(modules_around(layer.path));
        }
    }
    for layer in layers.iter_mut().filter(|layer| layer.role.is_none()) {
        let &[rows, columns] = layer.shape() else { continue };
        let lacks_it = |module| wanted.contains(&(module, [rows, columns])) && !complete.contains(module);
        // Any layer of a block may be square, so then the name has to help.
        let is_telling = rows != columns || is_in_feed_forward(layer) || leaf(layer.parent()) == "output";
        if is_telling && modules_around(layer.path).any(lacks_it) {
            layer.role = Some(Role::Projection(Projection::Down));
        }
    }
}

/// A layer's parent and, unless that is a member of a list, its grandparent.
fn modules_around(path: &str) -> impl Iterator<Item = &str> {
    let parent_is_numbered = ancestors(path).next().is_some_and(|parent| numbered(parent).is_some());
    ancestors(path).take(if parent_is_numbered { 1 } else { 2 })
}

/// Whether a name close above the layer, or its own, speaks of a feed-forward network.
pub(super) fn is_in_feed_forward(layer: &Layer<'_>) -> bool {
    layer.concepts.iter().rev().take(4).any(|concepts| concepts.has_any(&[Concept::FeedForward, Concept::Expert]))
}

/// Whether one matrix undoes the shape of the other, or each in a stack of experts does.
fn is_reverse(a: &[usize], b: &[usize]) -> bool {
    match *a {
        [rows, columns] => b == [columns, rows],
        [count, rows, columns] => b == [count, columns, rows],
        _ => false,
    }
}

impl Layer<'_> {
    fn is(&self, projection: Projection) -> bool {
        self.role == Some(Role::Projection(projection))
    }
}
