//! Converts a language model from transformers' form to llama.cpp's, and back, for
//! [tensorkeep](https://docs.rs/tensorkeep): its settings, its tokenizer and its tensors. No weight is read until the
//! result is written.
//!
//! Depend on `tensorkeep`, which exports all that is meant for users. The rest can change in any release.

// The core's error macros name it.
extern crate alloc;

#[doc(hidden)]
mod file;
mod finite;
#[doc(hidden)]
mod forms;
mod layers;
mod metadata;
#[doc(hidden)]
mod model;
mod places;
mod quantization;
mod rope;
mod settings;
#[doc(hidden)]
mod table;
#[doc(hidden)]
mod tokenizer;

#[doc(hidden)]
pub use self::{
    file::GgufFile,
    forms::Meanings,
    model::{GgufModel, TransformersModel, describes_model},
    table::{Table, Tables},
    tokenizer::TOKENIZER_FILES,
};
pub use self::{file::GgufTensor, quantization::Quantization};
