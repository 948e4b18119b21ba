//! Reading a name as words, and words as concepts.

use alloc::{format, string::String, vec::Vec};
use core::ops::BitOr;

use hashbrown::HashMap;

use super::vocabulary::{Concept, FILLERS, HEAD_PARTS, SPELLINGS, SYNONYMS, lists};

const SHORTEST_ABBREVIATION: usize = 3;

/// A set of concepts.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Concepts(u64);

impl Concepts {
    pub fn of(concepts: &[Concept]) -> Self {
        Self(concepts.iter().fold(0, |bits, &concept| bits | (1 << concept as u32)))
    }

    /// Those that any of `sets` has.
    pub fn union(sets: &[Self]) -> Self {
        sets.iter().copied().fold(Self::default(), BitOr::bitor)
    }

    pub fn has(self, concept: Concept) -> bool {
        self.has_any(&[concept])
    }

    pub fn has_any(self, concepts: &[Concept]) -> bool {
        self.0 & Self::of(concepts).0 != 0
    }

    /// Whether it has none but these. An empty set does.
    pub fn is_within(self, concepts: &[Concept]) -> bool {
        self.without(concepts).is_empty()
    }

    pub fn without(self, concepts: &[Concept]) -> Self {
        Self(self.0 & !Self::of(concepts).0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl BitOr for Concepts {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The vocabulary, ready for looking words up.
pub struct Lexicon(HashMap<&'static str, Concepts>);

impl Default for Lexicon {
    fn default() -> Self {
        let mut meanings: HashMap<_, _> = FILLERS.split(' ').map(|word| (word, Concepts::default())).collect();
        for &(concept, spellings) in SPELLINGS {
            for word in spellings.split(' ') {
                let meaning = meanings.entry(word).or_default();
                *meaning = *meaning | Concepts::of(&[concept]);
            }
        }
        Self(meanings)
    }
}

impl Lexicon {
    /// All that a segment speaks of.
    pub fn concepts(&self, segment: &str) -> Concepts {
        self.read(segment).into_iter().fold(Concepts::default(), |all, (_, meaning)| all | meaning)
    }

    /// Each word of a segment in order, with its meaning. Initials such as `qkv` count as a word each.
    pub(super) fn read(&self, segment: &str) -> Vec<(String, Concepts)> {
        let mut read = Vec::new();
        let mut words = split_words(segment).into_iter().peekable();
        while let Some(word) = words.next() {
            let compound = words.peek().map(|next| format!("{word}_{next}"));
            if let Some(compound) = compound
                && let Some(&meaning) = self.0.get(compound.as_str())
            {
                words.next();
                read.push((compound, meaning));
            } else if let Some(&meaning) = self.0.get(word.as_str()) {
                read.push((word, meaning));
            } else if let Some(initials) = as_initials(&word) {
                read.extend(initials.split_inclusive(|_| true).map(|initial| (initial.into(), self.0[initial])));
            } else {
                let usual = SYNONYMS.iter().find(|row| lists(row, &word)).and_then(|row| row.split(' ').next());
                read.push((usual.map_or(word, String::from), Concepts::of(&[Concept::Unknown])));
            }
        }
        read
    }

    /// The words that say what a head is for, such as the `sop` of `sop_classifier.dense`.
    pub fn purpose(&self, path: &str) -> Words {
        let is_of_head = |segment: &&str| self.concepts(segment).has_any(&[Concept::Head, Concept::Task]);
        let segments: Vec<&str> = path.split('.').collect();
        let start = segments.iter().position(is_of_head).unwrap_or(segments.len() - 1);
        let words = segments[start..].iter().flat_map(|segment| self.read(segment));
        let telling = words.filter(|(_, meaning)| meaning.has_any(&[Concept::Unknown, Concept::Task]));
        Words {
            others: telling.map(|(word, _)| word).filter(|word| !lists(HEAD_PARTS, word)).collect(),
            ..Words::default()
        }
    }

    /// The words of a path that can tell one layer from another.
    pub fn words(&self, path: &str) -> Words {
        let mut words = Words::default();
        for segment in path.split('.') {
            let read = self.read(segment);
            let concepts = read.iter().fold(Concepts::default(), |all, &(_, meaning)| all | meaning);
            if read.iter().filter(|(_, meaning)| !meaning.is_empty()).count() > 1 && !concepts.has(Concept::Norm) {
                words.phrases.push(segment.into());
            }
            let concepts = concepts.without(&[Concept::Norm, Concept::Unknown]);
            let unknown = read.into_iter().filter(|(_, meaning)| meaning.has(Concept::Unknown)).map(|(word, _)| word);
            // What comes after the mixer is no part of the mixer, so such a segment counts only as a whole.
            if concepts.has_any(&[Concept::Before, Concept::After]) {
                words.others.push(format!("({} {})", concepts.0, unknown.collect::<String>()));
            } else {
                words.concepts = words.concepts | concepts;
                words.others.extend(unknown);
            }
        }
        words.others.sort_unstable();
        words.others.dedup();
        words.beginnings = words.others.iter().chain(&words.phrases).fold(0, |bits, text| bits | beginning(text));
        words
    }
}

/// The words of a segment in lower case, without its numbers: `LayerNorm_1` has `layer` and `norm`.
fn split_words(segment: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut previous = '_';
    for c in segment.chars() {
        if c.is_alphabetic() {
            let continues = previous.is_alphabetic() && !(previous.is_lowercase() && c.is_uppercase());
            match words.last_mut() {
                Some(word) if continues => word.extend(c.to_lowercase()),
                _ => words.push(c.to_lowercase().collect()),
            }
        }
        previous = c;
    }
    words
}

/// The first letter of each word, if a segment has several: `time_mix_r` and `time_mix_receptance` both give `tmr`.
pub fn initials(segment: &str) -> Option<String> {
    let words = split_words(segment);
    (words.len() > 1).then(|| words.iter().filter_map(|word| word.chars().next()).collect())
}

/// Whether two segments have the same words, but that one of them cuts its last word short.
pub fn is_abbreviation(a: &str, b: &str) -> bool {
    let (short, long) = if a.len() <= b.len() { (a, b) } else { (b, a) };
    long.strip_prefix(short).is_some_and(|rest| rest.bytes().all(|byte| byte.is_ascii_lowercase()))
}

/// The `qkv` of `qkv` or `wqkv`, and likewise for other orders and for two of the three.
fn as_initials(word: &str) -> Option<&str> {
    let initials = word.strip_prefix('w').unwrap_or(word);
    let distinct = ['q', 'k', 'v'].into_iter().filter(|&initial| initials.contains(initial)).count();
    (distinct >= 2 && distinct == initials.len()).then_some(initials)
}

/// What a path says about its layer.
#[derive(Default)]
pub struct Words {
    concepts: Concepts,
    /// Those that the vocabulary doesn't have.
    others: Vec<String>,
    /// The segments that have several words, whose order may matter, as in `image_to_token`.
    phrases: Vec<String>,
    /// A bit for how each of those texts begins. Most rivals share none, which spares comparing them.
    beginnings: u128,
}

impl Words {
    /// Whether each word that the vocabulary lacks has its like on the other side.
    pub fn agree_with(&self, other: &Self) -> bool {
        let covers = |a: &Self, b: &Self| a.others.iter().all(|a| b.others.iter().any(|b| are_alike(a, b)));
        covers(self, other) && covers(other, self)
    }

    pub fn phrases_shared_with(&self, other: &Self) -> usize {
        if self.beginnings & other.beginnings == 0 {
            return 0;
        }
        self.phrases.iter().filter(|phrase| other.phrases.contains(phrase)).count()
    }

    /// How many words the two share. A longer name is no worse for its other words.
    pub fn shared_with(&self, other: &Self) -> usize {
        let concepts = (self.concepts.0 & other.concepts.0).count_ones() as usize;
        if self.beginnings & other.beginnings == 0 {
            return concepts;
        }
        concepts + self.others.iter().filter(|a| other.others.iter().any(|b| are_alike(a, b))).count()
    }
}

/// One bit, which is the same for words that are alike.
fn beginning(text: &str) -> u128 {
    let hash = text.bytes().take(SHORTEST_ABBREVIATION).fold(0, |hash, byte| hash * 31 + u32::from(byte));
    1 << (hash % u128::BITS)
}

/// Whether two words are equal, or one is short for the other.
fn are_alike(a: &str, b: &str) -> bool {
    let (short, long) = if a.len() <= b.len() { (a, b) } else { (b, a) };
    let may_be_alike = short.len() == long.len() || short.len() >= SHORTEST_ABBREVIATION;
    may_be_alike && long.starts_with(short)
}
