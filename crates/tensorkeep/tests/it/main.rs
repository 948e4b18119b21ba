//! Tests of the library's public behaviour. `scripts/fixtures` makes the files that they open.
#![cfg(feature = "pytorch")]

#[cfg(all(feature = "gguf", feature = "onnx"))]
mod archives;
mod bad_input;
#[cfg(feature = "burn-records")]
mod burn_old_records;
mod burn_quantized;
mod by_values;
mod carried_values;
mod casts;
mod checks;
mod configurations;
mod conformance;
mod dequantizing;
mod distributed;
mod encodings;
mod extension;
mod file_systems;
#[cfg(feature = "flax")]
mod flax;
mod folders;
#[cfg(feature = "gguf")]
mod gguf;
#[cfg(feature = "gguf-models")]
mod gguf_models;
mod growth;
mod gzip;
#[cfg(feature = "hdf5")]
mod hdf5;
mod history;
mod inference;
mod inverse;
mod laziness;
mod limits;
mod load_progress;
mod mapping;
mod meanings;
mod merging;
mod modules;
mod namings;
#[cfg(feature = "numpy")]
mod numpy;
#[cfg(feature = "onnx")]
mod onnx;
mod other_files;
mod quantized_variants;
mod ranks;
mod records;
mod replacing_folders;
mod reports;
mod rotary;
#[cfg(feature = "gguf")]
mod rotary_fit;
mod rules;
mod rules_file;
mod saving;
mod saving_folders;
mod saving_models;
mod sound_files;
mod stored_metadata;
mod structure;
mod support;
mod traces;
mod training;
mod values;
mod views;
mod warnings;
mod zip_members;
