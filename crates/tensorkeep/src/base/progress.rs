//! Telling the caller how far a long job has got.

#[cfg(feature = "std")]
use std::{cell::RefCell, rc::Rc};

/// How far a save, a load or a pass over tensors has got, in bytes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// The bytes done so far.
    pub done: u64,
    /// The bytes to do in all.
    pub total: u64,
}

#[cfg(feature = "std")]
type Watcher = Option<Rc<dyn Fn(Progress)>>;

#[cfg(feature = "std")]
thread_local! {
    static WATCHER: RefCell<Watcher> = const { RefCell::new(None) };
}

impl Progress {
    /// Does `work`, and calls `report` on this thread after every few megabytes that it streams.
    ///
    /// That covers `verify`, `salvage`, `diff`, `stats` and `read_chunks`, and a download into the Hub's cache.
    /// Work that takes several passes counts each from zero.
    ///
    /// ```
    /// # use tensorkeep::{Checkpoint, Progress, TensorData};
    /// # let mut checkpoint = Checkpoint::new();
    /// # checkpoint.insert("weight", TensorData::from_vec(vec![7u8; 1000], [10, 100])?)?;
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// let report = move |progress: Progress| sender.send((progress.done, progress.total)).unwrap();
    /// Progress::watch(report, || checkpoint.verify())?;
    /// assert_eq!(receiver.iter().last(), Some((1000, 1000)));
    /// # Ok::<(), tensorkeep::Error>(())
    /// ```
    #[cfg(feature = "std")]
    pub fn watch<T>(report: impl Fn(Self) + 'static, work: impl FnOnce() -> T) -> T {
        struct Restore(Watcher);
        impl Drop for Restore {
            fn drop(&mut self) {
                WATCHER.set(self.0.take());
            }
        }
        let _even_after_a_panic = Restore(WATCHER.replace(Some(Rc::new(report))));
        work()
    }

    /// Tells this thread's watcher, if it has one.
    pub(crate) fn report(self) {
        #[cfg(feature = "std")]
        if let Some(watcher) = WATCHER.with_borrow(Clone::clone) {
            watcher(self);
        }
    }
}
