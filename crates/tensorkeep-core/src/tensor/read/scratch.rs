//! Working memory for one block.

use alloc::{vec, vec::Vec};

/// Fresh memory would be faulted in and cleared for every task, so each thread keeps this many buffers for the next.
#[cfg(feature = "std")]
const KEPT: usize = 2;

#[cfg(feature = "std")]
std::thread_local! {
    static SPARE: core::cell::RefCell<Vec<Vec<u8>>> = const { core::cell::RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub(super) struct Scratch(Vec<u8>);

impl Scratch {
    /// The first `len` bytes. They keep their values unless it has to grow.
    pub(super) fn first(&mut self, len: usize) -> &mut [u8] {
        #[cfg(feature = "std")]
        if self.0.is_empty() {
            self.0 = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_default();
        }
        if self.0.len() < len {
            self.0 = vec![0; len];
        }
        &mut self.0[..len]
    }
}

#[cfg(feature = "std")]
impl Drop for Scratch {
    fn drop(&mut self) {
        let _unless_the_thread_is_ending = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if !self.0.is_empty() && spare.len() < KEPT {
                spare.push(core::mem::take(&mut self.0));
            }
        });
    }
}
