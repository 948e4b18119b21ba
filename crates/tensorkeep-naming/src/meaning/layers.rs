//! Grouping tensors into layers, and finding the lists that the layers stand in.

use alloc::{vec, vec::Vec};

use hashbrown::{HashMap, HashSet};
use tensorkeep_core::base::IndexMap;

use super::{
    roles::{self, Caveat, Role, Tags},
    vocabulary::{Concept, ENCODED_LEAVES, ROUTER_BIASES, lists, standard_leaf},
    words::{Concepts, Lexicon},
};
use crate::{
    LayerKind,
    names::{ancestors, as_weight_norm_part, descent, is_index, leaf, numbered, parent, split_leaf},
};

/// A tensor, on either side.
pub struct Entry<'a> {
    /// Its position among the tensors of its side.
    pub tensor: usize,
    pub name: &'a str,
    pub shape: &'a [usize],
    pub is_float: bool,
    pub kind: LayerKind,
    /// The number that PyTorch gives its layer, where the model's framework gives another.
    pub renumbered: Option<u64>,
}

/// The tensors of one module, such as a weight and a bias, or a parameter that stands alone.
#[derive(Clone)]
pub struct Layer<'a> {
    pub path: &'a str,
    /// The weight, or whatever stands for it, comes first.
    pub members: Vec<Member<'a>>,
    pub signature: Signature<'a>,
    pub kind: LayerKind,
    /// Whether it is a lone parameter, such as `pos_embed`, and no module.
    pub is_bare: bool,
    /// What each segment of the path speaks of.
    pub concepts: Vec<Concepts>,
    /// Its index in each list above it, from the outermost.
    pub indexes: Vec<u64>,
    /// The number that ends its own name, as in `norm1` or `mlp.0`.
    pub own_number: Option<u64>,
    /// Whether that number is PyTorch's for it, in place of the one in its name.
    pub is_renumbered: bool,
    /// The outermost member of a list that holds it, such as `layers.3`.
    pub block: Option<&'a str>,
    pub role: Option<Role>,
    pub tags: Tags,
    pub caveat: Option<Caveat>,
    /// For a fusion, which is no real layer, the layers that it would be made of.
    pub parts: Vec<usize>,
}

/// A tensor of a layer.
#[derive(Clone)]
pub struct Member<'a> {
    pub tensor: usize,
    /// What it is to its layer, under PyTorch's name if there is one.
    pub leaf: &'a str,
    pub shape: Vec<usize>,
}

/// What two layers must have in common for one to stand for the other.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Signature<'a> {
    leaf: &'a str,
    /// A matrix's lengths are sorted, since it may be transposed.
    lengths: Vec<usize>,
    is_float: bool,
}

impl Signature<'_> {
    /// The same with another shape.
    pub(super) fn with_shape(&self, shape: &[usize]) -> Self {
        let lengths = match *shape {
            [a, b] => vec![a.min(b), a.max(b)],
            _ => shape.to_vec(),
        };
        Self { leaf: self.leaf, lengths, is_float: self.is_float }
    }
}

impl<'a> Layer<'a> {
    /// The last segment of its path.
    pub fn name(&self) -> &'a str {
        leaf(self.path)
    }

    pub fn parent(&self) -> &'a str {
        parent(self.path)
    }

    /// The shape of its weight.
    pub fn shape(&self) -> &[usize] {
        &self.members[0].shape
    }

    pub fn member(&self, leaf: &str) -> Option<&Member<'a>> {
        self.members.iter().find(|member| member.leaf == leaf)
    }

    /// What its own name speaks of.
    pub fn own(&self) -> Concepts {
        self.concepts[self.concepts.len() - 1]
    }

    /// Whether its name suggests that its rows are looked up, whatever else it says.
    pub fn speaks_of_table(&self) -> bool {
        self.own().has_any(&[Concept::Embedding, Concept::Position, Concept::Token])
    }

    /// The length of its bias, which shows the way round of an oblong weight.
    pub fn bias_length(&self) -> Option<usize> {
        self.member("bias")?.shape.first().copied()
    }

    /// A matrix's lengths by their meaning. Its bias shows which is which, or else `is_in_out` does.
    pub(super) fn outputs_and_inputs(&self, is_in_out: bool) -> Option<[usize; 2]> {
        let &[rows, columns] = self.shape() else { return None };
        let is_in_out = self.bias_length().map_or(is_in_out, |outputs| outputs != rows);
        Some(if is_in_out { [columns, rows] } else { [rows, columns] })
    }

    pub fn is_fusion(&self) -> bool {
        !self.parts.is_empty()
    }

    /// Its numbers that count repeats. Where the role is known, as for `w3`, its own number is only a name.
    pub fn position(&self) -> Vec<u64> {
        let own = self.own_number.filter(|_| self.role.as_ref().is_none_or(Role::repeats));
        self.indexes.iter().copied().chain(own).collect()
    }

    /// Whether the shapes let one layer stand for the other.
    pub fn fits(&self, other: &Layer<'_>) -> bool {
        let biases_agree = self.member("bias").zip(other.member("bias")).is_none_or(|(a, b)| a.shape == b.shape);
        self.signature == other.signature && biases_agree
    }
}

/// The layers of one side, with their roles. `is_in_out` says that its matrices are known to be `[in, out]`.
pub fn layers<'a>(entries: &[Entry<'a>], lexicon: &Lexicon, is_in_out: bool) -> Vec<Layer<'a>> {
    let grouped = group(entries, lexicon);
    let lists = lists_with_several_members(grouped.keys().copied());
    let mut meanings: HashMap<&str, Concepts> = HashMap::new();

    let mut layers = Vec::with_capacity(grouped.len());
    for (path, tensors) in grouped {
        let (first, leaf) = tensors[0];
        let mut layer = Layer {
            path,
            members: tensors
                .iter()
                .map(|&(entry, leaf)| Member { tensor: entry.tensor, leaf, shape: entry.shape.to_vec() })
                .collect(),
            signature: Signature { leaf, lengths: Vec::new(), is_float: first.is_float }.with_shape(first.shape),
            kind: first.kind,
            is_bare: first.name == path,
            concepts: path
                .split('.')
                .map(|segment| *meanings.entry(segment).or_insert_with(|| lexicon.concepts(segment)))
                .collect(),
            indexes: Vec::new(),
            own_number: first.renumbered.or(numbered(path).map(|(_, number)| number)),
            is_renumbered: first.renumbered.is_some(),
            block: None,
            role: None,
            tags: Tags::default(),
            caveat: None,
            parts: Vec::new(),
        };
        place(&mut layer, &lists);
        layers.push(layer);
    }
    roles::assign(&mut layers, lexicon, is_in_out);
    layers
}

/// Sets a layer's indexes and block. The number in `gpt2` is no index, and nor is that of a prefix such as `0.`.
fn place(layer: &mut Layer<'_>, lists: &HashSet<&str>) {
    for (depth, path) in descent(layer.parent()).enumerate() {
        let Some((list, index)) = numbered(path) else { continue };
        if lists.contains(list) || (depth > 0 && is_index(leaf(path))) {
            layer.indexes.push(index);
            layer.block.get_or_insert(path);
        }
    }
}

/// Each list as its members' path without their number.
fn lists_with_several_members<'a>(paths: impl Iterator<Item = &'a str>) -> HashSet<&'a str> {
    let mut first_indexes = HashMap::new();
    let mut lists = HashSet::new();
    for (list, index) in paths.flat_map(descent).filter_map(numbered) {
        if *first_indexes.entry(list).or_insert(index) != index {
            lists.insert(list);
        }
    }
    lists
}

/// For the path of each layer, its tensors with their leaves.
fn group<'a, 'e>(entries: &'e [Entry<'a>], lexicon: &Lexicon) -> IndexMap<&'a str, Vec<(&'e Entry<'a>, &'a str)>> {
    let split = |entry: &Entry<'a>| as_weight_norm_part(entry.name).unwrap_or_else(|| split_leaf(entry.name));
    let modules = || entries.iter().map(|entry| split(entry).0).filter(|module| !module.is_empty());
    let containers: HashSet<&str> = modules().flat_map(ancestors).collect();
    let with_leaf = |is_sought: fn(&str) -> bool| -> HashSet<&str> {
        entries.iter().map(split).filter(|(_, leaf)| is_sought(leaf)).map(|(module, _)| module).collect()
    };
    let with_weight = with_leaf(|leaf| leaf == "weight");
    let with_known_leaf = with_leaf(|leaf| standard_leaf(leaf).is_some() || lists(ENCODED_LEAVES, leaf));

    let mut layers: IndexMap<&str, Vec<_>> = IndexMap::default();
    for entry in entries {
        let (module, leaf) = split(entry);
        let has_weight = with_weight.contains(module);
        // What stands beside other modules, as a block's `gamma` does, is a parameter in its own right.
        let is_in_layer = has_weight || (with_known_leaf.contains(module) && !containers.contains(module));
        let (path, leaf) = match standard_leaf(leaf) {
            _ if is_router_bias(entry.name) => (entry.name, "weight"),
            None if is_inner_norm(leaf, lexicon) => as_lone_parameter(entry),
            // A `scale` or `alpha` beside a `weight` is something else.
            Some("weight") if has_weight => (module, leaf),
            Some(standard) if is_in_layer => (module, standard),
            None if is_in_layer => (module, leaf),
            _ => as_lone_parameter(entry),
        };
        layers.entry(path).or_default().push((entry, leaf));
    }
    for tensors in layers.values_mut() {
        tensors.sort_by_key(|&(entry, leaf)| (leaf != "weight", usize::MAX - entry.shape.len(), leaf));
    }
    layers
}

pub(super) fn is_router_bias(name: &str) -> bool {
    ROUTER_BIASES.iter().any(|part| name.contains(part))
}

/// Whether a leaf such as `layer_norm_weight` belongs to a norm that was fused into the layer after it.
fn is_inner_norm(leaf: &str, lexicon: &Lexicon) -> bool {
    let norm = leaf.strip_suffix("_weight").or(leaf.strip_suffix("_bias"));
    norm.is_some_and(|norm| lexicon.concepts(norm).has(Concept::Norm))
}

/// The layer and leaf of a parameter without a module. PyTorch's `in_proj_weight` is a layer and a leaf in one.
fn as_lone_parameter<'a>(entry: &Entry<'a>) -> (&'a str, &'a str) {
    match entry.name.rsplit_once('_') {
        Some((path, "weight")) => (path, "weight"),
        Some((path, "bias")) if entry.shape.len() == 1 => (path, "bias"),
        _ => (entry.name, "weight"),
    }
}
