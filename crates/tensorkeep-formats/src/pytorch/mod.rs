//! PyTorch's files. Each container finds the main pickle and the storages; `tensors` and `walk` do the rest.

mod archive;
mod arrays;
mod dtypes;
mod encoded;
mod export;
mod leaves;
mod legacy;
mod members;
#[cfg(feature = "save")]
mod pickler;
mod quantized;
mod quantized_modules;
mod records;
mod script;
mod sparse;
mod storage;
mod stream;
#[cfg(feature = "save")]
mod structure;
mod tar;
mod tensors;
pub(crate) mod unpacked;
mod walk;
#[cfg(feature = "save")]
mod write;

#[cfg(feature = "save")]
pub use self::structure::{Call, Edits, Object, Objects, write as write_structure};
#[cfg(feature = "save")]
pub(crate) use self::write::write_zip;
pub(crate) use self::{
    archive::read_zip,
    export::{is_export, read_export},
    stream::read_stream,
    tar::read_tar,
    tensors::known_dtype,
};
