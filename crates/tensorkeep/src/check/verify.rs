//! Reading every byte against every checksum.

use alloc::{string::String, vec::Vec};

use super::damage::find_damage;
use crate::{
    base::{Error, Result},
    checkpoint::{Checkpoint, Value, Warning},
    tensor::{Body, Content, Tensor},
};

/// What reading a whole checkpoint found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Verification {
    /// The tensors that match their checksums.
    pub checked: Vec<String>,
    /// The tensors that could be read, but have no checksum to show that they are right.
    pub unchecked: Vec<String>,
    /// The tensors that are cut off, or fail their checksums.
    pub damaged: Vec<Damage>,
    /// Damage to the file that is not in a named tensor.
    pub file_damage: Vec<Error>,
    /// The checkpoint's [warnings](Checkpoint::warnings). A piece of one can be sound.
    pub warnings: Vec<Warning>,
}

/// One damaged tensor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Damage {
    /// Its name.
    pub name: String,
    /// What is wrong with it.
    pub error: Error,
}

impl Verification {
    /// Whether no damage was found. That says little of the [`unchecked`](Self::unchecked) tensors.
    pub fn is_sound(&self) -> bool {
        self.damaged.is_empty() && self.file_damage.is_empty()
    }
}

impl Checkpoint {
    /// Reads everything, in a few megabytes of memory, and names each damaged tensor.
    ///
    /// An error that is not damage, such as a failing disk or network, is returned as an error.
    pub fn verify(&self) -> Result<Verification> {
        let is_meta = |tensor: &Tensor| {
            tensor.check_readable().is_err_and(|error| !error.is_damage()) && tensor.encoding().is_none()
        };
        let named: Vec<_> = self.tensors().iter().filter(|tensor| !is_meta(tensor)).collect();
        let mut others: Vec<_> = self.origin.other_members.iter().collect();
        self.values.walk("", &mut |_, value| {
            others.extend(if let Value::Tensor(tensor) = value { Some(&**tensor) } else { None })
        });
        others.retain(|tensor| !is_meta(tensor));

        let mut verification = Verification { warnings: self.warnings().to_vec(), ..Verification::default() };
        let mut errors = find_damage(&[&named[..], &others].concat()).map_err(|error| self.blame(error))?;
        verification.file_damage.extend(errors.split_off(named.len()).into_iter().flatten());
        for (tensor, error) in named.into_iter().zip(errors) {
            let name = tensor.name().into();
            match error {
                Some(error) => verification.damaged.push(Damage { name, error }),
                None if has_checksum(tensor) => verification.checked.push(name),
                None => verification.unchecked.push(name),
            }
        }
        Ok(verification)
    }
}

fn has_checksum(tensor: &Tensor) -> bool {
    match &tensor.unpacked().body {
        _ if tensor.element_count() == 0 => true,
        Body::View(view) => match &view.storage.content {
            Content::Stored { crc, .. } => crc.is_some(),
            Content::Values(inner) => has_checksum(inner),
            Content::Deferred(deferred) => deferred.tensor().is_ok_and(has_checksum),
            // A scale that lies in a zip's pickle is in memory, and was checked with the pickle.
            Content::Decoded(encoding) => encoding.parts().first().is_some_and(has_checksum),
            Content::Computed(computation) => {
                // A table of what codes stand for is made in memory, and comes from no file.
                let stored: Vec<_> = computation.inputs.iter().filter(|input| !is_in_memory(input)).collect();
                !stored.is_empty() && stored.into_iter().all(has_checksum)
            }
            Content::Memory(_) => false,
        },
        Body::Tiles(tiles) => tiles.iter().all(|tile| has_checksum(&tile.tensor)),
        Body::Packed(_) | Body::Unreadable(_) => false,
    }
}

fn is_in_memory(tensor: &Tensor) -> bool {
    matches!(&tensor.body, Body::View(view) if matches!(view.storage.content, Content::Memory(_)))
}
