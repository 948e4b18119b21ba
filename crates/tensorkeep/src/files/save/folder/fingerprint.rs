//! A number by which processes can tell that they were given the same checkpoint.

use std::hash::Hash;

use crc32fast::Hasher;
use tensorkeep_core::{
    base::Result,
    tensor::{
        Body,
        read::{self, Coverage},
    },
};
use tensorkeep_formats::folder::sharded::{Seal, SealedShard, Shards};

/// A CRC over the division into shards, the metadata, and every value of every tensor.
///
/// A tensor whose file records a checksum for it is not read: that, and how the tensor views it, stand for its values.
pub(super) fn fingerprint(shards: &Shards) -> Result<u32> {
    let mut crc = Hasher::new();
    let numbered = (0..shards.files.len()).map(|number| SealedShard { name: number.to_string(), seal: Seal::BLANK });
    crc.update(&shards.index(&numbered.collect::<Vec<_>>())?);

    let mut to_read = Vec::new();
    for tensor in shards.tensors() {
        (tensor.dtype(), tensor.shape(), tensor.id()).hash(&mut crc);
        match (tensor.recorded_crc(), &tensor.unpacked().body) {
            (Some(recorded), Body::View(view)) => {
                (recorded, view.stored, view.offset, &view.strides, &view.steps).hash(&mut crc);
            }
            _ => to_read.push(tensor),
        }
    }
    read::stream(&to_read, Coverage::ViewedBytes, |chunk| {
        crc.update(chunk.bytes);
        Result::<()>::Ok(())
    })?;
    Ok(crc.finalize())
}
