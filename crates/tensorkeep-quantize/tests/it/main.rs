//! The encoders against ggml's bytes, alone and as a step of the reader.

mod kernels;
mod reading;
mod support;
