//! What only reading the tensors can tell.

use indicatif::BinaryBytes;
use sha2::{Digest, Sha256};
use tensorkeep::{Checkpoint, Encoding, Result, Tensor};

use crate::terminal;

pub(super) struct Row<'a> {
    pub(super) tensor: &'a Tensor,
    /// Absent unless asked for, and then `None` for a tensor without data.
    pub(super) sha256: Option<Option<String>>,
}

impl Row<'_> {
    /// What follows the tensor's size in the listing for people.
    pub(super) fn notes(&self) -> Vec<String> {
        let stored =
            |encoding: &Encoding| format!("stored as {}, {}", encoding.name(), BinaryBytes(encoding.stored_bytes()));
        self.tensor.encoding().map(stored).into_iter().chain(self.sha256.iter().flatten().cloned()).collect()
    }
}

pub(super) fn rows(checkpoint: &Checkpoint, hash: bool) -> Result<Vec<Row<'_>>> {
    let mut hashes = if hash { hashes(checkpoint)? } else { Vec::new() }.into_iter();
    let mut hash_of = |tensor: &Tensor| tensor.has_data().then(|| hashes.next()).flatten();
    Ok(checkpoint.tensors().iter().map(|tensor| Row { tensor, sha256: hash.then(|| hash_of(tensor)) }).collect())
}

/// One for each tensor that has data.
fn hashes(checkpoint: &Checkpoint) -> Result<Vec<String>> {
    let mut readable = checkpoint.clone();
    readable.retain(Tensor::has_data);
    let bar = terminal::progress_bar(readable.tensors().iter().map(Tensor::byte_len).sum());
    let mut hashers = vec![Sha256::new(); readable.tensors().len()];
    readable.read_chunks(|index, bytes| {
        hashers[index].update(bytes);
        bar.inc(bytes.len() as u64);
        Result::<()>::Ok(())
    })?;
    Ok(hashers.into_iter().map(|hasher| hex::encode(hasher.finalize())).collect())
}
