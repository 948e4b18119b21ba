//! The flags that make rules.

use std::path::PathBuf;

use tensorkeep::{Cast, Checkpoint, DType, Error, Result, Rules, text::Escaped};

use crate::{
    selection::{Filter, Scope},
    terminal, warnings,
};

pub(crate) const NOTHING_LEFT: &str = "the rules leave no tensors; `tensorkeep inspect` shows the names";

/// They apply in the order of these fields, whatever their order on the command line.
#[derive(clap::Args)]
#[command(next_help_heading = "Rules, applied in this order")]
pub(crate) struct RuleFlags {
    #[command(flatten)]
    scope: Scope,

    /// Turn quantized layers' codes and scales into float weights
    #[arg(long)]
    dequantize: bool,

    /// Fold PyTorch's weight and spectral normalization into plain weights
    #[arg(long)]
    weight_norm: bool,

    /// Merge a PEFT adapter's folder into the weights; several are merged in turn
    #[arg(long, value_name = "ADAPTER")]
    lora: Vec<PathBuf>,

    /// Multiply what the adapters add: one number for all, or one for each
    #[arg(long, value_name = "N", requires = "lora", value_delimiter = ',', allow_negative_numbers = true)]
    lora_strength: Vec<f64>,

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

    /// Cast every float tensor, as in `bf16` or `bfloat16`, or the tensors of one type, as in `i64=i32`
    #[arg(long, value_name = "[FROM=]TO", value_parser = parse_cast)]
    cast: Vec<Cast>,

    /// Leave normalization layers out of the cast
    #[arg(long, requires = "cast")]
    spare_norms: bool,

    /// Fail, and write nothing, if a rule matches nothing
    #[arg(long)]
    strict: bool,
}

impl RuleFlags {
    pub(crate) fn rules(&self) -> Result<Rules> {
        let mut rules = self.scope.rules().then(self.computing_rules()?).then(self.filter.rules());
        rules = self.rename.as_chunks().0.iter().fold(rules, |rules, [from, to]| rules.rename(from, to));
        rules = self.add_prefix.iter().fold(rules, Rules::add_prefix);
        rules = self.transpose.iter().cloned().fold(rules, Rules::transpose);
        for file in &self.rules {
            rules = rules.then(Rules::load(file)?);
        }
        let casts = self.cast.iter().cloned().map(|cast| if self.spare_norms { cast.spare_norms() } else { cast });
        Ok(casts.fold(rules, Rules::cast))
    }

    /// Like [`apply`], and fails if `--strict` says to.
    pub(crate) fn apply(&self, checkpoint: &Checkpoint, rules: &Rules) -> Result<Checkpoint> {
        let result = apply(checkpoint, rules)?;
        match result.changes().idle_rules.first() {
            Some(rule) if self.strict => {
                Err(Error::custom(format!("the rule {rule} matched nothing, and `--strict` is set")))
            }
            _ => Ok(result),
        }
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
        for (adapter, strength) in self.lora.iter().zip(strengths) {
            rules = rules.lora_at(&Checkpoint::open(adapter)?, strength);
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

/// Applies the rules, prints the warnings that they add, and warns of those that match nothing.
pub(crate) fn apply(checkpoint: &Checkpoint, rules: &Rules) -> Result<Checkpoint> {
    let result = checkpoint.apply(rules)?;
    warnings::print(&result.warnings()[checkpoint.warnings().len()..]);
    let changes = result.changes();
    changes.idle_rules[checkpoint.changes().idle_rules.len()..].iter().for_each(|rule| warn_of_idle(rule));
    if result.tensors().is_empty() && !changes.dropped.is_empty() {
        return Err(Error::custom(NOTHING_LEFT));
    }
    Ok(result)
}

pub(crate) fn warn_of_idle(rule: &str) {
    terminal::warning(format_args!("the rule {} matched nothing", Escaped(rule)));
}
