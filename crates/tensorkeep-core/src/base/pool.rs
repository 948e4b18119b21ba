//! Threads that survive a fork. Rayon's global pool has none in the child, where work given to it would wait for good.

use std::{
    process,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use rayon::{Scope, ThreadPool, ThreadPoolBuilder};

pub(super) fn join<A: Send, B: Send>(a: impl FnOnce() -> A + Send, b: impl FnOnce() -> B + Send) -> (A, B) {
    match after_fork() {
        Some(pool) => pool.join(a, b),
        None => rayon::join(a, b),
    }
}

pub(super) fn in_place_scope<'scope, T>(work: impl FnOnce(&Scope<'scope>) -> T) -> T {
    match after_fork() {
        Some(pool) => pool.in_place_scope(work),
        None => rayon::in_place_scope(work),
    }
}

/// The pool to use in place of the global one: there is one only in a process that was forked after a read.
fn after_fork() -> Option<&'static ThreadPool> {
    static FIRST_PROCESS: AtomicU32 = AtomicU32::new(0);
    static REPLACEMENT: Mutex<Option<(u32, &ThreadPool)>> = Mutex::new(None);

    if !cfg!(unix) || rayon::current_thread_index().is_some() {
        return None;
    }
    let process = process::id();
    match FIRST_PROCESS.compare_exchange(0, process, Relaxed, Relaxed) {
        Err(first) if first != process => {}
        _ => return None,
    }
    let mut replacement = REPLACEMENT.lock().unwrap_or_else(PoisonError::into_inner);
    if replacement.is_none_or(|(owner, _)| owner != process) {
        let pool = ThreadPoolBuilder::new().build().expect("a forked process can start threads");
        *replacement = Some((process, Box::leak(Box::new(pool))));
    }
    replacement.map(|(_, pool)| pool)
}
