//! Long calls. Each runs on a thread of its own, while the caller lets go of the GIL and listens for Ctrl-C.

use std::{
    panic,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, RecvTimeoutError},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use pyo3::prelude::*;

const BETWEEN_CHECKS: Duration = Duration::from_millis(50);

/// For work that changes nothing and reads none of the caller's memory. After Ctrl-C it is left to finish unheard.
pub(crate) fn abandonable<T: Send + 'static>(py: Python<'_>, work: impl FnOnce() -> T + Send + 'static) -> PyResult<T> {
    let (worker, listened) = listen_during(py, work)?;
    listened?;
    Ok(join(py, worker))
}

/// For work that stops soon after its flag is set. If it changes what the caller can see, or reads memory that the
/// caller may then change or free, it is waited for even after Ctrl-C.
pub(crate) fn cancellable<T: Send + 'static>(
    py: Python<'_>,
    is_visible: bool,
    work: impl FnOnce(Arc<AtomicBool>) -> T + Send + 'static,
) -> PyResult<T> {
    let cancel = Arc::<AtomicBool>::default();
    let flag = cancel.clone();
    let (worker, listened) = listen_during(py, move || work(flag))?;
    cancel.store(listened.is_err(), Ordering::Relaxed);
    match listened {
        Ok(()) => Ok(join(py, worker)),
        Err(interrupt) => {
            if is_visible {
                join(py, worker);
            }
            Err(interrupt)
        }
    }
}

/// Returns once the work is over, or with what a signal's handler raised before that.
fn listen_during<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> T + Send + 'static,
) -> PyResult<(JoinHandle<T>, PyResult<()>)> {
    let (running, over) = mpsc::channel::<()>();
    let worker = thread::Builder::new().name("tensorkeep".into()).spawn(move || {
        let _dropped_even_by_a_panic = running;
        work()
    })?;
    let listened = py.detach(move || {
        while over.recv_timeout(BETWEEN_CHECKS) == Err(RecvTimeoutError::Timeout) {
            Python::attach(|py| py.check_signals())?;
        }
        Ok(())
    });
    Ok((worker, listened))
}

fn join<T: Send>(py: Python<'_>, worker: JoinHandle<T>) -> T {
    py.detach(|| worker.join()).unwrap_or_else(|payload| panic::resume_unwind(payload))
}
