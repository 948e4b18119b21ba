//! `tensorkeep edit`.

use std::{path::PathBuf, process::ExitCode};

use indicatif::BinaryBytes;
use tensorkeep::{
    Checkpoint, Error, Format, Result, SaveOptions, Value,
    text::{Escaped, display_name},
};

use crate::{account, failure::Outcome, input::Reading, rules::RuleFlags, saving, terminal};

const EXAMPLES: &str = "\
Examples:
  tensorkeep edit train.pt --set optimizer.param_groups.0.lr=1e-4
  tensorkeep edit last.ckpt small.ckpt --unset optimizer_states --cast bf16
  tensorkeep edit train.pt --rename '^model\\._orig_mod\\.' 'model.'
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

    /// Set the value at a dotted path, as in `epoch=3`, or a key of the metadata, as in `metadata.author=Ada`
    #[arg(long, value_name = "PATH=JSON", value_parser = parse_setting)]
    set: Vec<Setting>,

    /// Remove all that lies at or under a dotted path: values, tensors, or a key of the metadata
    #[arg(long, value_name = "PATH")]
    unset: Vec<String>,

    /// Replace OUT if it exists
    #[arg(short, long)]
    force: bool,

    /// Print what would become of each tensor, and write nothing
    #[arg(short = 'n', long)]
    dry_run: bool,

    #[command(flatten)]
    rules: RuleFlags,

    #[command(flatten)]
    reading: Reading,
}

#[derive(Clone)]
struct Setting {
    path: String,
    text: String,
}

fn parse_setting(setting: &str) -> Result<Setting, &'static str> {
    let (path, text) = setting.split_once('=').filter(|(path, _)| !path.is_empty()).ok_or("expected PATH=JSON")?;
    Ok(Setting { path: path.into(), text: text.into() })
}

pub(crate) fn run(args: &Args) -> Outcome {
    let job = args.rules.job()?;
    let mut checkpoint = args.reading.open(&args.input)?;
    // Paths are those that `inspect` shows, so these come before any rule renames them.
    let mut done = Vec::new();
    for path in &args.unset {
        done.push(unset(&mut checkpoint, path)?);
    }
    for setting in &args.set {
        done.push(set(&mut checkpoint, setting)?);
    }
    let checkpoint = job.apply(&args.input, &checkpoint)?;

    let output = args.output.as_ref().unwrap_or(&args.input);
    let options = SaveOptions::new().keep_structure(true).overwrite(args.force || *output == args.input);
    let saved = if args.dry_run {
        let saved = options.dry_run(&checkpoint, output)?;
        account::write_plan(&mut terminal::stdout(), &checkpoint)?;
        saved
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

/// Returns what it did, in words.
fn unset(checkpoint: &mut Checkpoint, path: &str) -> Result<String> {
    if let Some(key) = metadata_key(checkpoint, path) {
        let missing = || Error::custom(format!("the metadata has no key `{key}`"));
        checkpoint.metadata_mut().remove(key).ok_or_else(missing)?;
        return Ok(format!("removed `{key}` from the metadata"));
    }
    let before = checkpoint.tensors().len();
    checkpoint.unset(path)?;
    Ok(match before - checkpoint.tensors().len() {
        0 => format!("removed `{path}`"),
        count => format!("removed `{path}`, with {}", terminal::Count(count, "tensor")),
    })
}

/// Returns what it did, in words.
fn set(checkpoint: &mut Checkpoint, Setting { path, text }: &Setting) -> Result<String> {
    let (value, is_new) = (Value::from_json(text), checkpoint.values().get(path).is_none());
    // Other readers of safetensors see its metadata and none of our values, so that is where a new text goes.
    let is_new_text = is_new && matches!(value, Ok(Value::Text(_)) | Err(_)) && !has_parent(checkpoint, path);
    let shows_only_metadata = matches!(checkpoint.format(), Some(Format::Safetensors | Format::Sharded));
    if let Some(key) = metadata_key(checkpoint, path).or((is_new_text && shows_only_metadata).then_some(path)) {
        let text = if let Ok(Value::Text(unquoted)) = value { unquoted } else { text.clone() };
        checkpoint.metadata_mut().insert(key.into(), text);
        return Ok(format!("set `{key}` in the metadata"));
    }
    let value = value.map_err(|error| {
        Error::custom(format!("the value for `{path}`: {error}; a text needs quotes, as in --set '{path}=\"{text}\"'"))
    })?;
    checkpoint.set_value(path, value)?;
    Ok(format!("{} `{path}`", if is_new { "added" } else { "changed" }))
}

fn has_parent(checkpoint: &Checkpoint, path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(parent, _)| checkpoint.values().get(parent).is_some())
}

/// The key of the metadata that `path` stands for. A value or a tensor that the path could mean comes first.
fn metadata_key<'p>(checkpoint: &Checkpoint, path: &'p str) -> Option<&'p str> {
    if checkpoint.values().get(path).is_some() || checkpoint.contains(path) {
        return None;
    }
    if checkpoint.metadata().contains_key(path) {
        return Some(path);
    }
    path.strip_prefix("metadata.").filter(|_| checkpoint.values().get("metadata").is_none())
}
