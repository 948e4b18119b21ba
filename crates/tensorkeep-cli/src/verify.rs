//! `tensorkeep verify` and `tensorkeep salvage`.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use serde::Serialize;
use tensorkeep::{
    Error, SaveOptions, Verification,
    text::{Escaped, display_name},
};

use crate::{
    failure::{Outcome, with_hint},
    input::Reading,
    progress, saving,
    terminal::{self, Count},
    warnings,
};

pub(crate) const VERIFY_EXAMPLES: &str = "\
Examples:
  tensorkeep verify model.pt
  tensorkeep verify hf://openai-community/gpt2 --json

It exits with 0 if the checkpoint is sound, and with 1 if it is damaged.";

#[derive(clap::Args)]
pub(crate) struct VerifyArgs {
    /// The checkpoint, in any format
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    reading: Reading,
}

const SALVAGE_EXAMPLES: &str = "\
Examples:
  tensorkeep salvage cut-off.pt rescued.safetensors
  tensorkeep salvage hf://owner/repo/pytorch_model.bin rescued.safetensors --json";

#[derive(clap::Args)]
#[command(after_help = SALVAGE_EXAMPLES)]
pub(crate) struct SalvageArgs {
    #[command(flatten)]
    source: VerifyArgs,

    /// The file to write, whose extension picks the format
    #[arg(value_name = "OUT")]
    output: PathBuf,

    /// Replace OUT if it exists
    #[arg(short, long)]
    force: bool,
}

pub(crate) fn verify(args: &VerifyArgs) -> Outcome {
    let verification = progress::during("verifying", || args.reading.options().verify(&args.input))?;
    warnings::print_for(&args.input, &verification.warnings);
    let (checked, unchecked) = (verification.checked.len(), verification.unchecked.len());
    let verdict = match (verification.is_sound(), checked, unchecked) {
        (false, ..) => {
            format!("damaged: {} lost, and {} whole", Count(verification.damaged.len(), "tensor"), checked + unchecked)
        }
        (true, _, 0) => format!("sound: {} checked", Count(checked, "tensor")),
        (true, 0, _) => {
            "every tensor could be read, but the file has no checksums, so changed values would not show".into()
        }
        (true, ..) => format!(
            "sound as far as it can be told: {} checked, and {unchecked} without a checksum",
            Count(checked, "tensor")
        ),
    };
    terminal::unless_closed(print(&verification, args.json, &verdict))?;
    Ok(if verification.is_sound() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub(crate) fn salvage(args: &SalvageArgs) -> Outcome {
    let salvaged = progress::during("verifying", || args.source.reading.options().salvage(&args.source.input))?;
    warnings::print_for(&args.source.input, salvaged.checkpoint.warnings());
    let (count, lost) = (salvaged.checkpoint.tensors().len(), salvaged.verification.damaged.len());
    if count == 0 {
        return Err(Error::custom(format_args!(
            "none of its {} is whole, so nothing was written",
            Count(lost, "tensor")
        ))
        .into());
    }
    saving::warn_of_losses(&saving::save(
        SaveOptions::new().overwrite(args.force),
        &salvaged.checkpoint,
        &args.output,
    )?);
    let caveat = match salvaged.verification.unchecked.len() {
        0 => String::new(),
        unchecked => format!("; {unchecked} of those saved had no checksum, so only their length is known to be right"),
    };
    let verdict =
        format!("saved {} to {}, and {lost} lost{caveat}", Count(count, "tensor"), Escaped(display_name(&args.output)));
    print(&salvaged.verification, args.source.json, &verdict)?;
    Ok(ExitCode::SUCCESS)
}

/// Its fields are a promise: add to them, and change none.
#[derive(Serialize)]
struct Json<'a> {
    sound: bool,
    checked: &'a [String],
    unchecked: &'a [String],
    damaged: Vec<Damaged<'a>>,
    file_damage: Vec<String>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Damaged<'a> {
    name: &'a str,
    error: String,
}

fn print(verification: &Verification, json: bool, verdict: &str) -> io::Result<()> {
    let Verification { checked, unchecked, damaged, file_damage, .. } = verification;
    let damaged =
        damaged.iter().map(|damage| Damaged { name: &damage.name, error: damage.error.kind().to_string() }).collect();
    let report = Json {
        sound: verification.is_sound(),
        checked,
        unchecked,
        damaged,
        file_damage: file_damage.iter().map(with_hint).collect(),
        warnings: verification.warnings.iter().map(warnings::text).collect(),
    };
    if json {
        return terminal::print_json(&report);
    }
    let mut out = terminal::stdout();
    report.file_damage.iter().try_for_each(|damage| writeln!(out, "{damage}"))?;
    // The advice after the cause would be the same on every line.
    let cause = |error: &str| error.split(';').next().unwrap_or_default().to_owned();
    report
        .damaged
        .iter()
        .try_for_each(|damage| writeln!(out, "lost `{}`: {}", Escaped(damage.name), Escaped(cause(&damage.error))))?;
    writeln!(out, "{verdict}")?;
    out.flush()
}
