//! What makes a folder of weights a model: its side files, a configuration that is true, and ties stored once.

mod config;
mod copy;
mod json_text;
mod pipeline;
mod select;
mod ties;

pub(super) use copy::Copies;
pub(super) use select::family;
pub(super) use ties::store_declared_once;

const CONFIG: &str = "config.json";
const ADAPTER_CONFIG: &str = "adapter_config.json";
