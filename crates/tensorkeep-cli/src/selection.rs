//! The flags that choose among a checkpoint's tensors.

use tensorkeep::Rules;

// Which part of a checkpoint is the model.
#[derive(clap::Args)]
pub(crate) struct Scope {
    /// Keep the tensors under PATH, such as `state_dict`, and take it off their names
    #[arg(long, value_name = "PATH")]
    subtree: Option<String>,

    /// Take PREFIX off the names that start with it
    #[arg(long, value_name = "PREFIX")]
    strip_prefix: Vec<String>,
}

impl Scope {
    pub(crate) fn rules(&self) -> Rules {
        self.subtree().then(self.prefixes())
    }

    pub(crate) fn subtree(&self) -> Rules {
        self.subtree.iter().fold(Rules::new(), Rules::subtree)
    }

    pub(crate) fn prefixes(&self) -> Rules {
        self.strip_prefix.iter().fold(Rules::new(), Rules::strip_prefix)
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
    pub(crate) fn rules(&self) -> Rules {
        let rules = match &self.keep[..] {
            [] => Rules::new(),
            [glob] => Rules::new().keep(glob.as_str()),
            globs => Rules::new().keep(format!("{{{}}}", globs.join(","))),
        };
        self.drop.iter().cloned().fold(rules, Rules::drop)
    }
}
