//! Keeping a remote file's bytes for a reader that passes over them several times.

/// While this lives, the remote bytes that are read and that memory can't hold are kept in a temporary file.
pub(crate) struct Rereading {
    #[cfg(feature = "remote-base")]
    _spilling: super::remote::Spilling,
}

impl Rereading {
    pub(crate) fn begin() -> Self {
        Self {
            #[cfg(feature = "remote-base")]
            _spilling: super::remote::Spilling::begin(),
        }
    }
}
