//! Checkpoints of a training run: a folder of steps, each of which appears whole or not at all.

mod checkpointer;
#[cfg(test)]
mod fault_tests;
mod parts;
mod ranks;
mod retention;
mod shelf;
mod step;

pub use checkpointer::Checkpointer;
pub use parts::Parts;
pub use ranks::Rank;
pub use shelf::{Best, StepSaved};
pub use step::Step;
