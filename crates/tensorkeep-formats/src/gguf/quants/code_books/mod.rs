//! The code books of the IQ types, one byte for each value.
//!
//! They are data of the format, by the authors of ggml and llama.cpp. `scripts/gguf_code_books.py` extracts them from
//! Python's `gguf` package, whose licence is in the file `LICENSE` beside them.

pub(super) const IQ2_XXS: &[[u8; 8]] = include_bytes!("iq2_xxs.bin").as_chunks().0;
pub(super) const IQ2_XS: &[[u8; 8]] = include_bytes!("iq2_xs.bin").as_chunks().0;
pub(super) const IQ2_S: &[[u8; 8]] = include_bytes!("iq2_s.bin").as_chunks().0;
pub(super) const IQ3_XXS: &[[u8; 4]] = include_bytes!("iq3_xxs.bin").as_chunks().0;
pub(super) const IQ3_S: &[[u8; 4]] = include_bytes!("iq3_s.bin").as_chunks().0;
/// Of both IQ1_S and IQ1_M. Its bytes are signed.
pub(super) const IQ1: &[[u8; 8]] = include_bytes!("iq1_s.bin").as_chunks().0;
