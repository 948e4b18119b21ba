//! Finding fused tensors, such as one `qkv` for a model's `query`, `key` and `value`.

use alloc::{format, string::String, vec::Vec};

use hashbrown::{HashMap, HashSet};

use super::{
    names::{Indexes, role, split_leaf, template, words},
    pairing::Pairing,
    renames::anchored,
    wanted::Wanted,
};
use crate::{rules::Rules, tensor::Tensor};

/// Rules that cut each unpaired tensor into unpaired sibling layers, where the names give the order of the parts.
///
/// The parts are named after those layers but stay where they are, for pairing to place.
pub(super) fn splits(sources: &[Tensor], wanted: &[Wanted<'_>], pairing: &Pairing<'_>) -> Rules {
    let mut siblings: HashMap<_, HashMap<&str, Vec<&Wanted<'_>>>> = HashMap::new();
    for (wanted, _) in wanted.iter().zip(&pairing.free_wanted).filter(|(_, free)| **free) {
        let (layer, leaf) = split_leaf(wanted.name);
        let parent = split_leaf(layer).0;
        siblings
            .entry((template(parent, Indexes::All).1, role(leaf)))
            .or_default()
            .entry(parent)
            .or_default()
            .push(wanted);
    }

    let (mut rules, mut done) = (Rules::new(), HashSet::new());
    for (tensor, _) in sources.iter().zip(&pairing.free_sources).filter(|(_, free)| **free) {
        let (parent, fused, leaf) = take_apart(tensor.name());
        if !done.insert(template(tensor.name(), Indexes::Segments).0) {
            continue;
        }
        let groups =
            siblings.get(&(template(parent, Indexes::All).1, role(leaf))).into_iter().flat_map(HashMap::values);
        let mut cuts: Vec<_> = groups.filter_map(|group| cut(tensor, &spelled_by(fused, group)?)).collect();
        cuts.dedup();
        let [(axis, parts)] = &cuts[..] else { continue };

        let (regex, kept) = anchored(parent);
        let tail = regex::escape(&tensor.name()[parent.len()..]);
        let named = |layer: &str| {
            format!("{kept}{}{}", if parent.is_empty() { "" } else { "." }, [layer, leaf].join(".").replace('$', "$$"))
        };
        rules = match parts.iter().all(|part| part.1 == parts[0].1) {
            true => rules.split(format!("{regex}{tail}$"), *axis, parts.iter().map(|part| named(part.0))),
            false => {
                rules.split_sized(format!("{regex}{tail}$"), *axis, parts.iter().map(|part| (named(part.0), part.1)))
            }
        };
    }
    rules
}

/// A name's parent, its layer and its leaf. PyTorch's `in_proj_weight` is a layer and a leaf in one.
fn take_apart(name: &str) -> (&str, &str, &str) {
    let (layer, leaf) = split_leaf(name);
    match leaf.rsplit_once('_') {
        Some((fused, leaf @ ("weight" | "bias"))) => (layer, fused, leaf),
        _ => (split_leaf(layer).0, split_leaf(layer).1, leaf),
    }
}

fn layer_name<'a>(wanted: &Wanted<'a>) -> &'a str {
    split_leaf(split_leaf(wanted.name).0).1
}

/// The layers that a fused name lists, by words as in `gate_up` or by initials as in `qkv`. Failing that, the query,
/// key and value, which are fused in that order under any name.
fn spelled_by<'a, 'b>(fused: &str, group: &[&'b Wanted<'a>]) -> Option<Vec<&'b Wanted<'a>>> {
    let only = |word: &str| {
        let mut named = group.iter().filter(|wanted| words(layer_name(wanted)).iter().any(|own| own.starts_with(word)));
        named.next().copied().filter(|_| named.next().is_none())
    };
    let by_initials = |word: &str| word.split_inclusive(|_| true).map(only).collect::<Option<Vec<_>>>();
    let fused: Vec<String> = words(fused);
    let by_words: Vec<_> = fused.iter().filter_map(|word| only(word)).collect();
    let ways =
        [Some(by_words)].into_iter().chain(fused.iter().map(|word| by_initials(word))).chain([by_initials("qkv")]);
    ways.flatten().find(|parts| {
        parts.len() > 1 && parts.iter().map(|part| part.name).collect::<HashSet<_>>().len() == parts.len()
    })
}

/// The axis along which `parts` add up to the tensor, and each part's layer and length.
fn cut<'a>(tensor: &Tensor, parts: &[&Wanted<'a>]) -> Option<(usize, Vec<(&'a str, usize)>)> {
    let mut ways = (0..tensor.shape.len()).filter_map(|axis| {
        let part = |wanted: &&Wanted<'a>| {
            let with_len = |len: usize| [&tensor.shape[..axis], &[len], &tensor.shape[axis + 1..]].concat();
            wanted.shape.iter().find(|&&len| wanted.fits(&with_len(len))).map(|&len| (layer_name(wanted), len))
        };
        let parts: Vec<_> = parts.iter().map(part).collect::<Option<_>>()?;
        (parts.iter().map(|part| part.1).sum::<usize>() == tensor.shape[axis]).then_some((axis, parts))
    });
    ways.next().filter(|_| ways.next().is_none())
}
