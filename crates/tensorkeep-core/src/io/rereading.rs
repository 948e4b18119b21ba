//! Keeping a remote file's bytes for a reader that passes over them several times.

use alloc::boxed::Box;

/// Starts keeping, until what it returns is dropped.
#[cfg(feature = "std")]
type Keeper = fn() -> Box<dyn Send>;

#[cfg(feature = "std")]
static KEEPER: std::sync::OnceLock<Keeper> = std::sync::OnceLock::new();

/// While this lives, the remote bytes that are read and that memory can't hold are kept in a temporary file.
pub struct Rereading {
    _keeping: Option<Box<dyn Send>>,
}

impl Rereading {
    /// Remote sources share one cache, and so one keeper. The first that is opened sets it.
    #[cfg(feature = "std")]
    pub fn set_keeper(keeper: Keeper) {
        KEEPER.get_or_init(|| keeper);
    }

    pub fn begin() -> Self {
        #[cfg(feature = "std")]
        return Self { _keeping: KEEPER.get().map(|keeper| keeper()) };
        #[cfg(not(feature = "std"))]
        Self { _keeping: None }
    }
}
