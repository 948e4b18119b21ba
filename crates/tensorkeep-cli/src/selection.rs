//! The flags that choose among a checkpoint's tensors.

use tensorkeep::{Allow, Checkpoint, Error, Result, Rules, text::Escaped};

/// A flag with a name or a pattern. One that matches nothing is a slip, and so an error.
pub(crate) struct Typed {
    flag: String,
    pub(crate) rules: Rules,
}

impl Typed {
    pub(crate) fn new(flag: &str, value: &str, rules: Rules) -> Self {
        Self { flag: format!("--{flag} {}", Escaped(value)), rules }
    }

    /// Fails if it matched nothing in any of `results`.
    pub(crate) fn check(&self, results: &[&Checkpoint]) -> Result<()> {
        if results.iter().any(|result| result.allows(Allow::Unmatched) || !result.changes().has_idle(&self.rules)) {
            return Ok(());
        }
        Err(Error::custom(format!(
            "`{}` matches nothing; `tensorkeep inspect` shows the names; to go ahead anyway, use `--allow {}`",
            self.flag,
            Allow::Unmatched
        )))
    }
}

pub(crate) fn in_turn(flags: &[Typed]) -> Rules {
    flags.iter().fold(Rules::new(), |rules, flag| rules.then(flag.rules.clone()))
}

// Both of the next two, for a command that takes one checkpoint at a time.
#[derive(clap::Args)]
pub(crate) struct Selection {
    #[command(flatten, next_help_heading = "Selecting")]
    scope: Scope,

    #[command(flatten)]
    filter: Filter,
}

impl Selection {
    pub(crate) fn apply(&self, checkpoint: Checkpoint) -> Result<Checkpoint> {
        let scope = self.scope.flags();
        self.filter.check_each_keep(&[&checkpoint], &in_turn(&scope))?;
        let flags: Vec<_> = scope.into_iter().chain(self.filter.flags()).collect();
        if flags.is_empty() {
            return Ok(checkpoint);
        }
        let selected = checkpoint.apply(&in_turn(&flags))?;
        flags.iter().try_for_each(|flag| flag.check(&[&selected]))?;
        Ok(selected)
    }
}

// Which part of a checkpoint is the model.
#[derive(clap::Args)]
pub(crate) struct Scope {
    /// Keep the tensors under PATH, such as `state_dict`, and strip it from their names
    #[arg(long, value_name = "PATH")]
    subtree: Option<String>,

    /// Strip PREFIX from the names that start with it
    #[arg(long, value_name = "PREFIX")]
    strip_prefix: Vec<String>,
}

impl Scope {
    pub(crate) fn flags(&self) -> Vec<Typed> {
        self.subtree().into_iter().chain(self.prefixes()).collect()
    }

    pub(crate) fn subtree(&self) -> Option<Typed> {
        self.subtree.as_ref().map(|path| Typed::new("subtree", path, Rules::new().subtree(path)))
    }

    pub(crate) fn prefixes(&self) -> Vec<Typed> {
        self.strip_prefix
            .iter()
            .map(|prefix| Typed::new("strip-prefix", prefix, Rules::new().strip_prefix(prefix)))
            .collect()
    }
}

// Which of its tensors are wanted.
#[derive(clap::Args)]
pub(crate) struct Filter {
    /// Keep only the tensors that match one of these globs
    #[arg(long, value_name = "GLOB")]
    keep: Vec<String>,

    /// Leave out the tensors that match
    #[arg(long, value_name = "GLOB")]
    drop: Vec<String>,
}

impl Filter {
    pub(crate) fn flags(&self) -> Vec<Typed> {
        let kept = match &self.keep[..] {
            [] => None,
            [glob] => Some(keep(glob)),
            globs => Some(keep(&format!("{{{}}}", globs.join(",")))),
        };
        let dropped = self.drop.iter().map(|glob| Typed::new("drop", glob, Rules::new().drop(glob.as_str())));
        kept.into_iter().chain(dropped).collect()
    }

    /// Several `--keep` make one rule, so each is tried by itself on the `inputs`, after the rules that come `before`.
    pub(crate) fn check_each_keep(&self, inputs: &[&Checkpoint], before: &Rules) -> Result<()> {
        if self.keep.len() < 2 {
            return Ok(());
        }
        let inputs = inputs.iter().map(|input| input.apply(before)).collect::<Result<Vec<_>>>()?;
        for flag in self.keep.iter().map(|glob| keep(glob)) {
            let results = inputs.iter().map(|input| input.apply(&flag.rules)).collect::<Result<Vec<_>>>()?;
            flag.check(&results.iter().collect::<Vec<_>>())?;
        }
        Ok(())
    }
}

fn keep(glob: &str) -> Typed {
    Typed::new("keep", glob, Rules::new().keep(glob))
}
