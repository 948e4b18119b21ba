//! PyTorch's files. Each container finds the main pickle and the storages; `tensors` and `walk` do the rest.

mod archive;
mod arrays;
mod dtypes;
mod encoded;
mod export;
mod leaves;
mod legacy;
mod members;
mod pickler;
mod quantized;
mod quantized_modules;
mod records;
mod script;
mod sparse;
mod storage;
mod stream;
mod structure;
mod tar;
mod tensors;
pub(crate) mod unpacked;
mod walk;
mod write;

pub use self::structure::{Call, Object, Objects};
pub(crate) use self::{
    archive::read_zip,
    export::{is_export, read_export},
    stream::read_stream,
    structure::write as write_structure,
    tar::read_tar,
    tensors::known_dtype,
    write::write_zip,
};
