//! Finding a tensor by its name.

use core::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable, hash_table::Entry};
use tensorkeep_core::tensor::Tensor;

/// The places of a list of tensors, by the hash of the name. The names stay in the list, which each call is given.
#[derive(Clone, Default)]
pub(super) struct Positions {
    /// Four billion tensors would not fit in memory.
    table: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl Positions {
    pub(super) fn of(tensors: &[Tensor]) -> Self {
        let mut positions = Self::default();
        positions.reserve(tensors.len(), &[]);
        for (count, tensor) in tensors.iter().enumerate() {
            positions.add(tensor.name(), &tensors[..count]);
        }
        positions
    }

    pub(super) fn get(&self, name: &str, tensors: &[Tensor]) -> Option<usize> {
        let found = self.table.find(self.hasher.hash_one(name), |&place| tensors[place as usize].name() == name);
        found.map(|&place| place as usize)
    }

    /// Gives `name` the place after `tensors`. Returns false if one of them has it.
    pub(super) fn add(&mut self, name: &str, tensors: &[Tensor]) -> bool {
        let name_at = |&place: &u32| tensors[place as usize].name();
        let rehash = |place: &u32| self.hasher.hash_one(name_at(place));
        let Entry::Vacant(slot) = self.table.entry(self.hasher.hash_one(name), |place| name_at(place) == name, rehash)
        else {
            return false;
        };
        slot.insert(tensors.len() as u32);
        true
    }

    pub(super) fn reserve(&mut self, count: usize, tensors: &[Tensor]) {
        self.table.reserve(count, |&place| self.hasher.hash_one(tensors[place as usize].name()));
    }
}
