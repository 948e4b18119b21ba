//! Wrappings that several formats come in. They know nothing of tensors' names or meaning.

pub(crate) mod compressed;
pub(crate) mod inflate;
#[cfg(any(feature = "burn-records", feature = "flax"))]
pub(crate) mod message_pack;
#[cfg(feature = "pytorch")]
pub(crate) mod pickle;
pub(crate) mod tar;
pub(crate) mod zip;
