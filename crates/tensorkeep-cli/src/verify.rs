//! `tensorkeep verify` and `tensorkeep salvage`.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use serde::Serialize;
use tensorkeep::{
    Error, ErrorKind, Verification,
    text::{Escaped, display_name},
};

use crate::{
    account, advice,
    failure::Outcome,
    input::Reading,
    progress,
    saving::{self, Saving},
    terminal::{self, Count},
};

pub(crate) const VERIFY_EXAMPLES: &str = "\
Examples:
  tensorkeep verify model.pt
  tensorkeep verify hf://openai-community/gpt2 --json

It exits with 0 if the checkpoint is intact, and with 1 if it is damaged.";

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

    #[command(flatten)]
    saving: Saving,
}

pub(crate) fn verify(args: &VerifyArgs) -> Outcome {
    let verification = progress::during("verifying", || args.reading.options().verify(&args.input))?;
    advice::print_warnings_of(&args.input, &verification.warnings);
    let (checked, unchecked) = (verification.checked.len(), verification.unchecked.len());
    let verdict = match (verification.is_sound(), checked, unchecked) {
        (false, ..) => {
            format!("damaged: {} lost, and {} intact", Count(verification.damaged.len(), "tensor"), checked + unchecked)
        }
        (true, _, 0) => format!("intact: {} checked", Count(checked, "tensor")),
        (true, 0, _) => {
            "every tensor could be read, but the file has no checksums, so changed values would not show".into()
        }
        (true, ..) => {
            format!("no damage found: {} checked, and {unchecked} without a checksum", Count(checked, "tensor"))
        }
    };
    terminal::unless_closed(print(&verification, args.json, &verdict))?;
    Ok(if verification.is_sound() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub(crate) fn salvage(args: &SalvageArgs) -> Outcome {
    let salvaged = progress::during("verifying", || args.source.reading.options().salvage(&args.source.input))?;
    advice::print_warnings_of(&args.source.input, salvaged.checkpoint.warnings());
    let (count, lost) = (salvaged.checkpoint.tensors().len(), salvaged.verification.damaged.len());
    if count == 0 {
        return Err(
            Error::custom(format!("none of its {} is intact, so nothing was written", Count(lost, "tensor"))).into()
        );
    }
    let checkpoint = args.source.reading.permit(salvaged.checkpoint);
    let saved = saving::watched(args.saving.options(), |options| options.save(&checkpoint, &args.output))?;
    account::tell_of(&saved, false);
    account::tell_of_values(&saved);
    let caveat = match salvaged.verification.unchecked.len() {
        0 => String::new(),
        unchecked => format!("; {unchecked} of those saved had no checksum, so only their length is known to be right"),
    };
    let verdict =
        format!("saved {} to {}, and {lost} lost{caveat}", Count(count, "tensor"), Escaped(display_name(&args.output)));
    print(&salvaged.verification, args.source.json, &verdict)?;
    Ok(ExitCode::SUCCESS)
}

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

/// Without the advice, which would be the same on every line.
fn cause(kind: &ErrorKind) -> String {
    match kind {
        ErrorKind::Truncated { .. } => "the file is truncated".into(),
        ErrorKind::MissingFile { name } => format!("`{name}` is missing from the folder"),
        other => other.to_string(),
    }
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
        file_damage: file_damage.iter().map(advice::error_text).collect(),
        warnings: verification.warnings.iter().map(advice::warning_text).collect(),
    };
    if json {
        return terminal::print_json(&report);
    }
    let mut out = terminal::stdout();
    report.file_damage.iter().try_for_each(|damage| writeln!(out, "{damage}"))?;
    for damage in &verification.damaged {
        writeln!(out, "lost `{}`: {}", Escaped(&damage.name), Escaped(cause(damage.error.kind())))?;
    }
    writeln!(out, "{verdict}")?;
    out.flush()
}
