//! What the casts of a read lost, and whether that stops it.

use alloc::{string::String, sync::Arc, vec::Vec};

use crate::{
    base::{DType, ErrorKind, IndexMap, Result, Warning},
    tensor::kernels,
};

/// By the tensor's name.
#[derive(Default)]
pub struct CastLosses(IndexMap<Arc<str>, Loss>);

#[derive(Default)]
struct Loss {
    /// Finite values that were put out of range.
    overflows: u64,
    nonzero_before: u64,
    nonzero_after: u64,
    is_allowed: bool,
}

impl Loss {
    fn is_mostly_zeroed(&self) -> bool {
        2 * self.nonzero_after < self.nonzero_before
    }
}

impl CastLosses {
    /// Casts a block of `tensor`, and notes what that loses.
    pub(super) fn cast(&mut self, tensor: &Arc<str>, from: DType, to: DType, input: &[u8], output: &mut [u8]) {
        let mut loss = Loss { overflows: kernels::cast(from, to, input, output), ..Loss::default() };
        if kernels::can_turn_to_zero(from, to) {
            let count = (output.len() / to.component().width()) as u64;
            loss.nonzero_after = kernels::count_nonzero(to, output);
            // Trained weights have a few zeros in most blocks, and so few can't decide the matter.
            let is_mostly_kept = loss.nonzero_after >= count - count / 256;
            loss.nonzero_before = if is_mostly_kept { loss.nonzero_after } else { kernels::count_nonzero(from, input) };
        }
        if loss.overflows > 0 || loss.nonzero_before > 0 {
            self.add(tensor.clone(), loss);
        }
    }

    /// Lets whatever `tensor` has lost so far pass.
    pub(super) fn allow(&mut self, tensor: &str) {
        if let Some(loss) = self.0.get_mut(tensor) {
            loss.is_allowed = true;
        }
    }

    pub(super) fn merge(&mut self, next: Self) {
        for (tensor, loss) in next.0 {
            self.add(tensor, loss);
        }
    }

    fn add(&mut self, tensor: Arc<str>, more: Loss) {
        let total = self.0.entry(tensor).or_default();
        total.overflows += more.overflows;
        total.nonzero_before += more.nonzero_before;
        total.nonzero_after += more.nonzero_after;
        total.is_allowed |= more.is_allowed;
    }

    /// Refuses the losses that were not allowed.
    pub(super) fn check(&self) -> Result<()> {
        match self.warnings_of(|loss| !loss.is_allowed).into_iter().next() {
            Some(warning) => Err(ErrorKind::Refused(warning).into()),
            None => Ok(()),
        }
    }

    pub fn overflows(&self) -> u64 {
        self.0.values().map(|loss| loss.overflows).sum()
    }

    pub fn warnings(&self) -> Vec<Warning> {
        self.warnings_of(|_| true)
    }

    fn warnings_of(&self, counts: impl Fn(&Loss) -> bool) -> Vec<Warning> {
        let losses = || self.0.iter().filter(|(_, loss)| counts(loss));
        let mut warnings = Vec::new();
        if let Some((first, _)) = losses().find(|(_, loss)| loss.overflows > 0) {
            let values = losses().map(|(_, loss)| loss.overflows).sum();
            warnings.push(Warning::Overflow { first: String::from(&**first), values });
        }
        let zeroed = || losses().filter(|(_, loss)| loss.is_mostly_zeroed());
        if let Some((first, _)) = zeroed().next() {
            warnings.push(Warning::CastToZero { first: String::from(&**first), count: zeroed().count() });
        }
        warnings
    }
}
