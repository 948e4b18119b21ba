//! The weights that are to go in a folder.

use std::{borrow::Cow, path::Path};

use crate::{
    base::{Result, invalid},
    checkpoint::Checkpoint,
    files::{
        SaveOptions,
        save::{model, options::Role},
    },
    formats::{
        Format, Omission, Saved,
        folder::{
            Family, UsualName,
            sharded::{Seal, SealedShard, Shards},
        },
    },
    io::location,
};

/// For parts, and `Format::Sharded`, when no size is given.
const DEFAULT_SHARD_SIZE: u64 = 5_000_000_000;

pub(super) struct Weights {
    /// Weights that are one file are one shard, which needs no index.
    pub(super) shards: Shards,
    pub(super) has_index: bool,
    /// Of each file.
    pub(super) format: Format,
    pub(super) family: Family,
    /// Whether the folder is saved as a whole model, and not only given shards.
    pub(super) is_model: bool,
    /// If they replace the very folder that they were opened from, the files that they were read from.
    pub(super) read_from: Vec<String>,
}

impl Weights {
    /// For the folder at `path`. They are one file unless `format` is `Sharded`.
    pub(super) fn new(
        options: &SaveOptions,
        checkpoint: &Checkpoint,
        format: Format,
        path: &Path,
        omitted: &mut Vec<Omission>,
    ) -> Result<Self> {
        let stored = options.stored(checkpoint, format)?;
        let is_model = options.role != Role::Weights || format != Format::Sharded || options.keep_structure;
        let family = if is_model { model::family(checkpoint) } else { Family::Transformers };
        let read_from = if options.overwrite { read_from(checkpoint, family, path) } else { Vec::new() };
        if format != Format::Sharded {
            if options.keep_structure && !checkpoint.origin.own_files.contains(&family.single_file(format)) {
                return Err(invalid!("in a model's folder its file would get another name; give the path of a file"));
            }
            let shards = Shards::whole(with_ties_once(options, stored, format)?);
            return Ok(Self { shards, has_index: false, format, family, is_model, read_from });
        }

        let shards = Shards::divide(&stored, options.max_shard_size.unwrap_or(DEFAULT_SHARD_SIZE), omitted)?;
        // PEFT reads no index, so an adapter does without one if it can.
        let may_be_one_file = options.role != Role::Weights && options.part.is_none();
        if may_be_one_file && family == Family::Peft && shards.files.len() == 1 {
            omitted.clear();
            return Self::new(options, checkpoint, Format::Safetensors, path, omitted);
        }
        Ok(Self { shards, has_index: true, format: Format::Safetensors, family, is_model, read_from })
    }

    pub(super) fn usual_names(&self) -> Vec<String> {
        if self.has_index {
            self.family.usual_shards(self.shards.files.len())
        } else {
            vec![self.family.single_file(self.format)]
        }
    }

    /// The options that each file is written with.
    pub(super) fn file_options(&self, options: &SaveOptions) -> SaveOptions {
        SaveOptions::new().keep_structure(options.keep_structure && !self.has_index).cancel_on(options.cancel.clone())
    }

    /// Makes every check that writing them would, and counts their bytes.
    pub(super) fn rehearse(&self, options: &SaveOptions) -> Result<Saved> {
        let options = self.file_options(options);
        let mut saved = Saved::default();
        let mut shards = Vec::new();
        for (shard, name) in self.shards.files.iter().zip(self.usual_names()) {
            saved.add(options.write(shard, self.format, None)?);
            shards.push(SealedShard { name, seal: Seal::BLANK });
        }
        if self.has_index {
            saved.bytes += self.shards.index(&shards)?.len() as u64;
        }
        Ok(saved)
    }
}

/// Of the formats that `transformers` reads, only safetensors would otherwise store a tie twice.
fn with_ties_once(options: &SaveOptions, stored: Cow<'_, Checkpoint>, format: Format) -> Result<Checkpoint> {
    let applies = format == Format::Safetensors && stored.aliases.is_empty() && !options.keep_structure;
    let deduped = if applies { model::store_declared_once(&stored)? } else { None };
    Ok(deduped.unwrap_or_else(|| stored.into_owned()))
}

/// Files of other names, such as a training checkpoint's, hold more than the weights and are never counted.
fn read_from(checkpoint: &Checkpoint, family: Family, path: &Path) -> Vec<String> {
    let origin = &checkpoint.origin;
    let is_in_place = origin.file.as_ref().is_some_and(|from| location::are_same(Path::new(from), path));
    if is_in_place && origin.own_files.iter().any(|name| UsualName::parse(name).is_some() || family.is_shard(name)) {
        return origin.own_files.clone();
    }
    Vec::new()
}
