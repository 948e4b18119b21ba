//! What the environment says to every client.

use std::{env, path::PathBuf, time::Duration};

/// The value of the first of these variables that is set and not blank.
pub(super) fn setting(names: &[&str]) -> Option<String> {
    let values = names.iter().filter_map(|name| env::var(name).ok());
    values.map(|value| value.trim().to_owned()).find(|value| !value.is_empty())
}

/// A path in a variable, with `~` and other variables expanded: a Dockerfile or a `.env` file leaves them as written.
pub(super) fn path(names: &[&str]) -> Option<PathBuf> {
    let home = || env::home_dir()?.into_os_string().into_string().ok();
    let variable = |name: &str| env::var(name).ok();
    Some(shellexpand::full_with_context_no_errors(&setting(names)?, home, variable).into_owned().into())
}

/// The first of these variables that holds a positive number of seconds.
pub(super) fn seconds(names: &[&str]) -> Option<Duration> {
    let mut numbers = names.iter().filter_map(|name| setting(&[name])?.parse::<u32>().ok());
    numbers.find(|&seconds| seconds > 0).map(|seconds| Duration::from_secs(seconds.into()))
}

/// How long a connection may stay silent.
pub(super) fn timeout() -> Duration {
    seconds(&["TENSORKEEP_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"]).unwrap_or(Duration::from_secs(30))
}
