//! Takes the time and peak memory of one piece of work.

use std::{fs, time::Instant};

use anyhow::{Context, Result};

pub(crate) struct Sample {
    pub(crate) seconds: f64,
    /// Only Linux gives it.
    pub(crate) peak_mib: Option<f64>,
}

/// The result is returned, so that checking and freeing it count toward neither figure.
pub(crate) fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Sample)> {
    let start = Instant::now();
    let result = work()?;
    let seconds = start.elapsed().as_secs_f64();
    let peak_mib = if cfg!(target_os = "linux") { Some(peak_mib()?) } else { None };
    Ok((result, Sample { seconds, peak_mib }))
}

/// `getrusage` would not do: its figure survives `exec`, and so is never below the parent's.
fn peak_mib() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(kib.context("the kernel reports no peak memory")?.trim().parse::<f64>()? / 1024.0)
}
