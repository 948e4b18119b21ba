//! Wrappings that several formats come in. They know nothing of tensors' names or meaning.

pub(crate) mod compressed;
#[cfg(feature = "pytorch")]
pub(crate) mod pickle;
pub(crate) mod zip;
