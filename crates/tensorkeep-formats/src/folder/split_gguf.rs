//! A GGUF model that is split over the files `NAME-00001-of-00003.gguf` and so on, with no index.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;
use tensorkeep_core::{
    base::{ErrorKind, Result, malformed},
    io::{Folder, Window},
};

use super::search::{Candidate, Listing};
use crate::{Contents, Opening, ReadAny, Value};

/// The metadata that every part has: its place counted from 0, the number of parts, and the tensors in them all.
const PLACE_KEY: &str = "split.no";
const PARTS_KEY: &str = "split.count";
const TENSORS_KEY: &str = "split.tensors.count";

static PART_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(.+)-[0-9]{5}-of-([0-9]{5})(\.(?i:gguf))$").expect("the pattern is valid"));

/// A split model ranks with other GGUFs, such as a vision encoder, so that the folder must be asked for one of them.
pub(crate) fn find_among_ggufs<'a>(listing: &'a Listing<'a>) -> Result<Vec<Candidate<'a>>> {
    let mut whole = listing.whole_weights().peekable();
    let are_ggufs = whole.peek().is_some() && whole.all(|name| name.to_ascii_lowercase().ends_with(".gguf"));
    if are_ggufs { find(listing) } else { Ok(Vec::new()) }
}

/// The split models that don't lie merged beside their parts.
pub(crate) fn find<'a>(listing: &'a Listing<'a>) -> Result<Vec<Candidate<'a>>> {
    let mut splits: BTreeSet<_> = listing.numbered_weights().filter_map(Split::of_part).collect();
    splits.retain(|split| !listing.has(&[split.stem, split.extension].concat()));
    let candidate = |split: Split<'a>| {
        Candidate::new(split.part_name(0), move || split.read(listing.folder, listing.opening, listing.read_any))
    };
    Ok(splits.into_iter().map(candidate).collect())
}

/// Opens a GGUF. The first part of a split one stands for the whole, as it does in llama.cpp, if the others are there.
pub(crate) fn read_from_part(file: &Window, folder: &dyn Folder, opening: &Opening) -> Result<Contents> {
    let read = |part: &Window| crate::read(part, opening);
    let first = read(file)?;
    let split = Split::of_part(file.file_name()).filter(|split| split.part_name(0) == file.file_name());
    let Some(split) = split.filter(|_| number(&first, PARTS_KEY).is_some()) else { return Ok(first) };
    match split.read(folder, opening, &read) {
        Err(error) if matches!(error.kind(), ErrorKind::MissingFile { .. }) => Ok(first),
        whole => whole,
    }
}

/// A split model, as the name of any one part shows it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Split<'a> {
    stem: &'a str,
    parts: u32,
    extension: &'a str,
}

impl<'a> Split<'a> {
    fn of_part(file_name: &'a str) -> Option<Self> {
        let (_, [stem, parts, extension]) = PART_NAME.captures(file_name)?.extract();
        let parts = parts.parse().ok().filter(|parts| *parts > 1)?;
        Some(Self { stem, parts, extension })
    }

    /// The file name of the part at `place`, counted from 0.
    fn part_name(&self, place: u32) -> String {
        format!("{}-{:05}-of-{:05}{}", self.stem, place + 1, self.parts, self.extension)
    }

    /// The tensors of all the parts, with the metadata of the first, which alone describes the model.
    fn read(&self, folder: &dyn Folder, opening: &Opening, read_any: ReadAny<'_>) -> Result<Contents> {
        let mut whole = self.read_part(0, folder, read_any)?;
        let expected = number(&whole, TENSORS_KEY);
        for place in 1..self.parts {
            let part = self.read_part(place, folder, read_any)?;
            if number(&part, TENSORS_KEY) != expected {
                let (name, first) = (self.part_name(place), self.part_name(0));
                return Err(malformed!("`{name}` and `{first}` are parts of different models"));
            }
            for tensor in part.tensors() {
                opening.add(&mut whole, tensor.clone()).map_err(|error| part.blame(error))?;
            }
        }

        whole.origin.own_files = (0..self.parts).map(|place| self.part_name(place)).collect();
        let found = whole.tensors().len();
        if let Some(expected) = expected.filter(|expected| *expected != found as i128) {
            return Err(malformed!("its parts hold {found} tensors, but say that the model has {expected}"));
        }
        if let Value::Map(entries) = &mut whole.values {
            entries.retain(|(key, _)| ![PLACE_KEY, PARTS_KEY, TENSORS_KEY].contains(&key.as_str()));
        }
        Ok(whole)
    }

    fn read_part(&self, place: u32, folder: &dyn Folder, read_any: ReadAny<'_>) -> Result<Contents> {
        let name = self.part_name(place);
        let part = read_any(&folder.require(&name)?)?;
        match (number(&part, PLACE_KEY), number(&part, PARTS_KEY)) {
            (Some(own_place), Some(parts)) if own_place == place.into() && parts == self.parts.into() => Ok(part),
            (Some(own_place), Some(parts)) => {
                Err(malformed!("`{name}` says that it is part {} of {parts}", own_place.saturating_add(1)))
            }
            _ => Err(malformed!("`{name}` is named as a part of a split model, but has no `{PLACE_KEY}` to say so")),
        }
    }
}

fn number(part: &Contents, key: &str) -> Option<i128> {
    match part.values.get(key)? {
        Value::Int(number) => Some(*number),
        _ => None,
    }
}
