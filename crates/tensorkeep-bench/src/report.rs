//! Prints a job's figures and verdicts as Markdown.

use crate::jobs::Target;
use crate::measure::Outcome;

/// Returns whether every target holds.
pub(crate) fn print(outcome: &Outcome) -> bool {
    println!("### `{}`: {}\n", outcome.job.name, outcome.job.title);
    println!("| contender | seconds | times the baseline | peak, MiB |");
    println!("| --- | ---: | ---: | ---: |");
    for figures in &outcome.figures {
        let ratio = outcome.baseline().map(|baseline| figures.divided_by(baseline).to_string()).unwrap_or_default();
        let peak = figures.peak_mib.map(|mib| format!("{mib:.0}")).unwrap_or_default();
        println!("| {} | {:.3} | {ratio} | {peak} |", figures.name, figures.seconds());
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
            let ratio = peer.divided_by(ours);
            (ratio.median >= least, format!("{ratio:.2} times as fast as {} (target: at least {least}).", peer.name))
        }
        Target::TimesTheBaseline(most) => {
            let ratio = ours.divided_by(outcome.baseline().expect("this target needs a baseline"));
            (ratio.median <= most, format!("{ratio:.2} times the baseline (target: at most {most})."))
        }
        Target::SecondsUnder(most) => {
            let seconds = ours.seconds();
            (seconds.median < most, format!("{seconds:.3} s (target: under {most})."))
        }
        Target::PeakUnder(most) => {
            let peak = ours.peak_mib?;
            (peak < most, format!("peak of {peak:.0} MiB (target: under {most:.0})."))
        }
    })
}
