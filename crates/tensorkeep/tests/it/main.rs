//! Tests of the library's public behaviour. `scripts/fixtures` makes the files that they open.
#![cfg(feature = "pytorch")]

mod bad_input;
mod conformance;
mod laziness;
mod limits;
mod saving;
mod stored_metadata;
mod support;
mod values;
mod views;
