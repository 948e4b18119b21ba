//! Deciding when a checkpoint on the Hub is downloaded into the cache.

#[cfg(feature = "std")]
use std::sync::Arc;

#[cfg(feature = "std")]
use tensorkeep_core::io::Folder;
use tensorkeep_core::{base::Result, tensor::Tensor};

use super::Checkpoint;

/// The files that a load may have to download first. There are none unless they are on the Hub.
#[derive(Default)]
pub(crate) struct Download {
    #[cfg(feature = "std")]
    folder: Option<Arc<dyn Folder>>,
}

impl Download {
    /// Downloads the files, if `tensors` are a good part of them. A cache that can't be written only costs time.
    #[cfg_attr(not(feature = "std"), allow(unused_variables))]
    pub(crate) fn run_for<'a>(self, tensors: impl Iterator<Item = &'a Tensor>) -> Result<()> {
        #[cfg(feature = "std")]
        if let Some(folder) = self.folder {
            // One machine's share must not make it download the others'.
            let wanted = tensors.filter(|tensor| !tensor.is_share).map(Tensor::byte_len).fold(0, u64::saturating_add);
            folder.keep_opened(wanted).or_else(tensorkeep_core::io::unless_only_the_cache_failed)?;
        }
        Ok(())
    }
}

impl core::fmt::Debug for Download {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_struct("Download").finish_non_exhaustive()
    }
}

impl Checkpoint {
    /// Says that all the tensors are about to be read, for a loader that reads them one by one.
    ///
    /// It fails if the checkpoint [can't be loaded](Self::check_loadable). A model on the Hub is then downloaded into
    /// the cache, as [`OpenOptions::hub_cache`](crate::OpenOptions::hub_cache) describes. [`read_all`](Self::read_all)
    /// and loads do the same themselves.
    pub fn prepare_load(&self) -> Result<()> {
        self.check_loadable()?;
        self.download().run_for(self.tensors().iter())
    }

    pub(crate) fn download(&self) -> Download {
        Download {
            #[cfg(feature = "std")]
            folder: self.contents.origin.folder.clone().filter(|_| !self.declines_hub_cache),
        }
    }
}
