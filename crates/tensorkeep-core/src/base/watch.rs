//! Following a long job, and stopping it.

use alloc::sync::Arc;
use core::{
    fmt,
    sync::atomic::{AtomicBool, Ordering},
};

use super::error::{ErrorKind, Result};

/// How far a save, a load or a pass over tensors has got, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// The bytes done so far.
    pub done: u64,
    /// The bytes to do in all.
    pub total: u64,
}

/// Who hears of a job's progress, and the flag that cancels it.
///
/// It serves every job that reads tensors or downloads: saves, loads, `verify`, `salvage`, `diff` and `stats`. Work
/// that takes several passes counts each from zero.
///
/// ```
/// # use tensorkeep::{Checkpoint, TensorData, Watch};
/// # let mut checkpoint = Checkpoint::new();
/// # checkpoint.insert("weight", TensorData::from_vec(vec![7u8; 1000], [10, 100])?)?;
/// let (sender, receiver) = std::sync::mpsc::channel();
/// let watch = Watch::new().progress(move |progress| sender.send((progress.done, progress.total)).unwrap());
/// watch.during(|| checkpoint.verify())?;
/// assert_eq!(receiver.try_iter().last(), Some((1000, 1000)));
/// # Ok::<(), tensorkeep::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Watch {
    report: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
    cancel: Option<Arc<AtomicBool>>,
}

// A `Source` is not told whom it reads for, so the watch is kept by thread.
#[cfg(feature = "std")]
std::thread_local! {
    static CURRENT: core::cell::RefCell<Watch> = const { core::cell::RefCell::new(Watch::new()) };
}

impl Watch {
    /// One that reports to nobody, and never cancels.
    pub const fn new() -> Self {
        Self { report: None, cancel: None }
    }

    /// Calls `report` on the job's own thread after every few megabytes.
    pub fn progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { report: Some(Arc::new(report)), ..self }
    }

    /// Stops the job with [`ErrorKind::Cancelled`] once `flag` is set. A save or a load has then changed nothing.
    pub fn cancel_on(self, flag: Arc<AtomicBool>) -> Self {
        Self { cancel: Some(flag), ..self }
    }

    /// Does `work`, and watches the jobs that it runs on this thread.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        #[cfg(feature = "std")]
        let _even_after_a_panic = {
            struct Restore(Watch);
            impl Drop for Restore {
                fn drop(&mut self) {
                    CURRENT.set(core::mem::take(&mut self.0));
                }
            }
            Restore(CURRENT.replace(self.clone()))
        };
        work()
    }

    /// The one that this thread works under.
    #[doc(hidden)]
    pub fn current() -> Self {
        #[cfg(feature = "std")]
        return CURRENT.with_borrow(Clone::clone);
        #[cfg(not(feature = "std"))]
        Self::new()
    }

    /// This one, with whatever it leaves unset taken from the thread's.
    #[doc(hidden)]
    pub fn or_current(&self) -> Self {
        let current = Self::current();
        Self { report: self.report.clone().or(current.report), cancel: self.cancel.clone().or(current.cancel) }
    }

    /// For the passes inside a job that counts its own progress, and for the threads that help.
    #[doc(hidden)]
    pub fn cancel_only(&self) -> Self {
        Self { report: None, cancel: self.cancel.clone() }
    }

    #[doc(hidden)]
    pub fn is_set(&self) -> bool {
        self.report.is_some() || self.cancel.is_some()
    }

    /// Reports `progress`, and fails if the job is cancelled.
    #[doc(hidden)]
    pub fn advance(&self, progress: Progress) -> Result<()> {
        if let Some(report) = &self.report {
            report(progress);
        }
        self.check()
    }

    /// Fails if the job is cancelled.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        if self.cancel.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Err(ErrorKind::Cancelled.into());
        }
        Ok(())
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("cancel", &self.cancel).finish_non_exhaustive()
    }
}
