//! Finding, among the tensors that only the second checkpoint has, those of the first under other names.

use alloc::{vec, vec::Vec};

use crc32fast::Hasher;
use hashbrown::{HashMap, HashSet};
use tensorkeep_core::{
    base::{DType, Result},
    tensor::{
        Tensor,
        read::{self, Coverage},
    },
};
use tensorkeep_measure::pairs::{Pair, have_same_bits};

/// For each of `sought`, the place in `among` of a tensor with the same type, shape and bits. No place is given twice.
pub(super) fn find_copies(sought: &[&Tensor], among: &[&Tensor]) -> Result<Vec<Option<usize>>> {
    let mut by_hash: HashMap<_, Vec<usize>> = HashMap::new();
    for (place, hash) in hashes(among, sought)?.into_iter().rev() {
        by_hash.entry((kind(among[place]), hash)).or_default().push(place);
    }
    let mut likely = Vec::new();
    for (place, hash) in hashes(sought, among)? {
        if let Some(copy) = by_hash.get_mut(&(kind(sought[place]), hash)).and_then(Vec::pop) {
            likely.push((place, copy));
        }
    }

    let pairs: Vec<Pair<'_>> = likely.iter().map(|&(place, copy)| [sought[place], among[copy]]).collect();
    let mut copies = vec![None; sought.len()];
    for ((place, copy), is_same) in likely.into_iter().zip(have_same_bits(&pairs)?) {
        copies[place] = is_same.then_some(copy);
    }
    Ok(copies)
}

fn kind(tensor: &Tensor) -> (DType, &[usize]) {
    (tensor.dtype, &tensor.shape)
}

/// The place and the hash of each tensor that has the type and shape of one of `others`.
fn hashes(tensors: &[&Tensor], others: &[&Tensor]) -> Result<Vec<(usize, u32)>> {
    let kinds: HashSet<_> = others.iter().filter(|other| other.has_data()).map(|other| kind(other)).collect();
    let is_wanted = |tensor: &Tensor| tensor.has_data() && kinds.contains(&kind(tensor));
    let (places, wanted): (Vec<_>, Vec<&Tensor>) =
        tensors.iter().copied().enumerate().filter(|(_, tensor)| is_wanted(tensor)).unzip();
    let mut hashers = vec![Hasher::new(); wanted.len()];
    read::stream(&wanted, Coverage::ViewedBytes, |chunk| {
        hashers[chunk.index].update(chunk.bytes);
        Result::<()>::Ok(())
    })?;
    Ok(places.into_iter().zip(hashers.into_iter().map(Hasher::finalize)).collect())
}
