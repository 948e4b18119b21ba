//! ONNX: a protocol buffer that holds a graph of operations, whose *initializers* and constants are the weights.

mod attribute;
mod elements;
mod graph;
mod layers;
mod protobuf;
mod read;
mod tensor;
mod varints;

pub(crate) use read::{external_files, read};
