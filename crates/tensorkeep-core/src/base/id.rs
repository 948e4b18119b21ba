//! Parameter ids.

use core::{
    fmt,
    hash::BuildHasher,
    sync::atomic::{AtomicUsize, Ordering},
};

/// The identity of a parameter across saves and loads. Optimizers key their state by it. It prints in decimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
// The looser alignment keeps a tensor's description to 128 bytes, which move without a call.
#[repr(Rust, packed(4))]
pub struct ParamId(u64);

impl ParamId {
    /// A new id. It is random, so that the ids of models made in different processes don't meet.
    pub fn random() -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        #[cfg(feature = "std")]
        let seed = std::hash::RandomState::new();
        #[cfg(not(feature = "std"))]
        let seed = hashbrown::DefaultHashBuilder::default();
        Self(seed.hash_one(MADE.fetch_add(1, Ordering::Relaxed)))
    }
}

impl From<u64> for ParamId {
    fn from(id: u64) -> Self {
        Self(id)
    }
}

impl From<ParamId> for u64 {
    fn from(id: ParamId) -> Self {
        id.0
    }
}

impl fmt::Display for ParamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        u64::from(*self).fmt(f)
    }
}
