//! Reading every byte against every checksum.

use alloc::{string::String, vec::Vec};

use tensorkeep_core::{
    base::{Error, Result, Warning},
    tensor::Tensor,
};
use tensorkeep_formats::Value;

use super::damage::find_damage;
use crate::checkpoint::Checkpoint;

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
        let mut others = Vec::new();
        self.values().walk("", &mut |_, value| {
            others.extend(if let Value::Tensor(tensor) = value { Some(&**tensor) } else { None })
        });
        others.retain(|tensor| !is_meta(tensor));
        others.extend(&self.contents.origin.other_members);

        let mut verification = Verification { warnings: self.warnings().to_vec(), ..Verification::default() };
        let mut errors = find_damage(&[&named[..], &others].concat()).map_err(|error| self.blame(error))?;
        verification.file_damage.extend(errors.split_off(named.len()).into_iter().flatten());
        for (tensor, error) in named.into_iter().zip(errors) {
            let name = tensor.name().into();
            match error {
                Some(error) => verification.damaged.push(Damage { name, error }),
                None if tensor.has_checksum() => verification.checked.push(name),
                None => verification.unchecked.push(name),
            }
        }
        Ok(verification)
    }
}
