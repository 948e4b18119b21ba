//! Files whose names differ only in the number of a rank.

use std::collections::BTreeMap;

use regex::Regex;
use tensorkeep_core::base::{Error, ErrorKind, Result};

pub(crate) struct RankFiles<'a> {
    /// The names' common start, before the number.
    pub(crate) start: &'a str,
    pub(crate) end: &'a str,
    /// The length that numbers are padded to.
    digits: usize,
    names: BTreeMap<usize, &'a str>,
}

impl<'a> RankFiles<'a> {
    /// The sets among `names`. The pattern's three groups are a name's start, its number and its end.
    pub(crate) fn sets(names: impl IntoIterator<Item = &'a str>, pattern: &Regex) -> Vec<Self> {
        let mut sets = BTreeMap::new();
        for name in names {
            let Some((_, [start, number, end])) = pattern.captures(name).map(|found| found.extract()) else { continue };
            let Ok(rank) = number.parse::<u32>() else { continue };
            let new = || Self { start, end, digits: number.len(), names: BTreeMap::new() };
            let set = sets.entry((start, end)).or_insert_with(new);
            set.digits = set.digits.min(number.len());
            set.names.insert(rank as usize, name);
        }
        sets.into_values().collect()
    }

    /// In the order of their ranks.
    pub(crate) fn names(&self) -> impl Iterator<Item = &'a str> {
        self.names.values().copied()
    }

    pub(crate) fn numbers(&self) -> impl Iterator<Item = usize> {
        self.names.keys().copied()
    }

    /// The name that a rank's file has, or would have.
    pub(crate) fn name(&self, rank: usize) -> String {
        format!("{}{rank:0digits$}{}", self.start, self.end, digits = self.digits)
    }

    /// How many ranks the highest number stands for.
    pub(crate) fn count(&self) -> usize {
        self.names.last_key_value().map_or(0, |(rank, _)| rank + 1)
    }

    /// Checks that the ranks go from 0 without a gap, and are `least` at least.
    pub(crate) fn require(&self, least: usize) -> Result<()> {
        match (0..self.count().max(least)).find(|rank| !self.names.contains_key(rank)) {
            Some(rank) => Err(self.missing(rank)),
            None => Ok(()),
        }
    }

    pub(crate) fn missing(&self, rank: usize) -> Error {
        ErrorKind::MissingRank { rank, name: self.name(rank) }.into()
    }
}
