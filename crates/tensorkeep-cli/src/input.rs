//! The flags that say how to open a checkpoint.

use std::{mem, path::Path};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tensorkeep::{Allow, Checkpoint, Limits, ModelFolder, OpenOptions, Result};

use crate::{advice, progress};

type Field = fn(&mut Limits) -> &mut u64;

const LIMITS: [(&str, Field); 6] = [
    ("index_bytes", |limits| &mut limits.index_bytes),
    ("tensors", |limits| &mut limits.tensors),
    ("nesting", |limits| &mut limits.nesting),
    ("decompressed_bytes", |limits| &mut limits.decompressed_bytes),
    ("expanded_bytes", |limits| &mut limits.expanded_bytes),
    ("repeated_bytes", |limits| &mut limits.repeated_bytes),
];

#[derive(clap::Args)]
#[command(next_help_heading = "Reading")]
pub(crate) struct Reading {
    /// Override a resource limit, as in `index_bytes=4GiB`
    #[arg(long = "limit", value_name = "NAME=N", value_parser = parse_limit)]
    limits: Vec<(Field, u64)>,

    /// Read data even if it fails its checksum
    #[arg(long)]
    no_checksums: bool,

    /// Also name the tensors that `state_dict()` leaves out, such as the constants of frozen TorchScript
    #[arg(long)]
    all_tensors: bool,

    /// Download a model on the Hub into huggingface_hub's cache, so that the next run is local
    #[arg(long)]
    hub_cache: bool,

    /// Allow a kind of result that is refused by default
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = kinds())]
    allow: Vec<Allow>,
}

impl Reading {
    pub(crate) fn options(&self) -> OpenOptions {
        let mut limits = Limits::default();
        self.limits.iter().for_each(|(field, value)| *field(&mut limits) = *value);
        OpenOptions::new()
            .limits(limits)
            .checksums(!self.no_checksums)
            .all_tensors(self.all_tensors)
            .hub_cache(self.hub_cache)
    }

    pub(crate) fn open(&self, path: &Path) -> Result<Checkpoint> {
        Ok(self.permit(progress::during("opening", || self.options().open(path))?))
    }

    /// For a command that only looks, and so is stopped by no warning: prints them all.
    pub(crate) fn open_to_look(&self, path: &Path) -> Result<Checkpoint> {
        let checkpoint = self.open(path)?;
        advice::print_warnings_of(path, checkpoint.warnings());
        Ok(checkpoint)
    }

    pub(crate) fn open_model(&self, path: &Path) -> Result<ModelFolder> {
        let mut model = progress::during("opening", || self.options().open_model(path))?;
        for (_, weights) in model.components_mut() {
            *weights = self.permit(mem::take(weights));
        }
        Ok(model)
    }

    pub(crate) fn permit(&self, checkpoint: Checkpoint) -> Checkpoint {
        self.allow.iter().copied().fold(checkpoint, Checkpoint::allow)
    }
}

fn kinds() -> impl TypedValueParser<Value = Allow> {
    PossibleValuesParser::new(Allow::ALL.iter().map(|kind| kind.name())).try_map(|name| name.parse::<Allow>())
}

fn parse_limit(setting: &str) -> Result<(Field, u64), String> {
    let (name, value) = setting.split_once('=').ok_or("expected NAME=N")?;
    let known = LIMITS.iter().find(|(known, _)| *known == name.replace('-', "_"));
    let (_, field) = known.ok_or_else(|| format!("the limits are {}", LIMITS.map(|(name, _)| name).join(", ")))?;
    Ok((*field, parse_size::parse_size(value).map_err(|error| error.to_string())?))
}
