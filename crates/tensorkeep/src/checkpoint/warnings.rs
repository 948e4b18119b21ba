//! What a checkpoint has to tell its user, and what of that may pass.

use tensorkeep_core::base::{Allow, Result, Warning};

use super::Checkpoint;

impl Checkpoint {
    /// What opening it and the rules since have to tell. Show these to your user.
    ///
    /// One that [needs permission](Warning::needs) stops a save or a load, unless it is [allowed](Self::allow).
    pub fn warnings(&self) -> &[Warning] {
        &self.contents.origin.warnings
    }

    /// Lets saves and loads of it, and of whatever rules make of it, go ahead with a kind of doubtful result.
    ///
    /// ```no_run
    /// use tensorkeep::{Allow, Checkpoint};
    ///
    /// let shard = Checkpoint::open("model-00002-of-00003.safetensors")?;
    /// assert!(shard.save("part.pt").is_err());
    /// shard.allow(Allow::Piece).save("part.pt")?;
    /// # Ok::<(), tensorkeep::Error>(())
    /// ```
    #[must_use]
    pub fn allow(mut self, kind: Allow) -> Self {
        self.policy.allow(kind);
        if kind == Allow::LossyCast {
            self.contents.tensors_mut().iter_mut().for_each(|tensor| tensor.allows_lossy_cast = true);
        }
        self
    }

    /// Whether a kind of doubtful result was [allowed](Self::allow).
    pub fn allows(&self, kind: Allow) -> bool {
        self.policy.allows(kind)
    }

    /// Sets whether every warning stops a save or a load, bar those of a kind that is [allowed](Self::allow).
    #[must_use]
    pub fn strict(mut self, strict: bool) -> Self {
        self.policy.is_strict = strict;
        self
    }

    /// Fails if one of its [warnings](Self::warnings) stops a load. Loads call it themselves.
    ///
    /// One shard can be loaded, since its tensors are whole and a load reports those that are missing.
    pub fn check_loadable(&self) -> Result<()> {
        let counts = |warning: &&Warning| self.policy.is_strict || !warning.is_of_shard();
        self.policy.check(self.warnings().iter().filter(counts)).map_err(|error| self.blame(error))
    }

    /// Fails if one of its warnings stops a save.
    pub(crate) fn check_savable(&self) -> Result<()> {
        self.policy.check(self.warnings()).map_err(|error| self.blame(error))
    }

    /// Adds a warning, unless it is there already.
    pub(crate) fn warn(&mut self, warning: Warning) {
        self.contents.warn(warning);
    }
}
