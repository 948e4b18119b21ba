//! Pairing the tensors that no name matches.
//!
//! Layers that differ only in their indexes form a family, and families pair as wholes, in the order of their indexes.
//! Two families pair only if each is strictly the other's best match among all that have a layer of the same shapes.

use alloc::{string::String, vec, vec::Vec};

use hashbrown::HashMap;

use super::{
    names::{Indexes, Word, likeness, role, split_leaf, template, vocabulary},
    wanted::Wanted,
};
use crate::tensor::Tensor;

/// With more rivals than this, names that differ only in their numbers can't tell them apart anyway.
const MOST_RIVALS: usize = 128;
/// This many layers of the right shapes in a row are evidence in themselves.
const TELLING_LENGTH: usize = 3;

/// Tensors on both sides that could be paired in more than one way. Each inner list is a family.
pub(super) struct Tangle {
    pub(super) wanted: Vec<Vec<usize>>,
    pub(super) candidates: Vec<Vec<usize>>,
}

pub(super) struct Pairing<'a> {
    sources: &'a [Tensor],
    wanted: &'a [Wanted<'a>],
    /// For each wanted tensor, its source.
    pub(super) source_of: Vec<Option<usize>>,
    /// The tensors on each side that are neither paired nor ruled out.
    pub(super) free_sources: Vec<bool>,
    pub(super) free_wanted: Vec<bool>,
}

/// One tensor, on either side.
#[derive(Clone, Copy)]
struct Item<'a> {
    index: usize,
    name: &'a str,
    hint: &'a str,
    shape: &'a [usize],
    is_float: bool,
}

/// The role, shape and class of each tensor of a layer. A matrix's lengths are sorted, since it may be transposed.
type Signature<'a> = Vec<(&'a str, Vec<usize>, bool)>;

struct Family {
    /// With its hash first, so that unequal ones compare quickly.
    template: (u32, String),
    words: Vec<Word>,
    /// Each layer's indexes, the number of its signature, and its tensors in the signature's order.
    layers: Vec<(Vec<u64>, usize, Vec<usize>)>,
}

impl<'a> Pairing<'a> {
    /// Starts from the tensors that have their names already. `ignored` ones are never candidates.
    pub(super) fn new(sources: &'a [Tensor], wanted: &'a [Wanted<'a>], ignored: impl Fn(&str) -> bool) -> Self {
        let positions: HashMap<&str, usize> = sources.iter().map(Tensor::name).zip(0..).collect();
        let mut free_sources: Vec<bool> = sources.iter().map(|tensor| !ignored(tensor.name())).collect();
        let namesakes: Vec<_> = wanted.iter().map(|wanted| positions.get(wanted.name).copied()).collect();
        namesakes.iter().flatten().for_each(|&source| free_sources[source] = false);
        let source_of = namesakes
            .iter()
            .zip(wanted)
            .map(|(source, wanted)| source.filter(|&source| wanted.fits(&sources[source].shape)));
        Self {
            sources,
            wanted,
            source_of: source_of.collect(),
            free_sources,
            free_wanted: namesakes.iter().map(Option::is_none).collect(),
        }
    }

    /// Pairs all that it can, by whole layers and then by single tensors, and returns what stays in doubt.
    pub(super) fn run(&mut self) -> Vec<Tangle> {
        for by_layer in [true, false] {
            while self.first_fruitful_round(by_layer) {}
        }
        let mut tangles = self.tangles(&self.sides(true, Indexes::Segments));
        let (sources, wanted) = (self.free_sources.clone(), self.free_wanted.clone());
        for tangle in &tangles {
            tangle.wanted.iter().flatten().for_each(|&index| self.free_wanted[index] = false);
            tangle.candidates.iter().flatten().for_each(|&index| self.free_sources[index] = false);
        }
        tangles.extend(self.tangles(&self.sides(false, Indexes::Segments)));
        (self.free_sources, self.free_wanted) = (sources, wanted);
        tangles
    }

    fn sides(&self, by_layer: bool, indexes: Indexes) -> [Vec<Family>; 2] {
        let sources =
            self.sources.iter().enumerate().filter(|&(index, _)| self.free_sources[index]).map(|(index, tensor)| {
                Item {
                    index,
                    name: tensor.name(),
                    hint: tensor.name(),
                    shape: &tensor.shape,
                    is_float: tensor.dtype.is_float(),
                }
            });
        let wanted =
            self.wanted.iter().enumerate().filter(|&(index, _)| self.free_wanted[index]).map(|(index, wanted)| Item {
                index,
                name: wanted.name,
                hint: wanted.hint,
                shape: &wanted.shape,
                is_float: wanted.slot.dtype.is_float(),
            });
        let mut signatures = HashMap::new();
        [families(sources, by_layer, indexes, &mut signatures), families(wanted, by_layer, indexes, &mut signatures)]
    }

    /// Tries ever smaller families, and stops at the first size that pairs any. Returns whether one did.
    fn first_fruitful_round(&mut self, by_layer: bool) -> bool {
        let mut tried = None;
        [Indexes::All, Indexes::Segments, Indexes::None].into_iter().any(|indexes| {
            let sides = self.sides(by_layer, indexes);
            // As many families as before are the same families.
            let counts = Some(sides.each_ref().map(Vec::len));
            core::mem::replace(&mut tried, counts) != counts && self.round(&sides)
        })
    }

    /// Returns whether it paired anything.
    fn round(&mut self, [sources, wanted]: &[Vec<Family>; 2]) -> bool {
        let (sources_with, wanted_with) = (by_signature(sources), by_signature(wanted));
        let mut paired = false;
        for (number, family) in wanted.iter().enumerate() {
            let Some(source) = best(family, sources, &sources_with).map(|source| &sources[source]) else { continue };
            if best(source, wanted, &wanted_with) != Some(number) || !same_layers(source, family) {
                continue;
            }
            let pairs: Vec<_> = source.tensors().zip(family.tensors()).collect();
            if pairs.iter().all(|&(source, wanted)| suits(&self.sources[source], &self.wanted[wanted])) {
                for (source, wanted) in pairs {
                    (self.source_of[wanted], self.free_sources[source], self.free_wanted[wanted]) =
                        (Some(source), false, false);
                }
                paired = true;
            }
        }
        paired
    }

    fn tangles(&self, [sources, wanted]: &[Vec<Family>; 2]) -> Vec<Tangle> {
        let sources_with = by_signature(sources);
        let mut tangles: Vec<(Vec<usize>, Tangle)> = Vec::new();
        let mut place_of = HashMap::new();
        for family in wanted {
            let key = family.signatures();
            let place = *place_of.entry(key).or_insert_with(|| {
                let rivals = rivals(family, &sources_with);
                let candidates = rivals.iter().map(|&rival| sources[rival].tensors().collect()).collect();
                tangles.push((rivals, Tangle { wanted: Vec::new(), candidates }));
                tangles.len() - 1
            });
            tangles[place].1.wanted.push(family.tensors().collect());
        }
        tangles.into_iter().filter(|(rivals, _)| !rivals.is_empty()).map(|(_, tangle)| tangle).collect()
    }
}

impl Family {
    fn tensors(&self) -> impl Iterator<Item = usize> {
        self.layers.iter().flat_map(|(.., tensors)| tensors).copied()
    }

    fn signatures(&self) -> Vec<usize> {
        let mut signatures: Vec<_> = self.layers.iter().map(|layer| layer.1).collect();
        signatures.sort_unstable();
        signatures.dedup();
        signatures
    }
}

fn families<'a>(
    items: impl Iterator<Item = Item<'a>>,
    by_layer: bool,
    indexes: Indexes,
    signatures: &mut HashMap<Signature<'a>, usize>,
) -> Vec<Family> {
    let unit = |name: &'a str| if by_layer { split_leaf(name).0 } else { name };
    let (mut layers, mut place_of) = (Vec::<Vec<Item<'a>>>::new(), HashMap::new());
    for item in items {
        let place = *place_of.entry(unit(item.name)).or_insert(layers.len());
        layers.resize_with(layers.len().max(place + 1), Vec::new);
        layers[place].push(item);
    }

    let (mut families, mut place_of) = (Vec::<Family>::new(), HashMap::new());
    for mut layer in layers {
        layer.sort_by_key(|item| role(split_leaf(item.name).1));
        let describe = |item: &Item<'a>| {
            let shape = if let &[a, b] = item.shape { vec![a.min(b), a.max(b)] } else { item.shape.to_vec() };
            // A lone tensor may have any name.
            (if by_layer { role(split_leaf(item.name).1) } else { "" }, shape, item.is_float)
        };
        let signature: Signature<'a> = layer.iter().map(describe).collect();
        // The layers of a `Sequential` differ in kind, and only those of one kind are a family.
        let kind: Vec<_> = signature.iter().map(|(role, shape, _)| (*role, shape.len())).collect();
        let count = signatures.len();
        let signature = *signatures.entry(signature).or_insert(count);

        let (name, hint) = (unit(layer[0].name), unit(layer[0].hint));
        let (template, own) = template(name, indexes);
        let numbers = Some(self::template(hint, indexes).1).filter(|numbers| numbers.len() == own.len()).unwrap_or(own);
        let place = *place_of.entry((template.clone(), kind)).or_insert(families.len());
        let new = || Family {
            template: (crc32fast::hash(template.as_bytes()), template.clone()),
            words: vocabulary(name, hint),
            layers: Vec::new(),
        };
        families.resize_with(families.len().max(place + 1), new);
        families[place].layers.push((numbers, signature, layer.iter().map(|item| item.index).collect()));
    }
    families.iter_mut().for_each(|family| family.layers.sort());
    families
}

/// The families that have a layer of each signature.
fn by_signature(families: &[Family]) -> HashMap<usize, Vec<usize>> {
    let mut with: HashMap<usize, Vec<usize>> = HashMap::new();
    for (number, family) in families.iter().enumerate() {
        family.signatures().into_iter().for_each(|signature| with.entry(signature).or_default().push(number));
    }
    with
}

fn rivals(family: &Family, others_with: &HashMap<usize, Vec<usize>>) -> Vec<usize> {
    let mut rivals: Vec<usize> =
        family.signatures().iter().filter_map(|signature| others_with.get(signature)).flatten().copied().collect();
    rivals.sort_unstable();
    rivals.dedup();
    rivals
}

/// Whatever else they are called, a weight is no bias, and a mean no variance.
fn suits(source: &Tensor, wanted: &Wanted<'_>) -> bool {
    let roles = [source.name(), wanted.name].map(|name| role(split_leaf(name).1));
    let are_known = roles.iter().all(|role| ["weight", "bias", "running_mean", "running_var"].contains(role));
    wanted.fits(&source.shape) && !(are_known && roles[0] != roles[1])
}

fn same_layers(a: &Family, b: &Family) -> bool {
    a.layers.iter().map(|layer| layer.1).eq(b.layers.iter().map(|layer| layer.1))
}

/// The one of `others` that is strictly the best match.
fn best(family: &Family, others: &[Family], others_with: &HashMap<usize, Vec<usize>>) -> Option<usize> {
    if family.layers.iter().any(|layer| others_with.get(&layer.1).is_some_and(|rivals| rivals.len() > MOST_RIVALS)) {
        return None;
    }
    let score = |other: &Family| {
        let is_telling = family.layers.len() >= TELLING_LENGTH && same_layers(family, other);
        (family.template == other.template, likeness(&family.words, &other.words), is_telling)
    };
    let scored: Vec<_> = rivals(family, others_with).into_iter().map(|rival| (score(&others[rival]), rival)).collect();
    let &(top, winner) = scored.iter().max()?;
    (scored.iter().filter(|(score, _)| *score == top).count() == 1).then_some(winner)
}
