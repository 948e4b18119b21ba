//! How a format turns the raw parts of a quantized or sparse tensor into values.

use alloc::vec::Vec;
use core::any::Any;

use crate::base::{Result, memory};

/// Computes any run of a tensor's row-major values from its parts.
pub trait Decoder: Any + Send + Sync {
    /// Fills `output` with the elements from number `first`. The reader calls it from many threads, for about a
    /// cache-sized block at a time, and only ever inside the tensor.
    fn decode(&self, parts: &mut dyn Parts, first: u64, output: &mut [u8]) -> Result<()>;
}

/// The reader's access to the parts, which also checks their checksums.
pub trait Parts {
    /// Fills `output` with whole elements from byte `start` of the row-major values of part number `part`.
    fn read(&mut self, part: usize, start: u64, output: &mut [u8]) -> Result<()>;

    fn bytes(&mut self, part: usize, start: u64, len: usize) -> Result<Vec<u8>> {
        let mut bytes = memory::zeroed(len)?;
        self.read(part, start, &mut bytes).map(|()| bytes)
    }
}
