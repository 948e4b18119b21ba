//! PEFT's LoRA adapters.

mod base;
mod config;
mod keys;
mod merge;
mod rule;
mod unmerged;

pub(in crate::rules) use rule::Lora;
pub(crate) use unmerged::Unmerged;
