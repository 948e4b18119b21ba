//! Running requests from blocking code.

use std::sync::{Arc, LazyLock, OnceLock};

use tokio::runtime::{Builder, Runtime};

use crate::base::{Error, Result};

/// A runtime of our own, which is only ever spawned onto. That makes waiting safe inside the caller's runtime too.
static RUNTIME: LazyLock<Result<Runtime>> = LazyLock::new(|| {
    Ok(Builder::new_multi_thread().worker_threads(2).thread_name("tensorkeep-net").enable_all().build()?)
});

/// Work under way, whose result any number of threads can wait for.
pub(super) struct Task<T>(Arc<OnceLock<Result<T>>>);

impl<T> Clone for Task<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + Sync + 'static> Task<T> {
    pub(super) fn spawn(work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        let (task, result) = (Self(Arc::default()), |error| Err(Error::custom(error)));
        let slot = task.0.clone();
        match &*RUNTIME {
            // The outer task outlives a panic of the inner one, so that nobody waits for ever.
            Ok(runtime) => {
                drop(runtime.spawn(async move { drop(slot.set(tokio::spawn(work).await.unwrap_or_else(result))) }))
            }
            Err(error) => drop(slot.set(Err(error.clone()))),
        }
        task
    }

    pub(super) fn ready(value: T) -> Self {
        Self(Arc::new(Ok(value).into()))
    }

    pub(super) fn wait(&self) -> Result<&T> {
        self.0.wait().as_ref().map_err(Clone::clone)
    }
}

pub(super) fn run<T: Clone + Send + Sync + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    Task::spawn(work).wait().cloned()
}
