//! Loads any checkpoint into a [Burn](https://burn.dev) module, and saves one for Burn or for PyTorch.
//!
//! ```no_run
//! use tensorkeep_burn::Weights;
//!
//! # fn main() -> Result<(), tensorkeep::RecordError> {
//! # let device = burn::tensor::Device::default();
//! let mut model = burn::nn::LinearConfig::new(3, 2).init(&device);
//! let report = model.load_weights("model.pt")?; // renamed, transposed, split and cast as each layer needs
//! println!("{report}");
//! model.save_weights("model.bpk")?;
//! model.save_weights("back.pt")?; // under PyTorch's names and layouts
//! # Ok(())
//! # }
//! ```

mod aliases;
mod checked;
mod describe;
mod dtypes;
#[cfg(feature = "learner")]
pub mod learner;
mod load;
mod lora;
mod params;
mod save;
mod settings;
mod statistics;
#[cfg(feature = "store")]
mod store;
pub mod trace;
#[cfg(feature = "training")]
pub mod training;

use std::path::Path;

use burn_core::module::Module;
use tensorkeep::{Checkpoint, Convention, ModuleRecord, RecordError, Report, Saved, trace::Trace};

#[cfg(feature = "store")]
pub use crate::store::Store;

/// Loading and saving, for every Burn module.
pub trait Weights: Module {
    /// Loads the checkpoint at `path`, of any format, with the default options.
    fn load_weights(&mut self, path: impl AsRef<Path>) -> Result<Report, RecordError> {
        self.load_weights_from(ModuleRecord::load(path)?)
    }

    /// Loads any [`Checkpoint`], or a [`ModuleRecord`] with its options.
    ///
    /// It is all or nothing. Ids are restored, lazy parameters are never initialized, and `require_grad` is kept. A
    /// checkpoint that doesn't follow Burn's convention is cast to the module's types unless the record says otherwise.
    fn load_weights_from(&mut self, source: impl Into<ModuleRecord>) -> Result<Report, RecordError> {
        load::load(self, &source.into())
    }

    /// Loads `source` only if the module then computes what `reference` recorded of the original.
    ///
    /// It infers rules, and settles their doubts and such hidden choices as the rotary order by calling `run`, which
    /// runs the module on the reference's [inputs](trace::input). The report has the rules that were found, to keep.
    fn load_checked<O: trace::Outputs>(
        &mut self,
        source: impl Into<ModuleRecord>,
        reference: &Trace,
        run: impl FnMut(&Self) -> O,
    ) -> Result<Report, RecordError> {
        checked::load(self, &source.into(), reference, run)
    }

    /// The report that a load would give. Nothing is read and nothing changes.
    fn check_weights(&self, source: impl Into<ModuleRecord>) -> Result<Report, RecordError> {
        load::check(self, &source.into())
    }

    /// A snapshot of the parameters, under the names and layouts of either convention.
    fn to_checkpoint(&self, convention: Convention) -> Result<Checkpoint, RecordError> {
        save::checkpoint(self, convention)
    }

    /// A snapshot of the parameters, as the `source` that the module was loaded from has them: that load, backwards.
    ///
    /// Give it what [`load_weights_from`](Self::load_weights_from) was given, with the same options. The result has
    /// the source's names, layouts, types and side files, and also the tensors that the module didn't take.
    fn to_checkpoint_like(&self, source: impl Into<ModuleRecord>) -> Result<Checkpoint, RecordError> {
        save::checkpoint_like(self, &source.into())
    }

    /// Gives the module the LoRA layers of a PEFT `adapter`, and freezes all else, as Burn's `apply_lora` does.
    ///
    /// `base` is what the module's weights were loaded from. The factors go the way that those went.
    fn load_adapter(&mut self, adapter: &Checkpoint, base: impl Into<ModuleRecord>) -> Result<(), RecordError> {
        lora::load(self, adapter, &base.into())
    }

    /// Saves the module's LoRA layers in `folder`, as a PEFT adapter of the `base` that its weights were loaded from.
    fn export_adapter(&self, base: impl Into<ModuleRecord>, folder: impl AsRef<Path>) -> Result<(), RecordError> {
        lora::export(self, &base.into(), folder.as_ref())
    }

    /// Saves in the format of the path's extension, whole or not at all, as that format's readers expect it.
    ///
    /// A `.bpk` gets Burn's names and layouts. Any other file gets PyTorch's. Either loads into this module again,
    /// the second with [`keep_rotary_rows`](ModuleRecord::keep_rotary_rows) if the module has a rotary encoding.
    fn save_weights(&self, path: impl AsRef<Path>) -> Result<Saved, RecordError> {
        Ok(self.to_checkpoint(save::convention_for(path.as_ref()))?.save(path)?)
    }

    /// Like [`save_weights`](Self::save_weights), always under PyTorch's names and layouts.
    fn export_weights(&self, path: impl AsRef<Path>) -> Result<Saved, RecordError> {
        Ok(self.to_checkpoint(Convention::PyTorch)?.save(path)?)
    }
}

impl<M: Module> Weights for M {}
