//! The exit status of a process that met an error where nothing could catch it.
#![allow(unsafe_code)]

use std::{
    process,
    sync::atomic::{AtomicU32, Ordering},
};

use pyo3::{ffi, prelude::*};

/// The process that failed. A child that is forked from it later has not.
static FAILED: AtomicU32 = AtomicU32::new(0);

/// Makes the status 1, once Python has run all its own cleanup. No handler of `atexit` can set it.
#[pyfunction]
pub(crate) fn fail_at_exit(_attached: Python<'_>) {
    extern "C" fn fail() {
        if FAILED.load(Ordering::Relaxed) == process::id() {
            process::exit(1);
        }
    }
    if FAILED.swap(process::id(), Ordering::Relaxed) == 0 {
        // SAFETY: this thread holds the GIL, and `fail` uses nothing of Python, which is gone when it runs.
        unsafe { ffi::Py_AtExit(Some(fail)) };
    }
}
