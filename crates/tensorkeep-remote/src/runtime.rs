//! Running requests from blocking code.

use std::{
    sync::{Arc, Condvar, Mutex, OnceLock, PoisonError},
    time::Duration,
};

use tensorkeep_core::base::{Error, Result, Watch};
use tokio::{
    runtime::{Builder, Runtime},
    task::AbortHandle,
};

use super::fork::PerProcess;

/// How often a wait looks at whether its save was cancelled.
const CANCEL_CHECK: Duration = Duration::from_millis(50);

/// A runtime of our own, which is only ever spawned onto. That makes waiting safe inside the caller's runtime too.
fn runtime() -> &'static Result<Runtime> {
    static RUNTIME: PerProcess<OnceLock<Result<Runtime>>> = PerProcess::new();
    RUNTIME.get().get_or_init(|| {
        Ok(Builder::new_multi_thread().worker_threads(2).thread_name("tensorkeep-net").enable_all().build()?)
    })
}

/// Work under way, whose result any number of threads can wait for. Dropping it stops the work.
pub(super) struct Task<T> {
    outcome: Arc<Outcome<T>>,
    work: Option<AbortHandle>,
}

struct Outcome<T> {
    result: OnceLock<Result<T>>,
    lock: Mutex<()>,
    is_set: Condvar,
}

impl<T> Outcome<T> {
    fn new() -> Arc<Self> {
        Arc::new(Self { result: OnceLock::new(), lock: Mutex::new(()), is_set: Condvar::new() })
    }

    fn set(&self, result: Result<T>) {
        let _held = self.lock.lock();
        self.result.get_or_init(|| result);
        self.is_set.notify_all();
    }
}

impl<T: Send + Sync + 'static> Task<T> {
    pub(super) fn spawn(work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        let runtime = match runtime() {
            Ok(runtime) => runtime,
            Err(error) => return Self::finished(Err(error.clone())),
        };
        let work = runtime.spawn(work);
        let task = Self { outcome: Outcome::new(), work: Some(work.abort_handle()) };
        // A second task outlives a panic of the work, so that nobody waits for ever.
        let outcome = task.outcome.clone();
        runtime.spawn(async move { outcome.set(work.await.unwrap_or_else(|panic| Err(Error::custom(panic)))) });
        task
    }

    pub(super) fn finished(result: Result<T>) -> Self {
        let outcome = Outcome::new();
        outcome.set(result);
        Self { outcome, work: None }
    }

    /// Waits to the end. This is for a request that changes a store, where it matters whether it did.
    pub(super) fn wait(&self) -> Result<&T> {
        self.outcome.result.wait().as_ref().map_err(Clone::clone)
    }

    /// Waits, but gives up as soon as the save that this thread works for is cancelled.
    pub(super) fn wait_unless_cancelled(&self) -> Result<&T> {
        loop {
            if let Some(result) = self.wait_at_most(CANCEL_CHECK) {
                return result;
            }
            Watch::current().check()?;
        }
    }

    /// The result, if it comes in time.
    pub(super) fn wait_at_most(&self, limit: Duration) -> Option<Result<&T>> {
        let Outcome { result, lock, is_set } = &*self.outcome;
        if result.get().is_none() {
            let held = lock.lock().unwrap_or_else(PoisonError::into_inner);
            drop(is_set.wait_timeout_while(held, limit, |()| result.get().is_none()));
        }
        Some(result.get()?.as_ref().map_err(Clone::clone))
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        if let Some(work) = &self.work {
            work.abort();
        }
    }
}

/// Makes a request that changes a store, and waits for it to the end.
pub(super) fn run<T: Clone + Send + Sync + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    Task::spawn(work).wait().cloned()
}

/// Makes a request that changes nothing, and so can be given up.
pub(super) fn query<T: Clone + Send + Sync + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    Task::spawn(work).wait_unless_cancelled().cloned()
}
