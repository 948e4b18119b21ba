//! Between an adapter as a checkpoint, and as what it does.

use std::sync::Arc;

use tensorkeep_core::{
    base::{Result, invalid},
    io::{MemoryFolder, Window},
};
use tensorkeep_formats::adapters::{self, Adapter, Written};

use crate::{checkpoint::Checkpoint, model::library_files::ADAPTER_CONFIG};

pub(super) fn read(adapter: &Checkpoint) -> Result<Adapter> {
    let config = adapter.model.adapter_config();
    config.and_then(|config| Adapter::read(&adapter.contents, config)).map_err(|error| adapter.blame(error))
}

/// With its configuration beside it.
pub(super) fn checkpoint_of(Written { mut contents, config }: Written) -> Result<Checkpoint> {
    if let Some(config) = config {
        contents.origin.folder = Some(Arc::new(MemoryFolder::from([(ADAPTER_CONFIG.into(), Window::memory(config))])));
    }
    Checkpoint::opened(contents)
}

/// Fails if only some of them are.
pub(in crate::rules::computed) fn are_adapters(checkpoints: &[Checkpoint]) -> Result<bool> {
    let (adapters, models): (Vec<_>, Vec<_>) = checkpoints.iter().partition(|each| Adapter::is_one(&each.contents));
    match adapters.first() {
        Some(adapter) if !models.is_empty() => {
            Err(adapter.blame(invalid!("it is an adapter, and another input is not")))
        }
        first => Ok(first.is_some()),
    }
}

/// The adapter whose update is the sum of each one's times its share.
pub(in crate::rules::computed) fn mean(inputs: &[Checkpoint], shares: &[f64]) -> Result<Checkpoint> {
    let terms = inputs.iter().zip(shares).map(|(input, &share)| Ok((read(input)?, share)));
    let terms = terms.collect::<Result<Vec<_>>>()?;
    let mut mean = checkpoint_of(adapters::mean(&terms)?)?;
    // The first one's tokenizer goes with it.
    if terms[0].0.config.is_some() && inputs[0].model.adapter_config()?.is_some() {
        let (ours, theirs) = (&mut mean.contents.origin, &inputs[0].contents.origin);
        (ours.folder, ours.own_files) = (theirs.folder.clone(), theirs.own_files.clone());
        mean.model.outdated.adapter_config = true;
    }
    mean.policy = inputs[0].policy;
    Ok(mean)
}
