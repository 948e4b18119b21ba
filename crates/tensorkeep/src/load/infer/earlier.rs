//! What was known before the user answered.
//!
//! An answer moves some layers to the model's names, and so out of their blocks. The layers that stay would lose the
//! roles that those gave them, so they keep the partners that they have in the checkpoint as it was opened.

use alloc::{string::String, vec::Vec};

use hashbrown::{HashMap, HashSet};

use super::{
    frame::framed,
    meaning::{Layer, Lexicon, vocabulary::standard_leaf},
    pairing::{Alignment, Earlier, Pair, pair},
    sides::{Sides, Target},
};
use crate::{
    checkpoint::{Change, Checkpoint},
    load::names::{leaf, parent},
};

/// `answered` is the checkpoint that `sides` was given, with its history. The layers are those of `sides`.
pub(super) fn earlier(
    answered: &Checkpoint,
    sides: &Sides<'_>,
    [sources, targets]: [&[Layer<'_>]; 2],
    lexicon: &Lexicon,
) -> Earlier {
    let Some(lineage) = answered.lineage() else { return Earlier::default() };
    let changes: HashMap<&str, &Change> =
        lineage.changes.tensors.iter().map(|change| (change.name.as_str(), change)).collect();
    let change_of = |tensor: usize| changes.get(sides.given_name(tensor)).copied();
    let is_stated = |&layer: &usize| change_of(sources[layer].members[0].tensor).is_some_and(names_its_layer);
    let stated: HashSet<usize> = (0..sources.len()).filter(is_stated).collect();

    let first_name = |tensor: usize| {
        let change = change_of(tensor)?;
        let [name] = &change.sources[..] else { return None };
        let has_only_other_prefix = name.ends_with(&change.name) || change.name.ends_with(name);
        (has_only_other_prefix && !change.reshaped && !change.computed).then_some(name.as_str())
    };
    let now = [by_names(sources, first_name), by_names(targets, |wanted| Some(&sides.wanted[wanted].slot.path))];
    let some_have_moved = !now[0].is_empty() && now[0].len() < sources.len();
    let alignments = if some_have_moved {
        recall(&lineage.opened, &lineage.changes.dropped, sides.target, &now, lexicon)
    } else {
        None
    };
    Earlier { stated, alignments: alignments.unwrap_or_default() }
}

/// Whether rules did more to a layer's name than to move the modules around it.
fn names_its_layer(change: &Change) -> bool {
    let is_lone = standard_leaf(leaf(&change.name)).is_none();
    let own_name = |name| if is_lone { leaf(name) } else { leaf(parent(name)) };
    change.sources.iter().any(|source| own_name(source) != own_name(&change.name))
}

/// Layers by names that no answer changes: those of the weights of their parts.
type Directory<'a> = HashMap<Vec<&'a str>, usize>;

fn key<'a>(layer: usize, layers: &[Layer<'_>], name: impl Fn(usize) -> Option<&'a str>) -> Option<Vec<&'a str>> {
    let parts = if layers[layer].is_fusion() { &layers[layer].parts[..] } else { &[layer] };
    parts.iter().map(|&part| name(layers[part].members[0].tensor)).collect()
}

fn by_names<'a>(layers: &[Layer<'_>], name: impl Fn(usize) -> Option<&'a str>) -> Directory<'a> {
    (0..layers.len()).filter_map(|layer| Some((key(layer, layers, &name)?, layer))).collect()
}

/// The pairs of the checkpoint as it was opened, without the tensors that were dropped since, for the layers of `now`.
fn recall(
    opened: &Checkpoint,
    dropped: &[String],
    target: &Target<'_>,
    [sources_now, targets_now]: &[Directory<'_>; 2],
    lexicon: &Lexicon,
) -> Option<Vec<Alignment>> {
    let dropped: HashSet<&str> = dropped.iter().map(String::as_str).collect();
    let mut opened = opened.restarted();
    opened.retain(|tensor| !dropped.contains(tensor.name()));
    let (framed, _) = framed(&opened, target.slots).ok()?;
    let sides = Sides::new(&opened, &framed, target);
    let [sources, targets] = sides.layers(lexicon);
    let pairing = pair(&sources, &targets, Earlier::default(), lexicon);

    let translate = |pair: Pair| {
        let source = key(pair.source, &sources, |source| Some(sides.given_name(source)))?;
        let target = key(pair.target, &targets, |wanted| Some(&sides.wanted[wanted].slot.path))?;
        Some(Pair { source: *sources_now.get(&source)?, target: *targets_now.get(&target)? })
    };
    Some(pairing.alignments.iter().map(|alignment| alignment.translated(translate)).collect())
}
