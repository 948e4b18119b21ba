//! Runs each contender in a fresh process, so that none inherits another's heap, threads or peak memory.

use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::contenders::Contender;
use crate::input;
use crate::jobs::{JOBS, Job};

pub(crate) const CHILD_FLAG: &str = "--child";

/// Odd, so that the median is a real run.
const ROUNDS: usize = 5;

pub(crate) struct Figures {
    pub(crate) name: &'static str,
    pub(crate) median: f64,
    pub(crate) fastest: f64,
    pub(crate) slowest: f64,
    pub(crate) peak_mib: f64,
}

struct Sample {
    seconds: f64,
    peak_mib: f64,
}

/// Returns figures in the order of [`Job::contenders`]. They take turns, so that a slow spell falls on all alike.
pub(crate) fn run(job: &Job) -> Result<Vec<Figures>> {
    // The first run of a turn is not counted. It fills the page cache, and it keeps a contender from paying for, or
    // gaining from, the state in which the one before it left free memory.
    let turn = |contender| spawn(job, contender).and_then(|_| spawn(job, contender));
    let round = || job.contenders().map(turn).collect::<Result<Vec<_>>>();
    let rounds = (0..ROUNDS).map(|_| round()).collect::<Result<Vec<_>>>()?;

    let summarize = |(index, contender): (usize, &Contender)| {
        let mut samples: Vec<_> = rounds.iter().map(|round| &round[index]).collect();
        samples.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        Figures {
            name: contender.name,
            median: samples[ROUNDS / 2].seconds,
            fastest: samples[0].seconds,
            slowest: samples[ROUNDS - 1].seconds,
            peak_mib: samples.iter().map(|sample| sample.peak_mib).fold(0.0, f64::max),
        }
    };
    Ok(job.contenders().enumerate().map(summarize).collect())
}

fn spawn(job: &Job, contender: &Contender) -> Result<Sample> {
    let args = [CHILD_FLAG, job.name, contender.name];
    let child = Command::new(env::current_exe()?).args(args).stderr(Stdio::inherit()).output()?;
    ensure!(child.status.success(), "{} failed in the job {}: {}", contender.name, job.name, child.status);
    let line = String::from_utf8(child.stdout)?;
    let (seconds, peak_mib) = line.trim().split_once(' ').context("the child printed no figures")?;
    Ok(Sample { seconds: seconds.parse()?, peak_mib: peak_mib.parse()? })
}

/// Runs one contender once, and prints its seconds and peak MiB.
pub(crate) fn run_as_child(job: &str, contender: &str) -> Result<()> {
    let job = JOBS.iter().find(|each| each.name == job).context("unknown job")?;
    let contender = job.contenders().find(|each| each.name == contender).context("unknown contender")?;
    let (input, scratch) = (job.input.path()?, input::folder()?.join("scratch"));
    fs::create_dir_all(&scratch)?;

    let start = Instant::now();
    let output = (contender.run)(&input, &scratch)?;
    let seconds = start.elapsed().as_secs_f64();

    fs::remove_dir_all(scratch)?;
    ensure!(output.len >= job.input.data_len(), "only {} of {} bytes came out", output.len, job.input.data_len());
    println!("{seconds} {}", peak_mib()?);
    Ok(())
}

/// `getrusage` would not do: its figure survives `exec`, and so is never below the parent's.
fn peak_mib() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status").context("measuring memory needs Linux")?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(kib.context("the kernel reports no peak memory")?.trim().parse::<f64>()? / 1024.0)
}
