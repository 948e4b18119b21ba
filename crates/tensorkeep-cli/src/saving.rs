//! Saving, with a progress bar, so that Ctrl-C or a closed terminal leaves no temporary file.

use std::{
    path::Path,
    sync::{Arc, atomic::AtomicBool},
};

use signal_hook::{consts::TERM_SIGNALS, flag};
use tensorkeep::{Checkpoint, Error, Omission, Result, SaveOptions, Saved, text::Escaped};

use crate::{
    progress,
    terminal::{self, Count},
    warnings,
};

pub(crate) fn save(options: SaveOptions, checkpoint: &Checkpoint, path: &Path) -> Result<Saved> {
    watched(options, |options| options.save(checkpoint, path))
}

/// Gives `save` the options with a progress bar, and with signals that cancel it.
pub(crate) fn watched(options: SaveOptions, save: impl FnOnce(SaveOptions) -> Result<Saved>) -> Result<Saved> {
    let cancel = Arc::<AtomicBool>::default();
    for &signal in TERM_SIGNALS {
        // The first signal asks the save to stop, and a second one doesn't wait for it.
        flag::register_conditional_default(signal, cancel.clone())
            .and_then(|_| flag::register(signal, cancel.clone()))
            .map_err(Error::from)?;
    }
    // A terminal that closes can send this one twice, so it never gets impatient.
    #[cfg(unix)]
    if !is_ignored(libc::SIGHUP) {
        flag::register(libc::SIGHUP, cancel.clone()).map_err(Error::from)?;
    }
    progress::with_bar("writing", |bar| save(options.cancel_on(cancel).progress(move |progress| bar.set(progress))))
}

/// Whether our parent told us to ignore `signal`, as `nohup` does. A handler would undo that.
#[cfg(unix)]
#[allow(unsafe_code)]
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills in the current one.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

/// Tells of all that a save changed or left behind.
pub(crate) fn warn_of_losses(saved: &Saved) {
    for omission in &saved.omitted {
        match omission {
            Omission::ValuesOutsideSubtree => terminal::say(format_args!("left behind: {omission}")),
            Omission::ValuesForPyTorch => terminal::warning(
                "PyTorch will see one flat dict of tensors; the other values are in the file too, for tensorkeep \
                 alone; `tensorkeep edit` keeps a .pt nested, so that it still resumes",
            ),
            Omission::UnnamedTensor(_) => {
                terminal::warning(format_args!("not carried over: {omission:#}; to keep it, use `--all-tensors`"));
            }
            _ => terminal::warning(format_args!("not carried over: {omission}")),
        }
    }
    warnings::print(&saved.warnings);
    if let Some(first) = saved.decoded.first() {
        let count = Count(saved.decoded.len(), "quantized or sparse tensor");
        terminal::warning(format_args!("decoded {count} to plain values, starting with `{}`", Escaped(first)));
    }
    for rank in &saved.foreign_parts {
        terminal::warning(format_args!(
            "part {rank} there is of another checkpoint, so there is no index; run it again"
        ));
    }
    if saved.overflows > 0 {
        terminal::warning(format_args!("{} overflowed in the cast", Count(saved.overflows as usize, "finite value")));
    }
}
