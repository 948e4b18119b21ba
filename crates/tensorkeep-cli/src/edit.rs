//! `tensorkeep edit`.

use std::{path::PathBuf, process::ExitCode};

use indicatif::BinaryBytes;
use tensorkeep::{
    SaveOptions,
    text::{Escaped, display_name},
};

use crate::{account, failure::Outcome, input::Reading, rules::RuleFlags, saving, settings::Settings, terminal};

const EXAMPLES: &str = "\
Examples:
  tensorkeep edit train.pt --set optimizer.param_groups.0.lr=1e-4
  tensorkeep edit last.ckpt small.ckpt --unset optimizer_states --cast bf16
  tensorkeep edit train.pt --rename '^model\\._orig_mod\\.' 'model.'
  tensorkeep edit release/ --set config.max_position_embeddings=8192
  tensorkeep edit hf://openai-community/gpt2/model.safetensors gpt2.safetensors --set metadata.license=mit";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The checkpoint to change
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// Where to write the result, in the same format [default: IN itself]
    #[arg(value_name = "OUT")]
    output: Option<PathBuf>,

    #[command(flatten)]
    settings: Settings,

    /// Replace OUT if it exists
    #[arg(short, long)]
    force: bool,

    /// Print what would happen to each tensor, and write nothing
    #[arg(short = 'n', long)]
    dry_run: bool,

    #[command(flatten)]
    rules: RuleFlags,

    #[command(flatten)]
    reading: Reading,
}

pub(crate) fn run(args: &Args) -> Outcome {
    let job = args.rules.job()?;
    let mut checkpoint = args.reading.open(&args.input)?;
    let changes_only_config = args.settings.are_of_config(&checkpoint) && job.rules.is_empty();
    let done = args.settings.apply("", &mut checkpoint)?;
    let checkpoint = job.apply(&args.input, &checkpoint)?;

    let output = args.output.as_ref().unwrap_or(&args.input);
    let options = SaveOptions::new().keep_structure(true).overwrite(args.force || *output == args.input);
    let saved = if args.dry_run {
        let saved = options.dry_run(&checkpoint, output)?;
        account::write_plan(&mut terminal::stdout(), &checkpoint)?;
        saved
    } else if changes_only_config && *output == args.input && output.is_dir() {
        account::tell_of(&checkpoint.save_config()?, false);
        done.iter().for_each(|line| terminal::say(Escaped(line)));
        return Ok(ExitCode::SUCCESS);
    } else {
        saving::watched(options, |options| options.save(&checkpoint, output))?
    };
    account::tell_of(&saved, args.dry_run);
    for line in done {
        terminal::say(Escaped(line));
    }
    let (verb, path) = (if args.dry_run { "would write" } else { "wrote" }, Escaped(display_name(output)));
    terminal::say(format_args!("{verb} {path} ({}): {}", BinaryBytes(saved.bytes), account::summary(&checkpoint)));
    Ok(ExitCode::SUCCESS)
}
