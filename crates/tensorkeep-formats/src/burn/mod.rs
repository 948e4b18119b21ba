//! Burn's formats.

pub(crate) mod burnpack;
mod params;
mod quantized;
#[cfg(feature = "burn-records")]
pub(crate) mod record;
mod scheme;
pub(crate) mod signature;
