//! The pairs found so far.

use alloc::{vec, vec::Vec};

use hashbrown::HashSet;

use super::{
    alignment::{Alignment, Pair},
    chains, companions, contest, guesses, namesakes,
    order::{self, Dispute},
    sequences,
};
use crate::meaning::{Layer, Lexicon};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum State {
    Free,
    /// Its name is on both sides with different meanings, so only the user may pair it.
    Held,
    Paired,
}

/// One side's layers, and what has become of each.
pub struct Side<'a> {
    pub layers: &'a [Layer<'a>],
    states: Vec<State>,
}

impl<'a> Side<'a> {
    fn new(layers: &'a [Layer<'a>]) -> Self {
        Self { layers, states: vec![State::Free; layers.len()] }
    }

    /// A fusion is free only while all its parts are.
    pub fn state(&self, layer: usize) -> State {
        let mut of_parts = self.layers[layer].parts.iter().map(|&part| self.states[part]);
        of_parts.find(|&state| state != State::Free).unwrap_or(self.states[layer])
    }

    pub(super) fn set(&mut self, layer: usize, state: State) {
        self.states[layer] = state;
        for &part in &self.layers[layer].parts {
            self.states[part] = state;
        }
    }
}

pub struct Pairing<'a> {
    pub source: Side<'a>,
    pub target: Side<'a>,
    /// One for each pair of families.
    pub alignments: Vec<Alignment>,
    /// The lists whose families are paired, but not their members.
    pub disputes: Vec<Dispute>,
    stated: HashSet<usize>,
}

/// What the rules that were applied to the checkpoint add to its names.
#[derive(Default)]
pub struct Earlier {
    /// The layers that a rule has named, and that are taken at their word.
    pub stated: HashSet<usize>,
    /// The pairs that the other layers had before those left their blocks.
    pub alignments: Vec<Alignment>,
}

/// Pairs all that the evidence allows.
pub fn pair<'a>(
    sources: &'a [Layer<'a>],
    targets: &'a [Layer<'a>],
    earlier: Earlier,
    lexicon: &Lexicon,
) -> Pairing<'a> {
    let mut pairing = Pairing {
        source: Side::new(sources),
        target: Side::new(targets),
        alignments: Vec::new(),
        disputes: Vec::new(),
        stated: earlier.stated,
    };
    chains::pair(&mut pairing);
    namesakes::pair(&mut pairing);
    for mut alignment in earlier.alignments {
        alignment.pairs.retain(|&pair| pairing.is_free(pair));
        if !alignment.pairs.is_empty() {
            pairing.accept(alignment);
        }
    }
    contest::pair(&mut pairing, lexicon);
    sequences::pair(&mut pairing);
    order::check(&mut pairing);
    companions::pair(&mut pairing);
    guesses::withdraw(&mut pairing, lexicon);
    pairing
}

impl<'a> Pairing<'a> {
    pub fn pairs(&self) -> impl Iterator<Item = Pair> {
        self.alignments.iter().flat_map(|alignment| alignment.pairs.iter().copied())
    }

    /// The checkpoint's layer and the model's.
    pub fn layers(&self, pair: Pair) -> (&'a Layer<'a>, &'a Layer<'a>) {
        (&self.source.layers[pair.source], &self.target.layers[pair.target])
    }

    pub(super) fn is_free(&self, pair: Pair) -> bool {
        self.source.state(pair.source) == State::Free && self.target.state(pair.target) == State::Free
    }

    /// Whether a rule gave a layer of the checkpoint its name.
    pub fn is_stated(&self, source: usize) -> bool {
        self.stated.contains(&source)
    }

    pub(super) fn withdraw(&mut self, pairs: &[Pair]) {
        for pair in pairs {
            self.source.set(pair.source, State::Free);
            self.target.set(pair.target, State::Free);
        }
        let pairs: HashSet<&Pair> = pairs.iter().collect();
        self.alignments.retain_mut(|alignment| {
            alignment.pairs.retain(|pair| !pairs.contains(pair));
            !alignment.pairs.is_empty()
        });
    }

    pub(super) fn accept(&mut self, alignment: Alignment) {
        for pair in &alignment.pairs {
            self.source.set(pair.source, State::Paired);
            self.target.set(pair.target, State::Paired);
        }
        self.alignments.push(alignment);
    }
}
