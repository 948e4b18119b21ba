//! Burn's formats.

pub(crate) mod burnpack;
#[cfg(feature = "burn-records")]
pub(crate) mod record;
pub(crate) mod signature;
