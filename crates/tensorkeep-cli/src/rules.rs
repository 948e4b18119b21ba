//! The flags that make rules.

use std::path::{Path, PathBuf};

use tensorkeep::{Cast, Checkpoint, DType, Error, Result, Rules, Warning};

use crate::{
    advice,
    selection::{Filter, Scope, Typed, in_turn},
};

/// They apply in the order of these fields, whatever their order on the command line.
#[derive(clap::Args)]
#[command(next_help_heading = "Rules, applied in this order")]
pub(crate) struct RuleFlags {
    #[command(flatten)]
    scope: Scope,

    /// Turn quantized layers' codes and scales into float weights
    #[arg(long)]
    pub(crate) dequantize: bool,

    /// Fold PyTorch's weight and spectral normalization into plain weights
    #[arg(long)]
    weight_norm: bool,

    /// Merge an adapter's folder or file into the weights; several are merged in turn
    #[arg(long, value_name = "ADAPTER")]
    lora: Vec<PathBuf>,

    /// Multiply what the adapters add: one number for all, or one for each
    #[arg(long, value_name = "N", requires = "lora", value_delimiter = ',', allow_negative_numbers = true)]
    lora_strength: Vec<f64>,

    /// Rules that convert IN to the model that the adapters were trained on; the result keeps IN's names
    #[arg(long, value_name = "FILE", requires = "lora")]
    lora_rules: Option<PathBuf>,

    #[command(flatten)]
    filter: Filter,

    /// Replace each match of a regex in the names; `$1` is its first group
    #[arg(long, num_args = 2, value_names = ["REGEX", "TO"])]
    rename: Vec<String>,

    /// Put PREFIX before every name
    #[arg(long, value_name = "PREFIX")]
    add_prefix: Option<String>,

    /// Transpose the matrices that match
    #[arg(long, value_name = "GLOB")]
    transpose: Vec<String>,

    /// Apply the rules in a TOML file
    #[arg(long, value_name = "FILE")]
    rules: Vec<PathBuf>,

    /// Cast the model's float tensors, as in `bf16` or `bfloat16`, or the tensors of one type, as in `i64=i32`
    #[arg(long, value_name = "[FROM=]TO", value_parser = parse_cast)]
    cast: Vec<Cast>,

    /// Leave normalization layers out of the cast
    #[arg(long, requires = "cast")]
    spare_norms: bool,

    /// Fail, and write nothing, if there is any warning
    #[arg(long)]
    strict: bool,
}

/// The rules of the flags, with the adapters and the files that they name open.
pub(crate) struct Job<'a> {
    flags: &'a RuleFlags,
    pub(crate) rules: Rules,
    /// Those that come before `--keep`.
    before_filter: Rules,
    typed: Vec<Typed>,
}

impl Job<'_> {
    /// What the rules make of one input. Prints its warnings.
    pub(crate) fn apply(&self, path: &Path, input: &Checkpoint) -> Result<Checkpoint> {
        Ok(self.apply_to_all(path, &[input])?.remove(0))
    }

    /// The same for the components of one model. A flag need only match in one of them.
    pub(crate) fn apply_to_all(&self, path: &Path, inputs: &[&Checkpoint]) -> Result<Vec<Checkpoint>> {
        let apply = |input: &&Checkpoint| Ok(input.apply(&self.rules)?.strict(self.flags.strict));
        let results = inputs.iter().map(apply).collect::<Result<Vec<_>>>()?;
        self.typed.iter().try_for_each(|flag| flag.check(&results.iter().collect::<Vec<_>>()))?;
        self.flags.filter.check_each_keep(inputs, &self.before_filter)?;
        for result in &results {
            // The others become the error of the save.
            let passes = |warning: &&Warning| warning.needs().map_or(!self.flags.strict, |kind| result.allows(kind));
            advice::print_warnings_of(path, result.warnings().iter().filter(passes));
        }
        Ok(results)
    }

    pub(crate) fn is_strict(&self) -> bool {
        self.flags.strict
    }
}

impl RuleFlags {
    pub(crate) fn job(&self) -> Result<Job<'_>> {
        let scope = self.scope.flags();
        let before_filter = in_turn(&scope).then(self.computing_rules()?);
        let mut typed = self.filter.flags();
        for [from, to] in self.rename.as_chunks().0 {
            typed.push(Typed::new("rename", from, Rules::new().rename(from, to)));
        }
        if let Some(prefix) = &self.add_prefix {
            typed.push(Typed::new("add-prefix", prefix, Rules::new().add_prefix(prefix)));
        }
        for glob in &self.transpose {
            typed.push(Typed::new("transpose", glob, Rules::new().transpose(glob.as_str())));
        }

        let mut rules = before_filter.clone().then(in_turn(&typed));
        for file in &self.rules {
            rules = rules.then(Rules::load(file)?);
        }
        for cast in self.cast.iter().cloned() {
            rules = rules.cast(if self.spare_norms { cast.spare_norms() } else { cast });
        }
        Ok(Job { flags: self, rules, before_filter, typed: scope.into_iter().chain(typed).collect() })
    }

    fn computing_rules(&self) -> Result<Rules> {
        let mut rules = Rules::new();
        if self.dequantize {
            rules = rules.dequantize();
        }
        if self.weight_norm {
            rules = rules.weight_norm();
        }
        let strengths = match self.lora_strength[..] {
            [] => vec![1.0; self.lora.len()],
            [for_all] => vec![for_all; self.lora.len()],
            ref each if each.len() == self.lora.len() => each.to_vec(),
            _ => return Err(Error::custom("give `--lora-strength` one number, or one for each `--lora`")),
        };
        let through = self.lora_rules.as_ref().map(Rules::load).transpose()?.unwrap_or_default();
        for (adapter, strength) in self.lora.iter().zip(strengths) {
            rules = rules.lora_through(&Checkpoint::open(adapter)?, strength, through.clone());
        }
        Ok(rules)
    }
}

fn parse_cast(text: &str) -> Result<Cast> {
    Ok(match text.split_once('=') {
        Some((from, to)) => Cast::to(to.parse()?).only_from(from.parse()?),
        None => Cast::to(text.parse::<DType>()?).floats_only(),
    })
}
