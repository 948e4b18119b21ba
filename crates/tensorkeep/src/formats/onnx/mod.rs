//! ONNX: a protocol buffer that holds a graph of operations, whose *initializers* are the weights.

mod elements;
mod graph;
mod layers;
mod protobuf;
mod read;
mod tensor;
mod varints;

pub(crate) use read::read;
