//! Reading all of a checkpoint's tensors.

use alloc::{collections::BTreeMap, string::String, vec::Vec};

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Error, Result},
    tensor::{
        Tensor, TensorData, TensorReader,
        read::{self, Coverage},
    },
};

use super::Checkpoint;

impl Checkpoint {
    /// Reads every tensor on every core, and checks every checksum that covers one.
    ///
    /// Tied tensors share their memory, and those of a checkpoint that is itself in memory may borrow from it.
    pub fn read_all(&self) -> Result<BTreeMap<String, TensorData>> {
        self.prepare_load()?;
        let tensors: Vec<_> = self.tensors().iter().collect();
        let values = self.read_checked(TensorReader::new(), &tensors)?;
        Ok(tensors.iter().map(|tensor| tensor.name().into()).zip(values).collect())
    }

    /// Streams every tensor's bytes to `consume`, in order and through a few megabytes of memory.
    ///
    /// It gets the tensor's index in [`tensors`](Self::tensors) and its next whole elements, at least once a tensor.
    /// Trust the bytes only once this returns `Ok`: a checksum can fail after some of what it covers was consumed.
    pub fn read_chunks<E: From<Error>>(&self, mut consume: impl FnMut(usize, &[u8]) -> Result<(), E>) -> Result<(), E> {
        let tensors: Vec<_> = self.tensors().iter().collect();
        read::stream(&tensors, Coverage::WholeStorages, |chunk| consume(chunk.index, chunk.bytes)).map(drop)
    }

    /// A copy that is wholly in memory, and has no more use for the file.
    pub fn materialize(&self) -> Result<Self> {
        let mut copy = self.restarted();
        // The copy must not keep the file open.
        copy.history.lineage = None;
        copy.contents.origin.other_members.clear();
        copy.contents.origin.pickle = None;
        let mut tensors = copy.contents.all_tensors_mut();
        tensors.retain(|tensor| tensor.has_data());

        let originals: Vec<Tensor> = tensors.iter().map(|tensor| (**tensor).clone()).collect();
        let values = self.read_checked(TensorReader::never_borrowing(), &originals.iter().collect::<Vec<_>>())?;
        let mut first_with = HashMap::new();
        for ((tensor, original), data) in tensors.into_iter().zip(&originals).zip(values) {
            let first = first_with.entry(original.identity()).or_insert_with(|| data.clone().into());
            tensor.body = Tensor::from(data).body;
            if original.identity().is_some() {
                tensor.tie_to(first);
            }
        }
        Ok(copy)
    }

    fn read_checked(&self, mut reader: TensorReader, tensors: &[&Tensor]) -> Result<Vec<TensorData>> {
        let values = reader.read(tensors).map_err(|error| self.blame(error))?;
        reader.finish().map_err(|error| self.blame(error))?;
        Ok(values)
    }
}
