//! `tensorkeep convert`.

mod gguf;
mod report;

use std::{io::Write, path::PathBuf, process::ExitCode};

use indicatif::BinaryBytes;
use tensorkeep::{
    Error, Format, ModelFolder, Quantization, Rules, SaveOptions, Saved,
    text::{Escaped, display_name},
};

use crate::{
    account,
    failure::Outcome,
    input::Reading,
    rules::RuleFlags,
    saving::{self, FolderFlags, Saving},
    settings::Settings,
    terminal,
};

const EXAMPLES: &str = "\
Examples:
  tensorkeep convert train.pt model.safetensors --subtree model --cast bfloat16
  tensorkeep convert output/checkpoint-500 release/ --cast bfloat16
  tensorkeep convert hf://openai-community/gpt2 shards --max-shard-size 200MB
  tensorkeep convert base/ tuned.gguf --lora adapter/ --quantize Q4_K_M
  tensorkeep convert model.pt model.bpk --rules rules.toml --strict --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The checkpoint to read, in any format
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// The file to write, whose extension picks the format: .safetensors, .bpk, .pt, .npz or .gguf. If it ends with
    /// `/`, a model's folder: the weights, with IN's config and tokenizer
    #[arg(value_name = "OUT")]
    output: PathBuf,

    /// The format of the weights, whatever OUT is called
    #[arg(long, value_enum)]
    format: Option<Written>,

    /// The type of a .gguf: Q4_K_M, Q5_K_M, Q6_K, Q8_0, Q4_0, F16, BF16 or F32. The default is the weights' own
    #[arg(long, value_name = "TYPE")]
    quantize: Option<Quantization>,

    #[command(flatten)]
    saving: Saving,

    #[command(flatten)]
    folder: FolderFlags,

    #[command(flatten)]
    settings: Settings,

    /// Write only part R, from 0, of a sharded folder that N independent processes write
    #[arg(long, value_name = "R/N", value_parser = parse_part)]
    part: Option<(usize, usize)>,

    /// Store tied tensors once; only tensorkeep restores their other names
    #[arg(long)]
    dedupe: bool,

    /// Print what would happen to each tensor, and write nothing
    #[arg(short = 'n', long)]
    dry_run: bool,

    /// Print one JSON object that says what happened to each tensor, with every warning
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    rules: RuleFlags,

    #[command(flatten)]
    reading: Reading,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Written {
    Safetensors,
    #[value(aliases = ["bin", "pytorch"])]
    Pt,
    #[value(alias = "burnpack")]
    Bpk,
    Npz,
    Gguf,
}

impl From<Written> for Format {
    fn from(written: Written) -> Self {
        match written {
            Written::Safetensors => Self::Safetensors,
            Written::Pt => Self::PyTorchZip,
            Written::Bpk => Self::Burnpack,
            Written::Npz => Self::Npz,
            Written::Gguf => Self::Gguf,
        }
    }
}

impl Args {
    fn options(&self) -> SaveOptions {
        let options = self.folder.add_to(self.saving.options()).dedupe(self.dedupe);
        let options = self.part.into_iter().fold(options, |options, (rank, of)| options.part(rank, of));
        let options = self.quantize.into_iter().fold(options, SaveOptions::quantize);
        self.format.into_iter().map(Format::from).fold(options, SaveOptions::format)
    }

    fn writes_gguf(&self) -> bool {
        self.format.map(Format::from).or(Format::for_path(&self.output)) == Some(Format::Gguf)
    }
}

fn parse_part(text: &str) -> Result<(usize, usize), &'static str> {
    let part = text.split_once('/').and_then(|(rank, of)| rank.parse().ok().zip(of.parse().ok()));
    part.filter(|(rank, of)| rank < of).ok_or("expected R/N, with R from 0 to N - 1")
}

pub(crate) fn run(args: &Args) -> Outcome {
    let job = args.rules.job()?;
    let makes_folder = args.options().makes_folder(&args.output);
    let mut model =
        if makes_folder { args.reading.open_model(&args.input)? } else { args.reading.open(&args.input)?.into() };
    let mut done = Vec::new();
    for (component, weights) in model.components_mut() {
        done.extend(args.settings.apply(component, weights)?);
        // The save would do it, but by then a cast would have taken the codes.
        if args.writes_gguf() && !args.rules.dequantize && !weights.quantized_layers().is_empty() {
            *weights = weights.apply(&Rules::new().dequantize())?;
        }
    }
    if done.len() < args.settings.count() {
        return Err(
            Error::custom("in a pipeline, a path starts with its component, as in `unet.config.sample_size`").into()
        );
    }
    let results = job.apply_to_all(&args.input, &model.components().map(|(_, weights)| weights).collect::<Vec<_>>())?;
    for ((_, weights), result) in model.components_mut().zip(results) {
        *weights = result;
    }
    let saved = save(args, &model, makes_folder)?;
    let tell = if saved.converted.is_empty() { account::tell_of } else { account::tell_of_generated };
    tell(&saved, args.dry_run);
    account::tell_of_values(&saved);
    done.iter().for_each(|line| terminal::say(Escaped(line)));
    let (verb, path) = (if args.dry_run { "would write" } else { "wrote" }, Escaped(display_name(&args.output)));
    let path = args.part.map_or(path.to_string(), |(rank, of)| format!("part {rank}/{of} of {path}"));
    gguf::tell_of_errors(&saved.gguf_tensors);
    let summary = gguf::summary(&saved).unwrap_or_else(|| summary(&model));
    terminal::say(format_args!("{verb} {path} ({}): {summary}", BinaryBytes(saved.bytes)));
    if args.json {
        terminal::print_json(&report::Report::new(&args.output, args.dry_run, &model, &saved))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn summary(model: &ModelFolder) -> String {
    let of_component = |(name, weights)| match name {
        "" => account::summary(weights),
        _ => format!("in {}, {}", Escaped(name), account::summary(weights)),
    };
    model.components().map(of_component).collect::<Vec<_>>().join("; ")
}

fn save(args: &Args, model: &ModelFolder, makes_folder: bool) -> Outcome<Saved> {
    let options = args.options();
    let file = model.components().next().filter(|_| !makes_folder);
    let saved = match (file, args.dry_run) {
        (Some((_, weights)), true) => options.dry_run(weights, &args.output)?,
        (Some((_, weights)), false) => saving::watched(options, |options| options.save(weights, &args.output))?,
        (None, true) => options.dry_run_model(model, &args.output)?,
        (None, false) => saving::watched(options, |options| options.save_model(model, &args.output))?,
    };
    if args.dry_run && !args.json {
        let mut out = terminal::stdout();
        if gguf::is_involved(&saved) {
            gguf::write_plan(&mut out, &saved)?;
            return Ok(saved);
        }
        for (name, weights) in model.components() {
            if !name.is_empty() {
                writeln!(out, "{}/", Escaped(name))?;
            }
            account::write_plan(&mut out, weights)?;
        }
    }
    Ok(saved)
}
