//! Saving a folder of shards, so that it always holds one whole checkpoint: the old one or the new.
//!
//! The index is what makes files a checkpoint, and it is one file, so it can be replaced at a stroke. Every save
//! therefore keeps to three rules:
//!
//! 1. The index is written after all the shards that it names, and holds a seal of each.
//! 2. No shard is replaced or removed while the index names it.
//! 3. One save at a time has the folder's lock. Where a place can't lock, the seals still let no mix be opened.
//!
//! | module | is for | writes shards |
//! | --- | --- | --- |
//! | [`staged`] | a disk | in a hidden folder, and then moves them in |
//! | [`bucket`] | a bucket, where nothing can be moved | in place, under names that are free |
//! | [`parts`] | several processes | in place, in a folder that has no index yet |

mod bucket;
mod fingerprint;
mod names;
mod old;
mod parts;
mod staged;
mod switch;
mod weights;
mod writer;

use std::path::Path;

use self::{old::OldFolder, weights::Weights};
use super::path::Run;
use crate::{
    base::Result,
    checkpoint::Checkpoint,
    files::SaveOptions,
    formats::Saved,
    io::{LocalStore, location},
};

pub(super) fn save(options: &SaveOptions, checkpoint: &Checkpoint, path: &Path, run: Run) -> Result<Saved> {
    let mut saved = Saved::default();
    let weights = Weights::new(options, checkpoint, &mut saved.omitted)?;
    // Every refusal that can be foreseen comes before the first write.
    let rehearsed = weights.rehearse()?;
    let store = location::store(path)?;
    let is_local = location::as_url(path).is_none();
    if is_local {
        // Parts make any folders above theirs, since none of them is the first.
        let missing = path.ancestors().take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists());
        LocalStore::check(missing.last().filter(|_| options.part.is_some()).unwrap_or(path))?;
    }
    let old = if is_local && !path.exists() { OldFolder::default() } else { OldFolder::read(&*store, &weights)? };
    old.check(options, &weights)?;

    saved.add(match options.part {
        Some((rank, count)) => {
            let part = parts::Part::new(rank, count)?;
            if run == Run::Dry { rehearsed } else { part.save(options, checkpoint, &weights, &*store)? }
        }
        None if run == Run::Dry => rehearsed,
        None if is_local => staged::save(options, &weights, &LocalStore::new(path)?)?,
        None => bucket::save(options, &weights, &*store)?,
    });
    Ok(saved)
}
