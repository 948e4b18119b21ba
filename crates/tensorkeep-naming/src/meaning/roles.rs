//! The role of a layer, and the region of the network that it lies in.
//!
//! Projections get their roles in `projections`, and the norms of a block in `norms`. The rest get theirs here.

use alloc::vec::Vec;

use hashbrown::HashSet;

use super::{
    layers::{Layer, is_router_bias},
    modulations, norms, projections,
    vocabulary::{CROSS_BESIDE, Concept},
    words::{Concepts, Lexicon},
};
use crate::{
    LayerKind,
    names::{ancestors, descent, is_index, join, split_leaf},
};

/// What a layer does in its network.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Role {
    Projection(Projection),
    /// A second projection of this kind in one attention, for another input.
    Further(Projection),
    /// Several projections in one tensor, in this order.
    Fused(Vec<Projection>),
    Router,
    /// The vector that balances a router's choices.
    RouterBias,
    /// It makes shifts, scales and gates from a condition.
    Modulation,
    /// The norm that goes with a sublayer, and whether it comes before or after, if the names say.
    BlockNorm(Sublayer, Option<Timing>),
    /// A norm in a block whose names don't show which sublayer it goes with.
    UnplacedNorm,
    /// A norm of the queries or the keys.
    HeadNorm(Projection),
    EmbeddingNorm,
    FinalNorm,
    LayerScale,
    TokenTable,
    PositionTable,
    TokenTypeTable,
    ClassToken,
    MaskToken,
    Head,
    TaskHead,
    Pooler,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Projection {
    Query,
    Key,
    Value,
    Output,
    Gate,
    Up,
    Down,
}

/// The steps of a transformer block, in the order in which they run.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Sublayer {
    Attention,
    CrossAttention,
    FeedForward,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Timing {
    Before,
    After,
}

/// A reason why a layer's name may not tell all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caveat {
    /// Its query, key and value rows may be interleaved by head.
    Interleaved,
    /// It has two halves that code bases order differently: a shift and a scale, or a gate and an up projection.
    Halves,
    /// It is a norm of one of Burn's transformer layers, whose order depends on a setting.
    BurnNorm,
}

impl Role {
    /// Whether a layer of one role can't be the layer of the other.
    pub fn contradicts(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::BlockNorm(a, Some(_)), Self::BlockNorm(b, None))
            | (Self::BlockNorm(a, None), Self::BlockNorm(b, Some(_))) => a != b,
            (Self::UnplacedNorm, Self::BlockNorm(..)) | (Self::BlockNorm(..), Self::UnplacedNorm) => false,
            _ => self != other,
        }
    }

    /// Whether the two roles are evidence that their layers are one.
    pub fn confirms(&self, other: &Self) -> bool {
        !self.contradicts(other) && *self != Self::UnplacedNorm && *other != Self::UnplacedNorm
    }

    /// Whether several layers of one module may have it, and differ by their numbers.
    pub fn repeats(&self) -> bool {
        matches!(
            self,
            Self::UnplacedNorm | Self::Modulation | Self::LayerScale | Self::Head | Self::TaskHead | Self::TokenTable
        )
    }

    /// Whether its rows are looked up, so that every framework stores it the same way round.
    pub fn is_table(&self) -> bool {
        matches!(self, Self::TokenTable | Self::PositionTable | Self::TokenTypeTable)
    }

    /// The sublayer that a projection is part of, where attention counts as self-attention.
    pub(super) fn sublayer(&self) -> Option<Sublayer> {
        let projection = match self {
            Self::Projection(projection) => *projection,
            Self::Fused(parts) => parts[0],
            Self::Router => return Some(Sublayer::FeedForward),
            _ => return None,
        };
        let is_feed_forward = matches!(projection, Projection::Gate | Projection::Up | Projection::Down);
        Some(if is_feed_forward { Sublayer::FeedForward } else { Sublayer::Attention })
    }
}

/// The ways in which a network divides into regions. A layer lies in at most one region of each row.
const REGIONS: [&[Concept]; 5] = [
    &[Concept::Encoder, Concept::Decoder],
    &[Concept::Text, Concept::Vision, Concept::Audio],
    &[Concept::Down, Concept::Middle, Concept::Up],
    &[Concept::Shared, Concept::Expert],
    &[Concept::Cross, Concept::Attention],
];

/// For each row of `REGIONS`, the position in it of a layer's region, if the path says.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Tags([Option<u8>; REGIONS.len()]);

impl Tags {
    fn of(layer: &Layer<'_>) -> Self {
        let segments: Vec<&str> = layer.path.split('.').collect();
        let is_attention = layer.role.as_ref().and_then(Role::sublayer) == Some(Sublayer::Attention);
        let mut tags = Self::default();
        for (depth, &concepts) in layer.concepts.iter().enumerate() {
            // `up_blocks.0` is a region, and `up_proj` is not. Nor is the `decoder` of a head.
            let is_list = segments.get(depth + 1).is_some_and(|next| is_index(next));
            let mut concepts = concepts.without(&[Concept::Attention, Concept::Cross]);
            if !is_list {
                concepts = concepts.without(&[Concept::Up, Concept::Down]);
            }
            if layer.role != Some(Role::Head) || depth + 1 < segments.len() {
                tags.add(concepts);
            }
        }
        if is_attention || matches!(layer.role, Some(Role::HeadNorm(_))) {
            tags.add(Concepts::of(&[if is_cross(layer) { Concept::Cross } else { Concept::Attention }]));
        }
        tags
    }

    /// An inner segment overrides an outer one.
    fn add(&mut self, concepts: Concepts) {
        for (tag, regions) in self.0.iter_mut().zip(REGIONS) {
            *tag = regions.iter().position(|&region| concepts.has(region)).map(|place| place as u8).or(*tag);
        }
    }

    /// How many regions both lie in, or `None` if they lie in different ones.
    pub fn shared_with(self, other: Self) -> Option<usize> {
        let mut shared = 0;
        for (a, b) in self.0.into_iter().zip(other.0).filter_map(|(a, b)| a.zip(b)) {
            if a != b {
                return None;
            }
            shared += 1;
        }
        Some(shared)
    }
}

pub(super) fn is_cross(layer: &Layer<'_>) -> bool {
    Concepts::union(&layer.concepts).has(Concept::Cross)
}

/// Gives each layer its role, if the names and shapes show one, and its tags.
pub(super) fn assign(layers: &mut [Layer<'_>], lexicon: &Lexicon, is_in_out: bool) {
    mark_cross_attention(layers);
    mark_added_projections(layers);
    for layer in layers.iter_mut() {
        layer.role = table_role(layer);
    }
    modulations::assign(layers, is_in_out);
    projections::assign(layers, lexicon, is_in_out);
    let blocks = norms::assign(layers);

    let above_blocks: HashSet<&str> = blocks.iter().flat_map(|block| ancestors(block)).collect();
    let above_lists: HashSet<&str> = layers.iter().filter_map(|layer| layer.block).flat_map(ancestors).collect();
    for layer in layers.iter_mut() {
        if layer.role.is_none() && layer.block.is_none() {
            layer.role = outer_role(layer, &above_blocks, &above_lists);
        }
        layer.tags = Tags::of(layer);
    }
}

/// Finds the cross-attention that only its neighbour's name gives away.
fn mark_cross_attention(layers: &mut [Layer<'_>]) {
    let modules: HashSet<&str> = layers.iter().flat_map(|layer| ancestors(layer.path)).collect();
    for layer in layers {
        for (path, concepts) in descent(layer.path).zip(&mut layer.concepts) {
            let (parent, name) = split_leaf(path);
            let neighbour = CROSS_BESIDE.iter().find(|(cross, _)| *cross == name);
            if neighbour.is_some_and(|(_, neighbour)| modules.contains(join(parent, neighbour).as_str())) {
                *concepts = *concepts | Concepts::of(&[Concept::Cross]);
            }
        }
    }
}

/// An attention with added queries joins an image and, in the added layers, a text. Added keys alone may be of anything.
fn mark_added_projections(layers: &mut [Layer<'_>]) {
    let is_added_query = |layer: &&Layer<'_>| layer.own().has(Concept::Added) && layer.own().has(Concept::Query);
    let joint: HashSet<&str> = layers.iter().filter(is_added_query).map(Layer::parent).collect();
    for layer in layers {
        let meaning = if joint.contains(layer.parent()) { Concept::Text } else { Concept::Unknown };
        for (path, concepts) in descent(layer.path).zip(&mut layer.concepts) {
            if concepts.has(Concept::Added) {
                *concepts = concepts.without(&[Concept::Added]) | Concepts::of(&[meaning]);
            } else if joint.contains(path) {
                *concepts = *concepts | Concepts::of(&[Concept::Vision]);
            }
        }
    }
}

/// The role of a table, a learned token or a layer scale.
fn table_role(layer: &Layer<'_>) -> Option<Role> {
    use Concept::{Class, Embedding, In, LayerScale, Mask, Norm, Position, Shared, Token, TokenType};

    if layer.members.len() > 1 {
        return None;
    }
    if is_router_bias(layer.path) {
        return Some(Role::RouterBias);
    }
    let last_two = Concepts::union(&layer.concepts[layer.concepts.len().saturating_sub(2)..]);
    let own = layer.own().without(&[Concept::Encoder, Concept::Decoder, Concept::Text, Concept::Vision]);
    let is_vector = layer.shape().iter().filter(|&&len| len > 1).count() <= 1;
    if is_vector && last_two.has(LayerScale) && !own.has(Norm) {
        return Some(Role::LayerScale);
    }
    if layer.block.is_some() || own.has_any(&[Norm, Concept::Unknown]) {
        return None;
    }
    if is_vector {
        let roles = [(Class, Role::ClassToken), (Mask, Role::MaskToken), (TokenType, Role::TokenTypeTable)];
        return roles.into_iter().find(|&(concept, _)| own.has(concept)).map(|(_, role)| role);
    }
    if own.has(Position) {
        return Some(Role::PositionTable);
    }
    if own.has(TokenType) {
        return Some(Role::TokenTypeTable);
    }
    let names_tokens = !own.is_empty() && own.is_within(&[Token, Embedding, In, Shared]) && !own.is_within(&[In]);
    (names_tokens && layer.shape().len() == 2 && layer.kind != LayerKind::Linear).then_some(Role::TokenTable)
}

/// The role of a layer that stands before or after the transformer blocks, or the other lists.
fn outer_role(layer: &Layer<'_>, above_blocks: &HashSet<&str>, above_lists: &HashSet<&str>) -> Option<Role> {
    use Concept::{After, Before, Embedding, Final, Head, Norm, Out, Pooler, Task};

    let path = Concepts::union(&layer.concepts);
    let own = layer.own().without(&[Concept::Encoder, Concept::Decoder]);
    let is_beside_blocks = above_blocks.contains(layer.parent());
    if norms::is_norm(layer) {
        // Other networks have norms all over, and a plain `norm` could be any of them.
        if above_blocks.is_empty() || path.has(Head) || own.has(Concept::Unknown) {
            return None;
        }
        if own.has_any(&[Final, After, Out]) {
            return Some(Role::FinalNorm);
        }
        if path.has(Embedding) || own.has(Before) {
            return Some(Role::EmbeddingNorm);
        }
        let is_plain = own.is_within(&[Norm]) && layer.own_number.is_none();
        return (is_plain && is_beside_blocks).then_some(Role::FinalNorm);
    }
    if layer.shape().len() != 2 {
        return None;
    }
    if path.has(Pooler) {
        return Some(Role::Pooler);
    }
    if path.has(Task) {
        return Some(Role::TaskHead);
    }
    let is_beside_lists = is_beside_blocks || above_lists.contains(layer.parent());
    let is_output = is_beside_lists && own.has(Out) && own.is_within(&[Out, Embedding]);
    // The word counts further up, as in `head.fc`, unless it names the whole network.
    let is_head = own.has(Head) || (path.has(Head) && !is_beside_blocks);
    (is_output || is_head).then_some(Role::Head)
}
