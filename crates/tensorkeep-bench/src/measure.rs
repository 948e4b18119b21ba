//! Runs each contender in a fresh process, so that none inherits another's heap, threads or peak memory.

use std::fs::File;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, io, thread};

use anyhow::{Context, Result, ensure};

use crate::clock::Sample;
use crate::contenders::Contender;
use crate::jobs::{JOBS, Job, Start};
use crate::spread::Spread;

pub(crate) const CHILD_FLAG: &str = "--child";

/// Long enough for a virtual machine to hand its free memory back to the host.
const IDLE: Duration = Duration::from_secs(9);
const MOST_IDLE_ROUNDS: usize = 3;

pub(crate) struct Figures {
    pub(crate) name: &'static str,
    /// For each round.
    seconds: Vec<f64>,
    pub(crate) peak_mib: Option<f64>,
}

impl Figures {
    pub(crate) fn seconds(&self) -> Spread {
        Spread::of(self.seconds.iter().copied())
    }

    /// Each run is divided by the other's in the same round, so that a slow spell of the machine cancels out.
    pub(crate) fn divided_by(&self, other: &Self) -> Spread {
        Spread::of(self.seconds.iter().zip(&other.seconds).map(|(ours, theirs)| ours / theirs))
    }
}

pub(crate) struct Outcome {
    pub(crate) job: &'static Job,
    /// In the order of [`Job::contenders`].
    pub(crate) figures: Vec<Figures>,
}

impl Outcome {
    pub(crate) fn ours(&self) -> &Figures {
        &self.figures[0]
    }

    pub(crate) fn fastest_peer(&self) -> Option<&Figures> {
        self.figures[1..]
            .iter()
            .take(self.job.peers.len())
            .min_by(|a, b| a.seconds().median.total_cmp(&b.seconds().median))
    }

    pub(crate) fn baseline(&self) -> Option<&Figures> {
        self.figures.get(1 + self.job.peers.len())
    }
}

/// Contenders take turns, so that a slow spell falls on all alike. With `once`, each has a single run.
pub(crate) fn run(job: &'static Job, once: bool) -> Result<Outcome> {
    for input in job.inputs() {
        input.make_if_missing()?;
        io::copy(&mut File::open(input.path()?)?, &mut io::sink()).context("filling the page cache")?;
    }

    let rounds = match job.start {
        _ if once => 1,
        Start::Idle => MOST_IDLE_ROUNDS,
        _ => job.contenders().map(|contender| contender.rounds).fold(1, usize::max),
    };
    let mut samples: Vec<Vec<Sample>> = job.contenders().map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for (contender, samples) in job.contenders().zip(&mut samples).filter(|(each, _)| round < each.rounds) {
            if contender.warms_up && job.start == Start::Warm && !once {
                spawn(job, contender)?;
            }
            samples.push(spawn(job, contender)?);
        }
    }
    Ok(Outcome { job, figures: job.contenders().zip(samples).map(summarize).collect() })
}

fn summarize((contender, samples): (&Contender, Vec<Sample>)) -> Figures {
    Figures {
        name: contender.name,
        seconds: samples.iter().map(|sample| sample.seconds).collect(),
        peak_mib: samples.iter().filter_map(|sample| sample.peak_mib).reduce(f64::max),
    }
}

fn spawn(job: &Job, contender: &Contender) -> Result<Sample> {
    match job.start {
        Start::Warm => {}
        Start::Idle => thread::sleep(IDLE),
        Start::Uncached => evict(&File::open(job.input_of(contender).path()?)?)?,
    }
    let child = Command::new(env::current_exe()?)
        .args([CHILD_FLAG, job.name, contender.name])
        .envs(job.threads.map(|count| ("RAYON_NUM_THREADS", count.to_string())))
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(child.status.success(), "{} failed in the job {}: {}", contender.name, job.name, child.status);
    let line = String::from_utf8(child.stdout)?;
    let mut figures = line.split_whitespace().map(str::parse);
    let seconds = figures.next().context("the child printed no figures")??;
    Ok(Sample { seconds, peak_mib: figures.next().transpose()? })
}

/// Drops one file from the page cache, which needs no privilege.
fn evict(file: &File) -> Result<()> {
    file.sync_all()?;
    #[cfg(target_os = "linux")]
    rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed)?;
    Ok(())
}

/// Runs one contender once, and prints its seconds and peak MiB.
pub(crate) fn run_as_child(job: &str, contender: &str) -> Result<()> {
    let job = JOBS.iter().find(|each| each.name == job).context("unknown job")?;
    let contender = job.contenders().find(|each| each.name == contender).context("unknown contender")?;
    let Sample { seconds, peak_mib } = (contender.run)(&job.input_of(contender).path()?)?;
    match peak_mib {
        Some(peak_mib) => println!("{seconds} {peak_mib}"),
        None => println!("{seconds}"),
    }
    Ok(())
}
