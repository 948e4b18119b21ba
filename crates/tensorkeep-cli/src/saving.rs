//! The flags of the commands that save, and saving so that Ctrl-C or a closed terminal leaves no temporary file.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicBool},
};

use signal_hook::{consts::TERM_SIGNALS, flag};
use tensorkeep::{Error, Result, SaveOptions, Saved, text::display_name};

use crate::progress;

#[derive(clap::Args)]
pub(crate) struct Saving {
    /// Replace OUT if it exists; in a folder, the model that it holds
    #[arg(short, long)]
    force: bool,

    /// Also save the values that are not tensors, such as training arguments, which may hold paths and tokens
    #[arg(long)]
    values: bool,

    /// Save no non-tensor values, not even a Burn record's scalars or those of a .pt that would stay nested
    #[arg(long, conflicts_with = "values")]
    no_values: bool,
}

impl Saving {
    pub(crate) fn options(&self) -> SaveOptions {
        let options = SaveOptions::new().overwrite(self.force);
        if self.values || self.no_values { options.values(self.values) } else { options }
    }
}

// For an OUT that is a model's folder.
#[derive(clap::Args)]
pub(crate) struct FolderFlags {
    /// Make OUT a folder of safetensors shards of at most this size, such as 2GB, with an index
    #[arg(long, value_name = "SIZE", value_parser = |size: &str| parse_size::parse_size(size))]
    max_shard_size: Option<u64>,

    /// Also copy the files beside IN that match, such as `*.png`, into a folder
    #[arg(long, value_name = "GLOB")]
    include: Vec<String>,
}

impl FolderFlags {
    pub(crate) fn add_to(&self, options: SaveOptions) -> SaveOptions {
        let options = self.include.iter().fold(options, SaveOptions::include);
        self.max_shard_size.into_iter().fold(options, SaveOptions::max_shard_size)
    }
}

/// For a result that is no update of any of its `inputs`, and so must not take the place of one.
pub(crate) fn check_apart<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let output = output.canonicalize().ok();
    match inputs.into_iter().find(|input| output.is_some() && input.canonicalize().ok() == output) {
        Some(input) => {
            let input = display_name(input);
            Err(Error::custom(format!(
                "{input}: it is also an input, and would be overwritten; choose another name for the output"
            )))
        }
        None => Ok(()),
    }
}

/// Runs `save` under a progress bar, with options that a signal cancels.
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
    progress::during("writing", || save(options.cancel_on(cancel)))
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
