//! Tensors that stand for bytes whose meaning is unknown.

use alloc::{sync::Arc, vec};

use super::describe::{Storage, Tensor};
use crate::base::{Axes, DType, Result, malformed};

impl Tensor {
    /// All of a storage, as `U8` values.
    #[doc(hidden)]
    pub fn bytes_of(storage: Arc<Storage>) -> Result<Self> {
        let len = storage.len().try_into().map_err(|_| malformed!("a storage is impossibly large"))?;
        Self::dense(storage, DType::U8, [len].into())
    }

    /// What stands for the bytes of a tensor that has none, or whose bytes can't be found.
    #[doc(hidden)]
    pub fn no_bytes() -> Result<Self> {
        Self::bytes_of(Storage::stored(crate::io::Window::memory([]), None))
    }

    /// A tensor whose element type is newer than this library. It is listed with the type's name as its encoding, and
    /// its `bytes` can be verified, but it is an error to read.
    #[doc(hidden)]
    pub fn of_unknown_type(type_name: &str, bytes: Self, shape: Axes<usize>) -> Result<Self> {
        /// No real name is longer, and each tensor keeps a copy.
        const LONGEST_NAME: usize = 64;
        let name = type_name.chars().take(LONGEST_NAME).collect();
        Self::encoded(name, vec![bytes.named("bytes")], None, DType::U8, shape)
    }
}
