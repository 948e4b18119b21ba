//! Real Burn modules, against PyTorch's weights and outputs and against Burn's own records.

mod adam;
mod layers;
mod layouts;
mod loading;
mod lora;
mod ports;
mod returning;
mod saving;
mod store;
mod support;
