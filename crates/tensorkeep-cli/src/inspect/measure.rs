//! What only reading the tensors can tell.

use indicatif::BinaryBytes;
use sha2::{Digest, Sha256};
use tensorkeep::{Checkpoint, Encoding, Result, Stats, Tensor};

pub(super) struct Row<'a> {
    pub(super) tensor: &'a Tensor,
    /// Absent unless asked for, and then `None` for a tensor without data.
    pub(super) sha256: Option<Option<String>>,
    pub(super) stats: Option<Stats>,
}

impl Row<'_> {
    /// What follows the tensor's size in the listing for people.
    pub(super) fn notes(&self) -> Vec<String> {
        let stored =
            |encoding: &Encoding| format!("stored as {}, {}", encoding.name(), BinaryBytes(encoding.stored_bytes()));
        self.tensor
            .encoding()
            .map(stored)
            .into_iter()
            .chain(self.stats.as_ref().map(describe))
            .chain(self.sha256.iter().flatten().cloned())
            .collect()
    }
}

fn describe(stats: &Stats) -> String {
    const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let Stats { min, max, mean, deviation, zeros, nans, infinities, first_nan, first_infinity, histogram, .. } = stats;
    let tallest = histogram.iter().copied().max().unwrap_or(0).max(1);
    let bars: String = histogram.iter().map(|count| BARS[(count * 8).div_ceil(tallest) as usize]).collect();
    let mut counts = if *zeros > 0 { format!(", {zeros} zero") } else { String::new() };
    for (count, what, first) in [(nans, "NaN", first_nan), (infinities, "infinite", first_infinity)] {
        if let Some(first) = first {
            counts += &format!(", {count} {what} (first at {first:?})");
        }
    }
    format!("{min:>9.2e} {bars} {max:<9.2e} mean {mean:.2e} ± {deviation:.2e}{counts}")
}

pub(super) fn rows(checkpoint: &Checkpoint, hash: bool, stats: bool) -> Result<Vec<Row<'_>>> {
    let mut hashes = if hash { hashes(checkpoint)? } else { Vec::new() }.into_iter();
    let mut stats = if stats { checkpoint.stats()? } else { Vec::new() }.into_iter();
    let mut hash_of = |tensor: &Tensor| tensor.has_data().then(|| hashes.next()).flatten();
    Ok(checkpoint
        .tensors()
        .iter()
        .map(|tensor| Row { tensor, sha256: hash.then(|| hash_of(tensor)), stats: stats.next().flatten() })
        .collect())
}

/// One for each tensor that has data.
fn hashes(checkpoint: &Checkpoint) -> Result<Vec<String>> {
    let mut readable = checkpoint.clone();
    readable.retain(Tensor::has_data);
    let mut hashers = vec![Sha256::new(); readable.tensors().len()];
    readable.read_chunks(|index, bytes| {
        hashers[index].update(bytes);
        Result::<()>::Ok(())
    })?;
    Ok(hashers.into_iter().map(|hasher| hex::encode(hasher.finalize())).collect())
}
