//! What the casts of a read lost.

use alloc::{string::String, sync::Arc, vec::Vec};

use crate::{
    base::{DType, IndexMap},
    tensor::kernels,
};

#[derive(Default)]
pub(crate) struct CastLosses {
    /// Finite values that were put out of range.
    pub(crate) overflows: u64,
    /// By the tensor's name.
    nonzero: IndexMap<Arc<str>, Nonzero>,
}

/// How many values were not zero.
#[derive(Default)]
struct Nonzero {
    before: u64,
    after: u64,
}

impl CastLosses {
    /// Casts a block of `tensor`, and notes what that loses.
    pub(super) fn cast(&mut self, tensor: &Arc<str>, from: DType, to: DType, input: &[u8], output: &mut [u8]) {
        self.overflows += kernels::cast(from, to, input, output);
        if !kernels::can_turn_to_zero(from, to) {
            return;
        }
        let count = (output.len() / to.component().width()) as u64;
        let after = kernels::count_nonzero(to, output);
        // Trained weights have a few zeros in most blocks, and so few can't decide the matter.
        let is_mostly_kept = after >= count - count / 256;
        let before = if is_mostly_kept { after } else { kernels::count_nonzero(from, input) };
        self.add(tensor.clone(), Nonzero { before, after });
    }

    pub(super) fn merge(&mut self, next: Self) {
        self.overflows += next.overflows;
        for (tensor, nonzero) in next.nonzero {
            self.add(tensor, nonzero);
        }
    }

    fn add(&mut self, tensor: Arc<str>, more: Nonzero) {
        let total = self.nonzero.entry(tensor).or_default();
        total.before += more.before;
        total.after += more.after;
    }

    /// The tensors in which most of the values that were not zero now are.
    pub(crate) fn zeroed(&self) -> Vec<String> {
        let zeroed = self.nonzero.iter().filter(|(_, nonzero)| 2 * nonzero.after < nonzero.before);
        zeroed.map(|(tensor, _)| String::from(&**tensor)).collect()
    }
}
