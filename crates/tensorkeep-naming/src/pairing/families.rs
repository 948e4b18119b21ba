//! Families: the layers of one side that differ only in their numbers.

use alloc::{string::String, vec::Vec};

use hashbrown::HashMap;
use tensorkeep_core::base::IndexMap;

use super::state::{Side, State};
use crate::{
    meaning::{Layer, Signature},
    names::{join, template},
};

/// Among more layers of one shape than this, no name is told from the rest. It keeps the work linear.
const MOST_RIVALS: usize = 128;

/// How much a family takes in. One side's `conv1` and `conv2` may be the other's `conv_in` and `conv_out`, so families
/// that find no partner are divided further.
#[derive(Clone, Copy)]
pub enum Grain {
    /// `h.*.conv*`
    AllNumbers,
    /// `h.*.conv1`
    Indexes,
    /// `h.0.conv1`
    Single,
}

pub struct Family<'a> {
    /// The first of its layers, which stands for all in everything but shape.
    pub first: &'a Layer<'a>,
    /// In the order of their numbers.
    pub layers: Vec<usize>,
    pub state: State,
}

pub fn families<'a>(side: &Side<'a>, grain: Grain) -> Vec<Family<'a>> {
    let mut grouped: IndexMap<_, Vec<usize>> = IndexMap::default();
    for (number, layer) in side.layers.iter().enumerate() {
        let name: String = match grain {
            Grain::AllNumbers => template(layer.path),
            Grain::Indexes => join(&template(layer.parent()), layer.name()),
            Grain::Single => layer.path.into(),
        };
        grouped.entry((name, kind(layer), &layer.role, layer.tags, side.state(number))).or_default().push(number);
    }
    let family = |mut layers: Vec<usize>| {
        sort(&mut layers, side.layers);
        Family { first: &side.layers[layers[0]], state: side.state(layers[0]), layers }
    };
    grouped.into_values().map(family).collect()
}

/// The layers of a `Sequential` have one name, and only those of one kind are a family.
pub(super) fn kind(layer: &Layer<'_>) -> (usize, bool) {
    (layer.shape().len(), layer.is_fusion())
}

pub(super) fn sort(numbers: &mut [usize], layers: &[Layer<'_>]) {
    numbers.sort_by_key(|&number| (&layers[number].indexes, layers[number].own_number));
}

/// For each signature, the families that have such a layer.
pub struct RivalIndex<'a>(HashMap<&'a Signature<'a>, Vec<usize>>);

impl<'a> RivalIndex<'a> {
    pub fn new(families: &[Family<'_>], layers: &'a [Layer<'a>]) -> Self {
        let mut index: HashMap<_, Vec<usize>> = HashMap::new();
        for (number, family) in families.iter().enumerate() {
            for &layer in &family.layers {
                let rivals = index.entry(&layers[layer].signature).or_default();
                if rivals.last() != Some(&number) {
                    rivals.push(number);
                }
            }
        }
        Self(index)
    }

    /// The families that could stand for `family`, which is of the other side.
    pub fn all_for(&self, family: &Family<'a>) -> &[usize] {
        // However two families are aligned, the first layer of each has a partner in the other.
        self.0.get(&family.first.signature).map_or(&[], Vec::as_slice)
    }

    /// The same and those that share its later shapes, unless they are too many to compare. `layers` are the family's.
    pub(super) fn rivals_for(&self, family: &Family<'a>, layers: &'a [Layer<'a>]) -> Option<Vec<usize>> {
        let middle = &layers[family.layers[family.layers.len() / 2]];
        let lists = [self.all_for(family), self.0.get(&middle.signature).map_or(&[], Vec::as_slice)];
        if lists.iter().any(|rivals| rivals.len() > MOST_RIVALS) {
            return None;
        }
        let mut rivals = lists.concat();
        rivals.sort_unstable();
        rivals.dedup();
        Some(rivals)
    }
}
