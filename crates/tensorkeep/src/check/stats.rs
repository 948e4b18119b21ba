//! What each tensor's values look like.

use alloc::{vec, vec::Vec};

use tensorkeep_core::base::Result;
use tensorkeep_measure::Stats;

use crate::checkpoint::Checkpoint;

impl Checkpoint {
    /// The statistics of each of [`tensors`](Self::tensors), by streaming them once. They are `None` for a tensor
    /// that is complex, narrower than a byte, or without data.
    pub fn stats(&self) -> Result<Vec<Option<Stats>>> {
        let tensors: Vec<_> = self.tensors().iter().collect();
        let mut all = vec![None; tensors.len()];
        Stats::of_each(&tensors, |place, stats| all[place] = Some(stats)).map_err(|error| self.blame(error))?;
        Ok(all)
    }
}
