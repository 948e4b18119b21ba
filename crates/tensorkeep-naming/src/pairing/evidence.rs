//! What speaks for two families being the same part of a network.

use alloc::{format, string::String, vec::Vec};

use hashbrown::{HashMap, HashSet};

use super::state::Pairing;
use crate::{
    meaning::{Caveat, Layer, Lexicon, Role, Timing, Words, initials, is_abbreviation, vocabulary::Concept},
    names::{last_two, stem, template},
};

/// The kinds of evidence are never added up, so that much of one can't outvote another.
#[derive(Clone, Copy)]
pub(super) struct Evidence {
    pub(super) same_role: bool,
    /// Their own names are equal, but for a number or a last word that is cut short.
    pub(super) same_name: bool,
    /// How many regions both lie in, such as the decoder.
    regions: usize,
    /// How many words their paths share.
    words: usize,
    /// How many of those are in their own names and their modules'.
    near_words: usize,
    /// How many segments of several words their paths share, letter for letter.
    phrases: usize,
    /// Other layers of their two modules are paired.
    pub(super) same_module: bool,
    /// Other layers of their two lists are paired.
    same_list: bool,
    /// Both have a bias or neither has, and so on.
    same_leaves: bool,
    /// They have equally many layers.
    pub(super) same_length: bool,
}

/// A text as a number, so that the millions of comparisons between rivals read no text.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Symbol(u32);

#[derive(Default)]
pub(super) struct Symbols(HashMap<String, Symbol>);

impl Symbols {
    fn of(&mut self, text: &str) -> Symbol {
        let next = Symbol(self.0.len() as u32);
        *self.0.entry_ref(text).or_insert(next)
    }

    fn of_module(&mut self, layer: &Layer<'_>) -> Symbol {
        self.of(&template(layer.parent()))
    }

    fn of_list(&mut self, layer: &Layer<'_>) -> Option<Symbol> {
        layer.block.map(|block| self.of(&template(block)))
    }
}

/// What is compared of a family, worked out once.
pub(super) struct Profile<'a> {
    layer: &'a Layer<'a>,
    length: usize,
    words: Words,
    near_words: Words,
    initials: Option<Symbol>,
    /// Its own name without a number, unless that is all of it.
    stem: Option<Symbol>,
    owner: Option<Symbol>,
    leaves: Symbol,
    module: Symbol,
    list: Option<Symbol>,
}

impl<'a> Profile<'a> {
    pub(super) fn new(layer: &'a Layer<'a>, length: usize, lexicon: &Lexicon, symbols: &mut Symbols) -> Self {
        // The words of a block's norm are relative. Where they gave it no place, they are no evidence either.
        let path = if layer.role == Some(Role::UnplacedNorm) { layer.block.unwrap_or_default() } else { layer.path };
        let leaves: Vec<_> = layer.members.iter().map(|member| member.leaf).collect();
        Self {
            layer,
            length,
            words: lexicon.words(path),
            near_words: lexicon.words(if layer.role.is_none() { last_two(path) } else { "" }),
            initials: initials(layer.name()).map(|initials| symbols.of(&initials)),
            stem: Some(stem(layer.name())).filter(|stem| !stem.is_empty()).map(|stem| symbols.of(stem)),
            owner: owner(layer).map(|owner| symbols.of(&owner)),
            leaves: symbols.of(&leaves.join(" ")),
            module: symbols.of_module(layer),
            list: symbols.of_list(layer),
        }
    }
}

/// What a norm without a place belongs to, if its name says so outright: `ffn2_layer_norm` and `norm_feed_forward2` agree.
fn owner(layer: &Layer<'_>) -> Option<String> {
    let own = layer.own().without(&[Concept::Norm]);
    if layer.role != Some(Role::UnplacedNorm) || own.is_empty() {
        return None;
    }
    let owners: [&[Concept]; 3] = [&[Concept::Attention], &[Concept::FeedForward], &[Concept::Out, Concept::Final]];
    let owner = owners.iter().position(|concepts| own.is_within(concepts))?;
    let number: String = layer.name().chars().filter(char::is_ascii_digit).collect();
    Some(format!("{owner} {number}"))
}

/// The modules and the lists that have a pair between them, as the checkpoint's and the model's.
#[derive(Default)]
pub(super) struct Neighbours {
    modules: HashSet<(Symbol, Symbol)>,
    lists: HashSet<(Symbol, Symbol)>,
}

impl Neighbours {
    pub(super) fn new(pairing: &Pairing<'_>, symbols: &mut Symbols) -> Self {
        let mut neighbours = Self::default();
        for alignment in &pairing.alignments {
            let (source, target) = pairing.layers(alignment.pairs[0]);
            neighbours.modules.insert((symbols.of_module(source), symbols.of_module(target)));
            neighbours.lists.extend(symbols.of_list(source).zip(symbols.of_list(target)));
        }
        neighbours
    }
}

impl Evidence {
    /// `None` if the names say that the two are different things.
    pub(super) fn weigh(source: &Profile<'_>, target: &Profile<'_>, neighbours: &Neighbours) -> Option<Self> {
        let (a, b) = (source.layer, target.layer);
        let roles = a.role.as_ref().zip(b.role.as_ref());
        let same_role = roles.is_some_and(|(a, b)| a.confirms(b));
        // The order of a fusion's parts is known only from a role.
        let is_blind_fusion = (a.is_fusion() || b.is_fusion()) && !same_role;
        if is_blind_fusion || !are_compatible(a, b) {
            return None;
        }
        let is_cut_short =
            source.initials.is_some() && source.initials == target.initials && is_abbreviation(a.name(), b.name());
        let have_one_owner = source.owner.is_some() && source.owner == target.owner;
        Some(Self {
            same_role,
            same_name: have_one_owner || is_cut_short || (source.stem.is_some() && source.stem == target.stem),
            near_words: source.near_words.shared_with(&target.near_words),
            regions: a.tags.shared_with(b.tags)?,
            words: source.words.shared_with(&target.words) + usize::from(have_one_owner),
            phrases: source.words.phrases_shared_with(&target.words),
            same_module: neighbours.modules.contains(&(source.module, target.module)),
            same_list: source.list.zip(target.list).is_some_and(|lists| neighbours.lists.contains(&lists)),
            same_leaves: source.leaves == target.leaves,
            same_length: source.length == target.length,
        })
    }

    /// Whether the names or the place speak for the pair at all.
    pub(super) fn is_positive(&self) -> bool {
        self.same_role || self.same_name || self.words > 0 || self.same_module
    }

    /// Whether it beats `other` without the help of the families' lengths.
    pub(super) fn beats_by_names(&self, other: &Self) -> bool {
        self.beats(&Self { same_length: self.same_length, ..*other })
    }

    /// Whether it is as good as `other` in every way, and better in one. Where the kinds disagree, neither wins.
    pub(super) fn beats(&self, other: &Self) -> bool {
        // A role says more than the habits of a code base, such as calling a layer `proj` or leaving its bias out.
        let with_habits = !self.same_role || other.same_role;
        let (ours, theirs) = (self.scores(with_habits), other.scores(with_habits));
        if ours == theirs {
            return self.near_words > other.near_words;
        }
        ours.iter().zip(theirs).all(|(&ours, theirs)| ours >= theirs)
    }

    fn scores(&self, with_habits: bool) -> [usize; 9] {
        [
            self.same_role.into(),
            self.regions,
            self.words,
            self.same_module.into(),
            self.same_list.into(),
            self.same_length.into(),
            if with_habits { self.phrases } else { 0 },
            (with_habits && self.same_name).into(),
            (with_habits && self.same_leaves).into(),
        ]
    }
}

/// Whether nothing in the names says that two layers are different things.
pub(super) fn are_compatible(a: &Layer<'_>, b: &Layer<'_>) -> bool {
    let roles = a.role.as_ref().zip(b.role.as_ref());
    !roles.is_some_and(|(a, b)| a.contradicts(b)) && caveats_allow(a, b) && a.tags.shared_with(b.tags).is_some()
}

/// Whether what either name leaves open is the same on both sides, or is settled by the other.
fn caveats_allow(a: &Layer<'_>, b: &Layer<'_>) -> bool {
    let is_post_norm = |layer: &Layer<'_>| matches!(layer.role, Some(Role::BlockNorm(_, Some(Timing::After))));
    match (a.caveat, b.caveat) {
        (None, None) => true,
        // A modulation's own name is mostly a number or `linear`.
        (Some(Caveat::Halves), Some(_)) if !matches!(a.role, Some(Role::Projection(_))) => {
            last_two(a.path) == last_two(b.path)
        }
        (Some(_), Some(_)) => a.name() == b.name(),
        // Burn numbers its norms in order where they follow their sublayers.
        (Some(Caveat::BurnNorm), None) => is_post_norm(b),
        (None, Some(Caveat::BurnNorm)) => is_post_norm(a),
        (Some(_), None) | (None, Some(_)) => false,
    }
}
