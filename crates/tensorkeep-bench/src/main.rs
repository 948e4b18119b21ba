//! Measures tensorkeep beside its peers, and says whether each target holds.
//!
//! `cargo run --release -p tensorkeep-bench [-- [--once] JOB...]` runs the jobs whose names begin with a `JOB`, or all
//! but the extra ones. The exit status is 1 if a target is missed. docs/performance.md has the method.

mod chart;
mod clock;
mod contenders;
mod encoded;
mod experts;
mod input;
mod jobs;
mod measure;
mod names;
mod report;
mod spread;
mod torch_save;

use std::{env, fs, process::ExitCode};

use anyhow::{Result, ensure};

use jobs::{EXTRA, JOBS, Job, Start};

const ONCE_FLAG: &str = "--once";
const DOCS_CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/performance.svg");

fn main() -> Result<ExitCode> {
    let args: Vec<String> = env::args().skip(1).collect();
    if let [flag, job, contender] = args.as_slice()
        && flag == measure::CHILD_FLAG
    {
        measure::run_as_child(job, contender)?;
        return Ok(ExitCode::SUCCESS);
    }

    let (once, prefixes): (Vec<_>, Vec<_>) = args.iter().map(String::as_str).partition(|&arg| arg == ONCE_FLAG);
    let jobs = select(&prefixes)?;
    ensure!(!cfg!(debug_assertions), "a debug build measures nothing of use; add --release");
    fs::create_dir_all(input::folder()?)?;
    let (mut outcomes, mut all_hold) = (Vec::new(), true);
    for job in jobs {
        if job.start == Start::Uncached && !cfg!(target_os = "linux") {
            eprintln!("skipped {}: only Linux can drop a file from the page cache", job.name);
            continue;
        }
        let outcome = measure::run(job, !once.is_empty())?;
        all_hold &= report::print(&outcome);
        outcomes.push(outcome);
    }

    if let Some(chart) = chart::draw(&outcomes).filter(|_| once.is_empty()) {
        fs::write(DOCS_CHART, chart)?;
        eprintln!("drew docs/performance.svg");
    }
    Ok(if all_hold { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn select(prefixes: &[&str]) -> Result<Vec<&'static Job>> {
    let names: Vec<_> = JOBS.iter().map(|job| job.name).collect();
    for prefix in prefixes {
        let known = names.iter().any(|name| name.starts_with(prefix));
        ensure!(known, "no job begins with {prefix:?}; the jobs are {}", names.join(", "));
    }
    let wanted = |job: &&Job| match prefixes {
        [] => !job.name.starts_with(EXTRA),
        _ => prefixes.iter().any(|prefix| job.name.starts_with(prefix)),
    };
    Ok(JOBS.iter().filter(wanted).collect())
}
