//! Placing the norms of a transformer block.
//!
//! They all have one shape, and their names are relative: `post_attention_layernorm` is the norm before the
//! feed-forward network in a block of two norms, and a norm of the attention's output in a block of four. So each norm
//! makes a claim by its name, and the claims of a block are settled together.

use alloc::vec::Vec;

use hashbrown::{HashMap, HashSet};
use tensorkeep_core::base::IndexMap;

use super::{
    layers::Layer,
    projections::is_in_feed_forward,
    roles::{Caveat, Projection, Role, Sublayer, Timing, is_cross},
    vocabulary::{BURN_FEED_FORWARD, Concept, NORMS},
    words::Concepts,
};
use crate::{
    LayerKind,
    names::{ancestors, is_index, join, stem},
};

const SUBLAYERS: [Sublayer; 3] = [Sublayer::Attention, Sublayer::CrossAttention, Sublayer::FeedForward];

/// No block has nearly as many norms as this.
const MOST_NORMS: usize = 16;

/// For each module, the sublayers that lie within it, in order.
type Contents<'a> = HashMap<&'a str, Vec<Sublayer>>;

/// What a norm's name says about its place.
#[derive(Clone, Copy, PartialEq)]
enum Claim {
    At(Sublayer, Option<Timing>),
    /// Somewhere after the attention.
    AfterAttention,
    /// As `norm2`: the second of those that are named so.
    Numbered(u64),
    /// It is just called a norm.
    Plain,
    /// It belongs to something that isn't known here.
    Foreign,
}

pub(super) fn is_norm(layer: &Layer<'_>) -> bool {
    let has_name = layer.own().has(Concept::Norm) || NORMS.iter().any(|(name, ..)| *name == layer.name());
    let is_nameless = is_index(layer.name()) && !layer.is_bare;
    layer.shape().len() == 1 && (layer.kind == LayerKind::Norm || has_name || is_nameless)
}

/// Gives roles to the norms inside transformer blocks, and returns those blocks.
pub(super) fn assign<'a>(layers: &mut [Layer<'a>]) -> HashSet<&'a str> {
    let contents = contents(layers);
    let blocks = blocks(layers, &contents);

    find_embedding_norms(layers);

    let mut norms_of: IndexMap<&str, Vec<usize>> = IndexMap::default();
    for (number, layer) in layers.iter_mut().enumerate() {
        if layer.role.is_some() || !is_norm(layer) {
            continue;
        }
        if layer.own().has_any(&[Concept::Query, Concept::Key, Concept::Value, Concept::Inner]) {
            layer.role = head_norm(layer.own());
        } else if let Some(block) = ancestors(layer.path).find(|module| blocks.contains(module)) {
            norms_of.entry(block).or_default().push(number);
        }
    }

    for (block, norms) in norms_of {
        let mut claims: Vec<Claim> = norms.iter().map(|&norm| claim(&layers[norm], block, &contents)).collect();
        let is_settled = norms.len() <= MOST_NORMS && {
            prefer_specific_names(&mut claims, norms.iter().map(|&norm| layers[norm].name()));
            settle(&mut claims, &contents[block])
        };
        let is_burns = contents.contains_key(join(block, BURN_FEED_FORWARD).as_str());
        for (norm, claim) in norms.into_iter().zip(claims) {
            let layer = &mut layers[norm];
            layer.role = Some(match claim {
                Claim::At(sublayer, timing) if is_settled => Role::BlockNorm(sublayer, timing),
                _ => Role::UnplacedNorm,
            });
            if is_burns && !layer.is_renumbered && stem(layer.name()) == "norm_" {
                layer.caveat = Some(Caveat::BurnNorm);
            }
        }
    }
    blocks
}

/// A norm that only the first block has, and that is named to come before its others, norms the embeddings.
fn find_embedding_norms(layers: &mut [Layer<'_>]) {
    let is_leading = |layer: &Layer<'_>| {
        let own = layer.own().without(&[Concept::Norm]);
        let is_first = if own.is_empty() { layer.own_number == Some(0) } else { own.is_within(&[Concept::Before]) };
        is_first && is_norm(layer) && layer.own().has(Concept::Norm) && layer.block == Some(layer.parent())
    };
    let mut by_list: HashMap<&str, Vec<usize>> = HashMap::new();
    let mut long_lists = HashSet::new();
    for (number, layer) in layers.iter().enumerate() {
        if is_leading(layer) {
            by_list.entry(stem(layer.parent())).or_default().push(number);
        }
        if sublayer_of(layer).is_some() && layer.indexes.first().is_some_and(|&index| index > 0) {
            long_lists.extend(layer.block.map(stem));
        }
    }
    for (list, norms) in by_list {
        if let [norm] = norms[..]
            && layers[norm].indexes == [0]
            && long_lists.contains(list)
        {
            layers[norm].role = Some(Role::EmbeddingNorm);
        }
    }
}

fn head_norm(own: Concepts) -> Option<Role> {
    let own = own.without(&[Concept::Norm, Concept::Attention, Concept::Text]);
    let kinds = [(Concept::Query, Projection::Query), (Concept::Key, Projection::Key)];
    kinds.into_iter().find(|&(concept, _)| own == Concepts::of(&[concept])).map(|(_, of)| Role::HeadNorm(of))
}

/// The sublayer that a layer is a projection of.
fn sublayer_of(layer: &Layer<'_>) -> Option<Sublayer> {
    match layer.role.as_ref().map(Role::sublayer) {
        Some(Some(Sublayer::Attention)) if is_cross(layer) => Some(Sublayer::CrossAttention),
        Some(sublayer) => sublayer,
        None if layer.shape().len() < 2 => None,
        None if is_in_feed_forward(layer) => Some(Sublayer::FeedForward),
        None if !layer.concepts.iter().rev().take(2).any(|concepts| concepts.has(Concept::Attention)) => None,
        None => Some(if is_cross(layer) { Sublayer::CrossAttention } else { Sublayer::Attention }),
    }
}

fn contents<'a>(layers: &[Layer<'a>]) -> Contents<'a> {
    let mut contents = Contents::new();
    for layer in layers {
        let Some(sublayer) = sublayer_of(layer) else { continue };
        for module in ancestors(layer.path) {
            let within = contents.entry(module).or_default();
            if within.contains(&sublayer) {
                break;
            }
            within.push(sublayer);
            within.sort_by_key(|&sublayer| sublayer as u8);
        }
    }
    contents
}

/// The modules that are, for some attention and for some feed-forward network, the nearest to hold both.
fn blocks<'a>(layers: &[Layer<'a>], contents: &Contents<'a>) -> HashSet<&'a str> {
    let holds_both = |module: &&str| contents[*module].len() > 1 && contents[*module].contains(&Sublayer::FeedForward);
    let mut around_attention = HashSet::new();
    let mut around_feed_forward = HashSet::new();
    for layer in layers {
        let around = match sublayer_of(layer) {
            Some(Sublayer::FeedForward) => &mut around_feed_forward,
            Some(_) => &mut around_attention,
            None => continue,
        };
        around.extend(ancestors(layer.path).find(holds_both));
    }
    around_attention.intersection(&around_feed_forward).copied().collect()
}

fn claim(norm: &Layer<'_>, block: &str, contents: &Contents<'_>) -> Claim {
    if let Some(&(_, sublayer, timing)) = NORMS.iter().find(|(name, ..)| *name == norm.name()) {
        return Claim::At(sublayer, Some(timing));
    }
    let own = norm.own().without(&[Concept::Norm]);
    if own.has(Concept::Unknown) {
        return Claim::Foreign;
    }
    let modules: Vec<&str> = ancestors(norm.path).take_while(|&module| module != block).collect();
    let within_block = &norm.concepts[norm.concepts.len() - modules.len() - 1..];

    // A module that holds one sublayer holds that sublayer's norm.
    let enclosing = modules.iter().find_map(|&module| contents.get(module)).filter(|within| within.len() == 1);
    let enclosing = enclosing.map(|within| within[0]);
    let is_plain_index = is_index(norm.name()) && enclosing.is_some();
    if let Some(number) = norm.own_number.filter(|_| own.is_empty() && !is_plain_index) {
        return Claim::Numbered(number);
    }

    let timing = if own.has_any(&[Concept::Before, Concept::In]) {
        Some(Timing::Before)
    } else if own.has(Concept::After) || Concepts::union(within_block).has(Concept::Out) {
        Some(Timing::After)
    } else {
        None
    };
    match named_sublayer(own).or(enclosing) {
        Some(Sublayer::Attention) if own.has(Concept::After) => Claim::AfterAttention,
        Some(sublayer) => Claim::At(sublayer, timing),
        None if own.has(Concept::In) => Claim::At(Sublayer::Attention, timing),
        None if own.has_any(&[Concept::Out, Concept::Final]) => Claim::At(Sublayer::FeedForward, timing),
        None if own.is_empty() && modules.is_empty() => Claim::Plain,
        None => Claim::Foreign,
    }
}

fn named_sublayer(name: Concepts) -> Option<Sublayer> {
    let attention = if name.has(Concept::Cross) { Sublayer::CrossAttention } else { Sublayer::Attention };
    match (name.has_any(&[Concept::Attention, Concept::Cross]), name.has(Concept::FeedForward)) {
        (true, false) => Some(attention),
        (false, true) => Some(Sublayer::FeedForward),
        _ => None,
    }
}

/// Of two norms after the attention, the one that says `self` was added to norm its output.
fn prefer_specific_names<'a>(claims: &mut [Claim], names: impl Iterator<Item = &'a str>) {
    if claims.iter().filter(|&&claim| claim == Claim::AfterAttention).count() != 2 {
        return;
    }
    for (claim, name) in claims.iter_mut().zip(names) {
        if *claim == Claim::AfterAttention && name.contains("self") {
            *claim = Claim::At(Sublayer::Attention, Some(Timing::After));
        }
    }
}

/// Turns every claim but the foreign ones into a place. Returns whether the places make a sound block.
fn settle(claims: &mut [Claim], sublayers: &[Sublayer]) -> bool {
    settle_after_attention(claims, sublayers);
    settle_numbers(claims, sublayers);
    // `layer_norm` beside `final_layer_norm`.
    if let [plain @ Claim::Plain, Claim::At(Sublayer::FeedForward, _)]
    | [Claim::At(Sublayer::FeedForward, _), plain @ Claim::Plain] = claims
    {
        *plain = Claim::At(Sublayer::Attention, None);
    }
    // `LayerNorm` beside `attention.LayerNorm`.
    if let [plain @ Claim::Plain, Claim::At(Sublayer::Attention, None)]
    | [Claim::At(Sublayer::Attention, None), plain @ Claim::Plain] = claims
        && sublayers.len() == 2
    {
        *plain = Claim::At(Sublayer::FeedForward, None);
    }
    claims.iter().all(|claim| matches!(claim, Claim::At(..) | Claim::Foreign)) && settle_timings(claims, sublayers)
}

/// Whether the sublayer has a norm that isn't known to come after it.
fn has_leading_norm(claims: &[Claim], sublayer: Sublayer) -> bool {
    claims.contains(&Claim::At(sublayer, None)) || claims.contains(&Claim::At(sublayer, Some(Timing::Before)))
}

fn settle_after_attention(claims: &mut [Claim], sublayers: &[Sublayer]) {
    let Some(&next) = sublayers.get(1) else { return };
    let has_numbers = claims.iter().any(|claim| matches!(claim, Claim::Numbered(_)));
    let attention_is_led = has_leading_norm(claims, Sublayer::Attention);
    let attention_is_followed = claims.contains(&Claim::At(Sublayer::Attention, Some(Timing::After)));
    let next_is_followed = claims.contains(&Claim::At(next, Some(Timing::After)));

    let place = if has_numbers || has_leading_norm(claims, next) || (next_is_followed && !attention_is_led) {
        Claim::At(Sublayer::Attention, Some(Timing::After))
    } else if attention_is_led && attention_is_followed == next_is_followed {
        Claim::At(next, Some(Timing::Before))
    } else {
        return;
    };
    for claim in claims.iter_mut().filter(|claim| **claim == Claim::AfterAttention) {
        *claim = place;
    }
}

/// Numbered norms go in order to the sublayers that have no norm yet, if there are as many of each.
fn settle_numbers(claims: &mut [Claim], sublayers: &[Sublayer]) {
    let number_of = |claim: &Claim| if let Claim::Numbered(number) = *claim { Some(number) } else { None };
    let mut numbers: Vec<u64> = claims.iter().filter_map(number_of).collect();
    numbers.sort_unstable();
    let open: Vec<Sublayer> =
        sublayers.iter().copied().filter(|&sublayer| !has_leading_norm(claims, sublayer)).collect();
    if numbers.len() != open.len() {
        return;
    }
    for (number, sublayer) in numbers.into_iter().zip(open) {
        for claim in claims.iter_mut().filter(|claim| **claim == Claim::Numbered(number)) {
            *claim = Claim::At(sublayer, None);
        }
    }
}

/// A sublayer has one norm, or one before it and one after. Two for one sublayer and none for another is a misreading.
fn settle_timings(claims: &mut [Claim], sublayers: &[Sublayer]) -> bool {
    let count = |claims: &[Claim], sublayer| {
        claims.iter().filter(|claim| matches!(claim, Claim::At(own, _) if *own == sublayer)).count()
    };
    let one_has_none = sublayers.iter().any(|&sublayer| count(claims, sublayer) == 0);
    for sublayer in SUBLAYERS {
        let norms = count(claims, sublayer);
        if norms < 2 {
            continue;
        }
        let is_followed = claims.contains(&Claim::At(sublayer, Some(Timing::After)));
        if norms > 2 || one_has_none || !is_followed || !has_leading_norm(claims, sublayer) {
            return false;
        }
        for claim in claims.iter_mut().filter(|claim| **claim == Claim::At(sublayer, None)) {
            *claim = Claim::At(sublayer, Some(Timing::Before));
        }
    }
    true
}
