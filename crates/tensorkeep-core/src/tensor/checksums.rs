//! The checksums that a file records for a tensor's bytes.

use alloc::{sync::Arc, vec::Vec};

use super::describe::{Body, Content, Tensor};

impl Tensor {
    /// Gives a tensor that was just made, and fills its own storage, the CRC of what is stored.
    #[doc(hidden)]
    pub fn set_crc(&mut self, value: u32) {
        match &mut self.body {
            Body::Packed(bytes) => Arc::make_mut(bytes).set_crc(value),
            Body::View(view) => match Arc::get_mut(&mut view.storage).map(|storage| &mut storage.content) {
                Some(Content::Stored { crc, .. }) => *crc = Some(value),
                Some(Content::Decoded(encoding)) => {
                    Arc::get_mut(encoding)
                        .into_iter()
                        .flat_map(|encoding| &mut encoding.parts)
                        .for_each(|part| part.set_crc(value));
                }
                _ => {}
            },
            _ => {}
        }
    }

    /// Notes that the CRC which was just set came with metadata that another program copied.
    #[doc(hidden)]
    pub fn mark_crc_as_copied(&mut self) {
        match &mut self.body {
            Body::Packed(bytes) => Arc::make_mut(bytes).mark_crc_as_copied(),
            Body::View(view) => {
                if let Some(storage) = Arc::get_mut(&mut view.storage) {
                    storage.has_copied_crc = true;
                }
            }
            _ => {}
        }
    }

    /// The CRC that its file records for the storage that it views, if any.
    #[cfg(feature = "std")]
    #[doc(hidden)]
    pub fn recorded_crc(&self) -> Option<u32> {
        let Body::View(view) = &self.unpacked().body else { return None };
        let Content::Stored { crc, .. } = view.storage.content else { return None };
        crc
    }

    /// Whether all that it is read from has a checksum.
    #[doc(hidden)]
    pub fn has_checksum(&self) -> bool {
        match &self.unpacked().body {
            _ if self.element_count() == 0 => true,
            Body::View(view) => match &view.storage.content {
                Content::Stored { crc, .. } => crc.is_some(),
                Content::Values(inner) => inner.has_checksum(),
                Content::Deferred(deferred) => deferred.tensor().is_ok_and(Self::has_checksum),
                // A scale that lies in a zip's pickle is in memory, and was checked with the pickle.
                Content::Decoded(encoding) => encoding.parts().first().is_some_and(Self::has_checksum),
                Content::Computed(computation) => {
                    // A table of what codes stand for is made in memory, and comes from no file.
                    let stored: Vec<_> = computation.inputs.iter().filter(|input| !input.is_in_memory()).collect();
                    !stored.is_empty() && stored.into_iter().all(Self::has_checksum)
                }
                Content::Memory(_) => false,
            },
            Body::Tiles(tiles) => tiles.iter().all(|tile| tile.tensor.has_checksum()),
            Body::Packed(_) | Body::Unreadable(_) => false,
        }
    }

    fn is_in_memory(&self) -> bool {
        matches!(&self.body, Body::View(view) if matches!(view.storage.content, Content::Memory(_)))
    }
}
