//! Verifying and salvaging a file that may be too damaged to open.

use std::{collections::BTreeSet, path::Path};

use tensorkeep_core::base::Result;

use crate::{check::Verification, checkpoint::Checkpoint, files::OpenOptions};

/// What could be rescued from a damaged file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Salvaged {
    /// The tensors that are whole, with the file's other values for a save that asks for them.
    pub checkpoint: Checkpoint,
    /// Which of them have checksums, and which tensors were lost.
    pub verification: Verification,
}

impl OpenOptions {
    /// Like [`Checkpoint::verify`], but a file that is too damaged to open is a finding and not an error.
    pub fn verify(&self, path: impl AsRef<Path>) -> Result<Verification> {
        let error = match self.open(&path) {
            Ok(checkpoint) => return checkpoint.verify(),
            Err(error) if error.is_damage() => error,
            Err(error) => return Err(error),
        };
        let mut verification = self.lenient().open(path).and_then(|remains| remains.verify()).unwrap_or_default();
        verification.file_damage.insert(0, error);
        Ok(verification)
    }

    /// Finds the whole tensors of a cut-off or corrupted PyTorch zip, legacy, safetensors or burnpack file.
    ///
    /// None of them is incomplete or fails its checksum. It is an error if the index itself is lost.
    pub fn salvage(&self, path: impl AsRef<Path>) -> Result<Salvaged> {
        let options = self.clone().checksums(true);
        let mut checkpoint = options
            .open(&path)
            .or_else(|error| if error.is_damage() { options.lenient().open(path) } else { Err(error) })?;
        let verification = checkpoint.verify()?;
        let whole: BTreeSet<String> = verification.checked.iter().chain(&verification.unchecked).cloned().collect();
        checkpoint.retain(|tensor| whole.contains(tensor.name()) && tensor.has_data());
        // What is left no longer fits the structure of the file.
        checkpoint.contents.origin.pickle = None;
        Ok(Salvaged { checkpoint, verification })
    }
}
