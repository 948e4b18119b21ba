//! Saving, with a progress bar, so that Ctrl-C leaves no temporary file.

use std::{
    path::Path,
    sync::{Arc, atomic::AtomicBool},
};

use signal_hook::{consts::TERM_SIGNALS, flag};
use tensorkeep::{Checkpoint, Error, Omission, Result, SaveOptions, Saved, text::Escaped};

use crate::terminal::{self, Count};

pub(crate) fn save(options: SaveOptions, checkpoint: &Checkpoint, path: &Path) -> Result<Saved> {
    let cancel = Arc::<AtomicBool>::default();
    for &signal in TERM_SIGNALS {
        // The first signal asks the save to stop, and a second one doesn't wait for it.
        flag::register_conditional_default(signal, cancel.clone())
            .and_then(|_| flag::register(signal, cancel.clone()))
            .map_err(Error::from)?;
    }
    let bar = terminal::progress_bar(0);
    let options = options.cancel_on(cancel).progress(move |progress| {
        bar.set_length(progress.total);
        bar.set_position(progress.done);
    });
    options.save(checkpoint, path)
}

/// Tells of all that a save changed or left behind.
pub(crate) fn warn_of_losses(saved: &Saved) {
    for omission in &saved.omitted {
        let is_flattened = *omission == Omission::ValuesForPyTorch;
        let cure = if is_flattened { "; `tensorkeep edit` keeps a .pt nested, so that it still resumes" } else { "" };
        terminal::warning(format_args!("not carried over: {omission}{cure}"));
    }
    if let Some(first) = saved.decoded.first() {
        let count = Count(saved.decoded.len(), "quantized or sparse tensor");
        terminal::warning(format_args!("decoded {count} to plain values, starting with `{}`", Escaped(first)));
    }
    if saved.overflows > 0 {
        terminal::warning(format_args!("{} overflowed in the cast", Count(saved.overflows as usize, "finite value")));
    }
}
