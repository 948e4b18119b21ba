//! The layout and arithmetic of each block type that is decoded.
//!
//! Each function here fills the values of one block. They keep ggml's order of operations, so that results agree to
//! the bit. All are inlined into a loop over many blocks, and their array lengths let the compiler vectorize them.

mod code_books;
mod lattice;
mod linear;
mod lookup;
mod packing;

pub(super) use lattice::{iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs};
pub(super) use linear::{q2_k, q3_k, q4_0, q4_1, q4_k, q5_0, q5_1, q5_k, q6_k, q8_0, tq1_0, tq2_0};
pub(super) use lookup::{iq4_nl, iq4_xs, mxfp4, nvfp4};

/// The bytes of an `f32`. Values go straight to the caller's memory, which need not be aligned.
pub(super) type Single = [u8; 4];
