//! For tests: makes each write, sync, rename and removal fail in turn.

use std::{cell::Cell, io, path::Path};

thread_local! {
    /// The calls to let through before failing, and whether every later one fails too, as on a full disk.
    static FAULT: Cell<Option<(usize, bool)>> = const { Cell::new(None) };
    static FAILED: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn point() -> io::Result<()> {
    let Some((left, lasting)) = FAULT.get() else { return Ok(()) };
    FAULT.set(if left > 0 { Some((left - 1, lasting)) } else { lasting.then_some((0, true)) });
    FAILED.set(FAILED.get() || left == 0);
    if left == 0 { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
}

/// Runs `trial` with a fault at each point, passing it the call that arms it. Returns how many points there were.
pub fn at_every_point(trial: impl Fn(&Path, &dyn Fn())) -> usize {
    let reaches = |point| {
        [false, true].map(|lasting| {
            FAILED.set(false);
            trial(tempfile::tempdir().unwrap().path(), &|| FAULT.set(Some((point, lasting))));
            FAILED.get()
        })
    };
    (0..).take_while(|&point| reaches(point)[0]).count()
}

/// Lets every later call through.
pub fn disarm() {
    FAULT.set(None);
}

/// Whether a call has failed in this trial.
pub fn has_struck() -> bool {
    FAILED.get()
}
