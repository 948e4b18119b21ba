//! Measures tensorkeep beside its peers, and says whether each target holds.
//!
//! `cargo run --release -p tensorkeep-bench [-- JOB...]` runs the jobs whose names begin with a `JOB`, or all of
//! them. The exit status is 1 if a target is missed. docs/performance.md has the method.

mod contenders;
mod input;
mod jobs;
mod measure;
mod report;

use std::{env, fs, process::ExitCode};

use anyhow::{Result, ensure};

use jobs::{JOBS, Job};

fn main() -> Result<ExitCode> {
    let args: Vec<String> = env::args().skip(1).collect();
    if let [flag, job, contender] = args.as_slice()
        && flag == measure::CHILD_FLAG
    {
        measure::run_as_child(job, contender)?;
        return Ok(ExitCode::SUCCESS);
    }

    let jobs = select(&args)?;
    ensure!(!cfg!(debug_assertions), "a debug build measures nothing of use; add --release");
    fs::create_dir_all(input::folder()?)?;
    let mut all_hold = true;
    for job in jobs {
        job.input.generate_if_missing()?;
        all_hold &= report::print(job, &measure::run(job)?);
    }
    Ok(if all_hold { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn select(prefixes: &[String]) -> Result<Vec<&'static Job>> {
    let names: Vec<_> = JOBS.iter().map(|job| job.name).collect();
    for prefix in prefixes {
        let known = names.iter().any(|name| name.starts_with(prefix));
        ensure!(known, "no job begins with {prefix:?}; the jobs are {}", names.join(", "));
    }
    let wanted = |job: &&Job| prefixes.is_empty() || prefixes.iter().any(|prefix| job.name.starts_with(prefix));
    Ok(JOBS.iter().filter(wanted).collect())
}
