//! The weights that are to go in a folder.

use tensorkeep_core::base::{Result, invalid};
use tensorkeep_formats::{
    Format,
    folder::{
        Family, UsualName,
        sharded::{Seal, SealedShard, Shards},
    },
};

use crate::{
    checkpoint::Checkpoint,
    files::{
        SaveOptions, Saved,
        save::plan::{Plan, Target},
    },
    model::ties,
};

/// For parts, and `Format::Sharded`, when no size is given.
const DEFAULT_SHARD_SIZE: u64 = 5_000_000_000;

pub(super) struct Weights<'a> {
    pub(super) plan: Plan<'a>,
    /// The name of a pipeline's component. It is empty for any other model.
    pub(super) subfolder: &'a str,
    /// Weights that are one file are one shard, which needs no index.
    pub(super) shards: Shards,
    pub(super) has_index: bool,
    pub(super) family: Family,
    /// If they replace the very files that they are read from, those.
    pub(super) read_from: &'a [String],
}

impl<'a> Weights<'a> {
    /// They are one file unless `format` is `Sharded`.
    pub(super) fn new(
        options: &SaveOptions,
        checkpoint: &'a Checkpoint,
        format: Format,
        subfolder: &'a str,
        is_in_place: bool,
    ) -> Result<Self> {
        let family = checkpoint.model.family(&checkpoint.contents);
        // Files of other names, such as a training checkpoint's, hold more than the weights, and stay.
        let own_files = &checkpoint.contents.origin.own_files[..];
        let is_usual = |name: &String| UsualName::parse(name).is_some() || family.is_shard(name);
        // So does one .bin that was named as the input, since every loader prefers the new safetensors to it.
        let is_named_bin = |name: &String| {
            let is_named = checkpoint.contents.origin.file.as_deref().is_some_and(|file| file.ends_with(name.as_str()));
            is_named && *name == family.single_file(Format::PyTorchZip) && format != Format::PyTorchZip
        };
        let is_replaced = is_in_place && own_files.iter().any(is_usual) && !own_files.iter().any(is_named_bin);
        let read_from = if is_replaced { own_files } else { &[] };
        if !read_from.is_empty() && checkpoint.warnings().iter().any(|warning| warning.is_of_shard()) {
            return Err(invalid!("one shard can't replace the folder that it is a part of; open the folder instead"));
        }
        let target = if read_from.is_empty() { Target::Folder } else { Target::OwnFolder };
        let mut plan = Plan::new(options, checkpoint, format, target)?;

        if format == Format::Sharded {
            let size = options.max_shard_size.unwrap_or(DEFAULT_SHARD_SIZE);
            let shards = Shards::divide(&plan.contents, size, &mut plan.saved.warnings)?;
            if family != Family::Peft {
                return Ok(Self { plan, subfolder, shards, has_index: true, family, read_from });
            }
            if shards.files.len() > 1 || options.part.is_some() {
                return Err(invalid!("PEFT can't load an adapter that is in shards; save it as one file"));
            }
            return Self::new(options, checkpoint, Format::Safetensors, subfolder, is_in_place);
        }
        if options.keep_structure && !own_files.contains(&family.single_file(format)) {
            return Err(invalid!("in a model's folder its file would get another name; give the path of a file"));
        }
        // Of the formats that `transformers` reads, only safetensors would otherwise store a tie twice.
        let may_store_once = format == Format::Safetensors && plan.contents.aliases.is_empty() && !plan.keeps_structure;
        let stored = if may_store_once && checkpoint.model.ties_head() {
            ties::store_once(&plan.contents)?
        } else {
            plan.contents.clone()
        };
        Ok(Self { plan, subfolder, shards: Shards::whole(stored), has_index: false, family, read_from })
    }

    /// The path in the model's folder of a file in theirs.
    pub(super) fn path_of(&self, name: &str) -> String {
        if self.subfolder.is_empty() { name.into() } else { format!("{}/{name}", self.subfolder) }
    }

    pub(super) fn usual_names(&self) -> Vec<String> {
        if self.has_index { self.family.usual_shards(self.shards.files.len()) } else { vec![self.entry_point()] }
    }

    /// The file that a loader looks for: the index, or the one file.
    pub(super) fn entry_point(&self) -> String {
        if self.has_index { self.family.index() } else { self.family.single_file(self.plan.format) }
    }

    /// Makes every check that writing them would, and adds what it would write to `saved`.
    pub(super) fn rehearse(&self, saved: &mut Saved) -> Result<()> {
        let mut shards = Vec::new();
        for (shard, name) in self.shards.files.iter().zip(self.usual_names()) {
            saved.add(self.plan.write(shard, None, &|_| Ok(()))?);
            shards.push(SealedShard { name, seal: Seal::BLANK });
        }
        if self.has_index {
            saved.bytes += self.shards.index(&shards)?.len() as u64;
        }
        Ok(())
    }
}
