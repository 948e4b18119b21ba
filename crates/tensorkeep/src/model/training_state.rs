//! Telling a training run's state from the model's weights.

use alloc::{format, string::String};

use hashbrown::HashSet;
use tensorkeep_core::tensor::Tensor;
use tensorkeep_formats::Value;

/// Whether a tensor is named as an optimizer's, which has the shapes of the model and is no part of it.
pub(crate) fn is_optimizer_state(name: &str) -> bool {
    const STARTS: [&str; 3] = ["optimizer", "optimiser", "optim_"];
    const WORDS: [&str; 7] =
        ["optim", "optims", "opt_state", "exp_avg", "exp_avg_sq", "momentum_buffer", "param_groups"];
    name.split('.').any(|part| WORDS.contains(&part) || STARTS.iter().any(|start| part.starts_with(start)))
}

/// What a run needs unchanged in order to resume: its optimizers, schedulers, random states and counters.
pub(crate) struct TrainingState {
    /// The start of the names in each PyTorch optimizer's state, whatever the optimizer is called.
    optimizers: HashSet<String>,
}

impl TrainingState {
    pub(crate) fn of(values: &Value) -> Self {
        let mut optimizers = HashSet::new();
        values.walk("", &mut |path, _| {
            if let Some(optimizer) = path.strip_suffix("param_groups") {
                optimizers.insert(format!("{optimizer}state."));
            }
        });
        Self { optimizers }
    }

    pub(crate) fn has(&self, tensor: &Tensor) -> bool {
        let name = tensor.name();
        name.match_indices("state.").any(|(at, word)| self.optimizers.contains(&name[..at + word.len()]))
            || is_optimizer_state(name)
            || is_loop_state(name)
            || is_counter(tensor)
    }
}

pub(crate) fn is_loop_state(name: &str) -> bool {
    const ENDS: [&str; 6] = ["scheduler", "lr_schedulers", "grad_scaler", "loss_scaler", "rng_state", "rng_states"];
    const ROOTS: [&str; 4] = ["callbacks", "loops", "rng", "scaler"];
    let is_state = |part: &str| ENDS.iter().any(|end| part.trim_end_matches("_state_dict").ends_with(end));
    name.split('.').any(is_state) || name.split('.').next().is_some_and(|root| ROOTS.contains(&root))
}

pub(crate) fn is_counter(tensor: &Tensor) -> bool {
    const WORDS: [&str; 11] =
        ["step", "steps", "epoch", "epochs", "iter", "iteration", "updates", "tracked", "averaged", "count", "seen"];
    let leaf = tensor.name().rsplit('.').next().unwrap_or_default();
    tensor.element_count() == 1 && leaf.split('_').any(|word| WORDS.contains(&word))
}
