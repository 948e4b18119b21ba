//! A training folder: one subfolder a step, which counts once its manifest is there. See docs/training.md.

use serde::{Deserialize, Serialize};
use tensorkeep_core::{
    base::{Error, ErrorKind, IndexMap, Result, decode_text, malformed, unsupported},
    io::{Folder, stays_inside},
};

#[cfg(feature = "pytorch")]
use super::ranks::step::join;
use super::search::{Candidate, Listing};
use crate::{Contents, Format, Opening, ReadAny, Value, common::json_value};

pub const MANIFEST: &str = "tensorkeep-step.json";
/// The manifest of a step that is being written or removed. It says which files are ours to clear.
pub const PENDING: &str = "tensorkeep-pending.json";
/// The newest that can be read. It is written only for the steps of several ranks.
const VERSION: u32 = 2;

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub version: u32,
    pub step: u64,
    /// Counts the folder's saves, so that the latest is known even after a run went back to an earlier step.
    pub serial: u64,
    pub metric: Option<f64>,
    pub parts: Vec<PartFile>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PartFile {
    pub name: String,
    pub file: String,
    /// The rank that wrote it, if there were several. A part is then all the files that have its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<usize>,
    /// The length and CRC of the start of the file, up to where its tensors' own checksums take over.
    pub index_bytes: u64,
    pub index_crc32: u32,
}

/// One part of a step, opened.
pub enum Part {
    Tensors(Box<Contents>),
    State(Value),
}

impl Manifest {
    pub fn new(step: u64, serial: u64, metric: Option<f64>, parts: Vec<PartFile>) -> Self {
        let has_ranks = parts.iter().any(|part| part.rank.is_some());
        Self { version: if has_ranks { VERSION } else { 1 }, step, serial, metric, parts }
    }

    /// `None` if the folder has no file of that name.
    pub fn read(folder: &dyn Folder, name: &str, opening: &Opening) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Some(file) = folder.open(name)? else { return Ok(None) };
        let bytes = opening.read_json(&file)?;
        let json = decode_text(&bytes);
        let damaged = |error| malformed!("the manifest can't be read: {error}").in_file(file.name());
        if serde_json::from_str::<Versioned>(&json).map_err(damaged)?.version > VERSION {
            return Err(unsupported!("this step was saved by a newer tensorkeep").in_file(file.name()));
        }
        let manifest: Self = serde_json::from_str(&json).map_err(damaged)?;
        match manifest.parts.iter().all(|part| stays_inside(&part.file)) {
            true => Ok(Some(manifest)),
            false => Err(malformed!("the manifest points outside its folder").in_file(file.name())),
        }
    }

    pub fn open_parts(
        &self,
        folder: &dyn Folder,
        opening: &Opening,
        read_any: ReadAny<'_>,
    ) -> Result<Vec<(String, Part)>> {
        let open = |part: &PartFile| {
            let file = folder.require(&part.file)?;
            let index = file.slice(0, part.index_bytes).and_then(|index| opening.read_index(&index))?;
            let (expected, actual) = (part.index_crc32, crc32fast::hash(&index));
            if opening.checksums && actual != expected {
                return Err(Error::from(ErrorKind::Checksum { expected, actual }).in_file(file.name()));
            }
            if !part.file.ends_with(".json") {
                return Ok(Part::Tensors(read_any(&file)?.into()));
            }
            let state = json_value::parse(&index, &opening.index, |error| malformed!("{error}"));
            state.map(Part::State).map_err(|error| error.in_file(file.name()))
        };
        let mut parts = Vec::new();
        let mut of_ranks: IndexMap<&str, Vec<Contents>> = IndexMap::default();
        for file in &self.parts {
            match open(file)? {
                Part::Tensors(share) if file.rank.is_some() => of_ranks.entry(&file.name).or_default().push(*share),
                part => parts.push((file.name.clone(), part)),
            }
        }
        for (name, shares) in of_ranks {
            parts.push((name.into(), Part::Tensors(join(shares, opening)?.into())));
        }
        Ok(parts)
    }

    /// The step as one checkpoint, with each part under its name.
    pub fn merged(&self, folder: &dyn Folder, opening: &Opening, read_any: ReadAny<'_>) -> Result<Contents> {
        let mut checkpoint = Contents::new();
        checkpoint.values.push_entry("step", Value::Int(self.step.into()));
        self.metric.into_iter().for_each(|metric| checkpoint.values.push_entry("metric", Value::Float(metric)));
        for (name, part) in self.open_parts(folder, opening, read_any)? {
            let value = match part {
                Part::State(value) => value,
                Part::Tensors(part) => {
                    checkpoint.convention = checkpoint.convention.or(part.convention);
                    opening.absorb(&mut checkpoint, &name, *part)?
                }
            };
            if !value.is_empty() {
                checkpoint.values.push_entry(&name, value);
            }
        }
        checkpoint.set_format(Format::Training);
        Ok(checkpoint)
    }
}

#[cfg(not(feature = "pytorch"))]
fn join(_: Vec<Contents>, _: &Opening) -> Result<Contents> {
    Err(unsupported!("a step that several ranks saved needs the feature `pytorch`"))
}

/// A subfolder that has a manifest, which may be damaged.
pub struct Listed {
    pub name: String,
    pub manifest: Result<Manifest>,
}

impl Listed {
    pub fn has_number(&self, number: u64) -> bool {
        self.manifest.as_ref().is_ok_and(|manifest| manifest.step == number)
    }
}

pub fn step_folders(folder: &dyn Folder) -> Result<Vec<String>> {
    let is_step = |name: &String| {
        name.strip_prefix("step-").is_some_and(|rest| rest.bytes().all(|c| c.is_ascii_digit() || c == b'.'))
    };
    Ok(folder.subfolders()?.into_iter().filter(is_step).collect())
}

/// The folder's steps, the latest first. Those whose manifests can't be read come before them all.
pub fn list(folder: &dyn Folder, opening: &Opening) -> Result<Vec<Listed>> {
    let mut steps = Vec::new();
    for name in step_folders(folder)? {
        match Manifest::read(&*folder.child(&name)?, MANIFEST, opening).transpose() {
            Some(Err(error)) if !error.is_damage() => return Err(error),
            manifest => steps.extend(manifest.map(|manifest| Listed { name, manifest })),
        }
    }
    steps.sort_by_key(|step| (step.manifest.as_ref().map_or(u64::MAX, |manifest| manifest.serial), step.name.clone()));
    steps.reverse();
    Ok(steps)
}

/// The step that the folder itself is.
pub(crate) fn find_step<'a>(listing: &'a Listing<'a>) -> Result<Vec<Candidate<'a>>> {
    if !listing.has(MANIFEST) {
        return Ok(Vec::new());
    }
    let Some(manifest) = Manifest::read(listing.folder, MANIFEST, listing.opening)? else { return Ok(Vec::new()) };
    Ok(vec![Candidate::new(MANIFEST, move || manifest.merged(listing.folder, listing.opening, listing.read_any))])
}

/// The latest of the steps in the folder.
pub(crate) fn find_latest<'a>(listing: &'a Listing<'a>) -> Result<Vec<Candidate<'a>>> {
    let Some(latest) = list(listing.folder, listing.opening)?.into_iter().next() else { return Ok(Vec::new()) };
    let (manifest, step) = (latest.manifest?, listing.folder.child(&latest.name)?);
    Ok(vec![Candidate::new(latest.name, move || manifest.merged(&*step, listing.opening, listing.read_any))])
}
