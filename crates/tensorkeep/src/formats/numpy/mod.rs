//! NumPy's files, and its description of an array, which pickles use too.

mod array;
#[cfg(feature = "numpy")]
mod npy;

pub(crate) use array::{NumpyType, axis_order};
#[cfg(feature = "numpy")]
pub(crate) use npy::{is_npz, read_npy, read_npz, write_npz};
