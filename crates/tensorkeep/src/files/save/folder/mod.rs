//! Saving a folder, so that it always holds one whole checkpoint: the old one or the new.
//!
//! The index is what makes files a checkpoint, and it is one file, so it can be replaced at a stroke. Every save
//! therefore keeps to three rules:
//!
//! 1. The index is written after all the shards that it names, and holds a seal of each.
//! 2. No shard is replaced or removed while the index names it.
//! 3. One save at a time has the folder's lock. Where a place can't lock, the seals still let no mix be opened.
//!
//! Weights that are one file need no index: that file is replaced at a stroke itself. Side files follow the weights.
//!
//! | module | is for | writes shards |
//! | --- | --- | --- |
//! | [`staged`] | a disk | in a hidden folder, and then moves them in |
//! | [`bucket`] | a bucket, where nothing can be moved | in place, under names that are free |
//! | [`parts`] | several processes | in place, in a folder that has no index yet |

mod bucket;
mod fingerprint;
mod old;
mod parts;
mod staged;
mod switch;
mod weights;
mod writer;

use std::path::Path;

use self::{old::OldFolder, parts::Part, weights::Weights};
use super::{model::Copies, options::Role, path::Run};
use crate::{
    base::Result,
    checkpoint::{Checkpoint, Warning},
    files::SaveOptions,
    formats::{Format, Saved, folder::Family},
    io::{LocalStore, location},
};

/// The weights are one file in `format`, or else shards.
pub(super) fn save(
    options: &SaveOptions,
    checkpoint: &Checkpoint,
    format: Format,
    path: &Path,
    run: Run,
) -> Result<Saved> {
    let mut saved = Saved::default();
    let weights = Weights::new(options, checkpoint, format, path, &mut saved.omitted)?;
    let part = options.part.map(|(rank, count)| Part::new(rank, count)).transpose()?;

    // Every refusal that can be foreseen comes before the first write.
    let rehearsed = weights.rehearse(options)?;
    let store = location::store(path)?;
    let is_local = location::as_url(path).is_none();
    if is_local {
        LocalStore::check(first_to_make(options, path))?;
    }
    let is_new = is_local && !path.exists();
    let old = if is_new { OldFolder::default() } else { OldFolder::read(&*store, &weights)? };
    old.check(options, &weights)?;
    let mut copies = Copies::default();
    if weights.is_model && options.writes_side_files() {
        copies = Copies::beside(checkpoint, weights.family)?;
        copies.skip_present(&*store.reader()?, options.overwrite)?;
    }

    saved.add(match part {
        _ if run == Run::Dry => rehearsed,
        Some(part) => {
            let saved = part.save(options, checkpoint, &weights, &*store)?;
            copies.write(&*store)?;
            saved
        }
        None if is_local => staged::save(options, &weights, &copies, &LocalStore::new(path)?)?,
        None => bucket::save(options, &weights, &copies, &*store)?,
    });

    if !weights.has_index && !copies.has_config() {
        saved.warnings.push(Warning::NoConfig);
    }
    if weights.has_index && weights.family == Family::Peft {
        saved.warnings.push(Warning::ShardedAdapter);
    }
    copies.report(&mut saved);
    if !weights.read_from.is_empty() {
        // They are where they were.
        saved.left_behind.clear();
    }
    Ok(saved)
}

/// The outermost folder that the save may have to make. Parts make any above theirs, since none of them is the first,
/// and a component makes its pipeline's.
fn first_to_make<'a>(options: &SaveOptions, path: &'a Path) -> &'a Path {
    if options.part.is_none() && options.role != Role::Component {
        return path;
    }
    let missing = path.ancestors().take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists());
    missing.last().unwrap_or(path)
}
