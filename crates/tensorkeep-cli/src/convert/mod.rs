//! `tensorkeep convert`.

mod report;

use std::{io::Write, path::PathBuf, process::ExitCode};

use indicatif::BinaryBytes;
use tensorkeep::{
    Format, ModelFolder, SaveOptions, Saved,
    text::{Escaped, display_name},
};

use crate::{account, failure::Outcome, input::Reading, model_folder, rules::RuleFlags, saving, terminal};

const EXAMPLES: &str = "\
Examples:
  tensorkeep convert train.pt model.safetensors --subtree model --cast bfloat16
  tensorkeep convert output/checkpoint-500 release/ --cast bfloat16
  tensorkeep convert hf://openai-community/gpt2 shards --max-shard-size 200MB
  tensorkeep convert model.pt model.bpk --rules rules.toml --strict --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The checkpoint to read, in any format
    #[arg(value_name = "IN")]
    input: PathBuf,

    /// The file to write, whose extension picks the format: .safetensors, .bpk, .pt or .npz. If it ends with `/`, a
    /// model's folder: the weights, with IN's configuration and tokenizer
    #[arg(value_name = "OUT")]
    output: PathBuf,

    /// The format of the weights, whatever OUT is called
    #[arg(long, value_enum)]
    format: Option<Written>,

    /// Replace OUT if it exists; in a folder, its weights and the side files that differ
    #[arg(short, long)]
    force: bool,

    /// Make OUT a folder of safetensors shards of at most this size, such as 2GB, with an index
    #[arg(long, value_name = "SIZE", value_parser = |size: &str| parse_size::parse_size(size))]
    max_shard_size: Option<u64>,

    /// Write only part R, from 0, of a sharded folder that N independent processes write
    #[arg(long, value_name = "R/N", value_parser = parse_part)]
    part: Option<(usize, usize)>,

    /// Store tied tensors once; only tensorkeep restores their other names
    #[arg(long)]
    dedupe: bool,

    /// Write the tensors without the other values, such as training arguments, which may hold paths and tokens
    #[arg(long)]
    no_values: bool,

    /// Print what would become of each tensor, and write nothing
    #[arg(short = 'n', long)]
    dry_run: bool,

    /// Print one JSON object that says what became of each tensor, with every warning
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
}

impl From<Written> for Format {
    fn from(written: Written) -> Self {
        match written {
            Written::Safetensors => Self::Safetensors,
            Written::Pt => Self::PyTorchZip,
            Written::Bpk => Self::Burnpack,
            Written::Npz => Self::Npz,
        }
    }
}

impl Args {
    fn makes_shards(&self) -> bool {
        self.max_shard_size.is_some() || self.part.is_some()
    }

    fn makes_folder(&self) -> bool {
        self.makes_shards() || model_folder::is_named_by(&self.output)
    }
}

fn parse_part(text: &str) -> Result<(usize, usize), &'static str> {
    let part = text.split_once('/').and_then(|(rank, of)| rank.parse().ok().zip(of.parse().ok()));
    part.filter(|(rank, of)| rank < of).ok_or("expected R/N, with R from 0 to N - 1")
}

pub(crate) fn run(args: &Args) -> Outcome {
    let rules = args.rules.rules()?;
    let mut model = if args.makes_folder() {
        model_folder::open(&args.reading, &args.input, args.makes_shards())?
    } else {
        args.reading.open(&args.input)?.into()
    };
    for (_, weights) in model.components_mut() {
        *weights = args.rules.apply(weights, &rules)?;
    }
    let saved = save(args, &model)?;
    model_folder::tell_of_files(&saved, args.dry_run);
    saving::warn_of_losses(&saved);
    account::tell_of_values(&saved);
    let (verb, path) = (if args.dry_run { "would write" } else { "wrote" }, Escaped(display_name(&args.output)));
    let path = args.part.map_or(path.to_string(), |(rank, of)| format!("part {rank}/{of} of {path}"));
    terminal::say(format_args!("{verb} {path} ({}): {}", BinaryBytes(saved.bytes), summary(&model)));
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

fn save(args: &Args, model: &ModelFolder) -> Outcome<Saved> {
    let options = args.max_shard_size.into_iter().fold(SaveOptions::new(), SaveOptions::max_shard_size);
    let options = args.part.into_iter().fold(options, |options, (rank, of)| options.part(rank, of));
    let options = options.overwrite(args.force).dedupe(args.dedupe).values(!args.no_values);
    let options = args.format.into_iter().map(Format::from).fold(options, SaveOptions::format);
    let file = model.components().next().filter(|_| !args.makes_folder());
    let saved = match (file, args.dry_run) {
        (Some((_, weights)), true) => options.dry_run(weights, &args.output)?,
        (Some((_, weights)), false) => saving::save(options, weights, &args.output)?,
        (None, true) => options.dry_run_model(model, &args.output)?,
        (None, false) => saving::watched(options, |options| options.save_model(model, &args.output))?,
    };
    if args.dry_run && !args.json {
        let mut out = terminal::stdout();
        for (name, weights) in model.components() {
            if !name.is_empty() {
                writeln!(out, "{}/", Escaped(name))?;
            }
            account::write_plan(&mut out, weights)?;
        }
    }
    Ok(saved)
}
