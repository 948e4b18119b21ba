//! Saving a checkpoint into the structure of the pickled file that it came from.
//!
//! The file's pickle is read again as a faithful tree. What differs between the checkpoint as opened and as it is now
//! is changed in that tree, and all else is written back as it came. Before any of it is written, the new pickle is
//! opened like any other, and must give exactly the checkpoint's tensors.

mod calls;
mod leftovers;
mod moves;
mod objects;
mod outline;
mod package;
mod placing;
mod supplied;
mod values;

pub use self::objects::{Call, Object, Objects};
use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Result, unsupported},
    tensor::{Storage, Tensor},
};

use self::{calls::Calls, leftovers::Leftovers, outline::Outline, package::Package, supplied::Supplied};
use crate::{Contents, Format, Opening, Output, Value, containers::pickle::Tree, contents::Original};

/// What was done to a checkpoint that its names and values alone don't show.
pub struct Edits<'a> {
    /// The path of the container that became the root, if one did.
    pub subtree: Option<String>,
    /// The paths, from that root, of containers that were removed with the tensors in them.
    pub removed: &'a [String],
    /// For each tensor that rules made, the name of the first that it was made from.
    pub sources: HashMap<&'a str, &'a str>,
}

/// Writes `checkpoint` in the `format` and the structure of the file that it came from.
pub fn write(checkpoint: &Contents, format: Format, edits: &Edits<'_>, output: &mut Output<'_>) -> Result<()> {
    let Some(original) = checkpoint.origin.pickle.as_deref() else {
        return Err(unsupported!(
            "the file's structure is not available once it has been unpacked, salvaged or materialized; convert it \
             instead"
        ));
    };
    if matches!(format, Format::PyTorchTar | Format::TorchScript) {
        return copy_unchanged(checkpoint, original, format, output);
    }
    let opening = fresh_opening(original);
    let package = Package::open(original, format, &opening).map_err(|error| checkpoint.blame(error))?;
    let (tree, pickle) = Tree::load(&package.pickle, &opening.index).map_err(|error| checkpoint.blame(error))?;
    let mut old = package.checkpoint(&pickle, &mut *package.old_storages(&pickle)?, &fresh_opening(original))?;
    original.restore_unnamed(&mut old);

    let mut outline = Outline::new(&pickle, tree, &opening.index)?;
    if let Some(path) = &edits.subtree {
        outline.enter(path)?;
        old.values = old.values.under(path);
    }
    if !package.carries_values() {
        outline.update_values(&old.values, &checkpoint.values)?;
    }
    for path in edits.removed {
        outline.remove_container(path, &checkpoint.values)?;
    }
    let olds = placing::locate(&mut outline, &original.named, edits.subtree.as_deref())?;
    let mut calls = Calls::new(format, &pickle);
    let leftovers = Leftovers::find(original, checkpoint)?;
    placing::place(&mut outline, &mut calls, &olds, checkpoint, edits, &leftovers)?;
    if let Some(tensors) = &original.supplied {
        Supplied(tensors.clone()).spell_out(&pickle, &mut outline.tree, &mut calls)?;
    }

    let opening = fresh_opening(original);
    let emitted = outline.tree.emit(&opening.index)?;
    package.write(checkpoint, &emitted, &calls, &opening, output)
}

/// Each pass over the file may spend what opening it could.
fn fresh_opening(original: &Original) -> Opening {
    Opening::new(original.limits, original.checksums, false)
}

/// A TAR can't describe today's tensors, and TorchScript's code depends on its weights. So these are only copied.
fn copy_unchanged(checkpoint: &Contents, original: &Original, format: Format, output: &mut Output<'_>) -> Result<()> {
    let mut old = crate::read(&original.file, &fresh_opening(original))?;
    original.restore_unnamed(&mut old);
    let is_kept = |(old, new): (&Tensor, &Tensor)| old.name() == new.name() && old.is_same_as(new);
    let has_same_tensors = original.named.len() == checkpoint.tensors().len()
        && original.named.iter().zip(checkpoint.tensors()).all(is_kept);
    if !has_same_tensors || !Value::is_same_as(&old.values, &checkpoint.values) || old.metadata != checkpoint.metadata {
        return Err(unsupported!("a {format} file can't be edited; convert it to another format"));
    }
    let whole = Tensor::bytes_of(Storage::stored(original.file.clone(), None))?;
    output.write_framed(&[&whole], |_, _, _| Ok(()))
}
