//! The command, run as a user runs it.

mod convert;
mod inspect;
mod support;
