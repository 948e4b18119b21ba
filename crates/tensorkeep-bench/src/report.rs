//! Prints a job's figures and verdicts as Markdown.

use crate::jobs::{Job, Target};
use crate::measure::Figures;

/// Returns whether every target holds.
pub(crate) fn print(job: &Job, figures: &[Figures]) -> bool {
    let [ours, peers @ .., limit] = figures else { unreachable!("every job has our contender and a limit") };

    println!("### `{}`: {}\n", job.name, job.title);
    println!("| contender | median, s | range, s | times the limit | peak, MiB |");
    println!("| --- | ---: | ---: | ---: | ---: |");
    for Figures { name, median, fastest, slowest, peak_mib } in figures {
        let ratio = median / limit.median;
        println!("| {name} | {median:.3} | {fastest:.3} to {slowest:.3} | {ratio:.2} | {peak_mib:.0} |");
    }
    println!();

    let mut all_hold = true;
    for target in job.targets {
        let (holds, finding) = judge(target, ours, peers);
        println!("- {}: {finding}", if holds { "Holds" } else { "MISSED" });
        all_hold &= holds;
    }
    println!();
    all_hold
}

fn judge(target: &Target, ours: &Figures, peers: &[Figures]) -> (bool, String) {
    match *target {
        Target::TimesAsFast(least) => {
            let peer = peers.iter().min_by(|a, b| a.median.total_cmp(&b.median)).expect("this target needs a peer");
            let ratio = peer.median / ours.median;
            (ratio >= least, format!("{ratio:.2} times as fast as {} (target: at least {least}).", peer.name))
        }
        Target::PeakUnder(most) => {
            (ours.peak_mib < most, format!("peak of {:.0} MiB (target: under {most}).", ours.peak_mib))
        }
    }
}
