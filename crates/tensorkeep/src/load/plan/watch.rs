//! Following a load, and stopping it.

use alloc::{sync::Arc, vec::Vec};
use core::{
    fmt,
    sync::atomic::{AtomicBool, Ordering},
};

use crate::{
    base::{ErrorKind, Progress, Result},
    tensor::{Tensor, TensorData, TensorReader},
};

/// Who wants to hear of a load, and how far it has got.
#[derive(Clone, Default)]
pub(in crate::load) struct Watch {
    pub(in crate::load) report: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
    pub(in crate::load) cancel: Option<Arc<AtomicBool>>,
    done: u64,
    pub(in crate::load) total: u64,
}

impl Watch {
    pub(super) fn is_wanted(&self) -> bool {
        self.report.is_some() || self.cancel.is_some()
    }

    /// Reads in steps, and advances after each.
    pub(super) fn read(&mut self, reader: &mut TensorReader, tensors: &[&Tensor]) -> Result<Vec<TensorData>> {
        self.clone().follow(|| reader.read_paced(tensors, &mut |bytes| self.advance(bytes)))
    }

    /// Does `work`, in which a download is reported and a wait for the network can be cancelled.
    #[cfg(feature = "std")]
    pub(super) fn follow<T>(&self, work: impl FnOnce() -> T) -> T {
        let reported = || match self.report.clone() {
            Some(report) => Progress::watch(move |progress| report(progress), work),
            None => work(),
        };
        if self.cancel.is_some() { crate::base::cancel::under(self.cancel.clone(), reported) } else { reported() }
    }

    #[cfg(not(feature = "std"))]
    pub(super) fn follow<T>(&self, work: impl FnOnce() -> T) -> T {
        work()
    }

    /// Notes that more bytes were read. Fails if the load is cancelled.
    pub(super) fn advance(&mut self, bytes: u64) -> Result<()> {
        self.done = self.total.min(self.done + bytes);
        if let Some(report) = &self.report {
            report(Progress { done: self.done, total: self.total });
        }
        if self.cancel.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Err(ErrorKind::Cancelled.into());
        }
        Ok(())
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("done", &self.done).field("total", &self.total).finish_non_exhaustive()
    }
}
