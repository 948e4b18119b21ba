//! NumPy's files, and its description of an array, which pickles use too.

mod array;
#[cfg(feature = "numpy")]
mod header;
#[cfg(feature = "numpy")]
mod npy;
mod text;

pub(crate) use array::{NumpyType, axis_order};
#[cfg(feature = "numpy")]
pub(crate) use npy::{is_npz, read_npy, read_npz};
#[cfg(all(feature = "numpy", feature = "save"))]
pub(crate) use npy::{write_npy, write_npz};
pub(crate) use text::TextType;
