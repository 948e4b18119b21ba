//! Merging PEFT's LoRA adapters.

mod base;
mod config;
mod keys;
mod merge;
mod rule;

pub(in crate::rules) use rule::Lora;
