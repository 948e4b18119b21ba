//! Prints a job's figures and verdicts as Markdown.

use crate::jobs::Target;
use crate::measure::{Figures, Outcome};

/// Returns whether every target holds.
pub(crate) fn print(outcome: &Outcome) -> bool {
    println!("### `{}`: {}\n", outcome.job.name, outcome.job.title);
    println!("| contender | median, s | range, s | times the limit | peak, MiB |");
    println!("| --- | ---: | ---: | ---: | ---: |");
    for Figures { name, median, fastest, slowest, peak_mib } in &outcome.figures {
        let ratio = outcome.limit().map(|limit| format!("{:.2}", median / limit.median)).unwrap_or_default();
        let peak = peak_mib.map(|mib| format!("{mib:.0}")).unwrap_or_default();
        println!("| {name} | {median:.3} | {fastest:.3} to {slowest:.3} | {ratio} | {peak} |");
    }
    println!();

    let mut all_hold = true;
    for target in outcome.job.targets {
        let Some((holds, finding)) = judge(target, outcome) else {
            println!("- Not judged: memory is measured on Linux only.");
            continue;
        };
        println!("- {}: {finding}", if holds { "Holds" } else { "MISSED" });
        all_hold &= holds;
    }
    println!();
    all_hold
}

fn judge(target: &Target, outcome: &Outcome) -> Option<(bool, String)> {
    let ours = outcome.ours();
    Some(match *target {
        Target::TimesAsFast(least) => {
            let peer = outcome.fastest_peer().expect("this target needs a peer");
            let ratio = peer.median / ours.median;
            (ratio >= least, format!("{ratio:.2} times as fast as {} (target: at least {least}).", peer.name))
        }
        Target::TimesTheLimit(most) => {
            let ratio = ours.median / outcome.limit().expect("this target needs a limit").median;
            (ratio <= most, format!("{ratio:.2} times the limit (target: at most {most})."))
        }
        Target::SecondsUnder(most) => (ours.median < most, format!("{:.3} s (target: under {most}).", ours.median)),
        Target::PeakUnder(most) => {
            let peak = ours.peak_mib?;
            (peak < most, format!("peak of {peak:.0} MiB (target: under {most:.0})."))
        }
    })
}
