//! The one writer of a training folder.

use std::{
    fmt,
    path::Path,
    thread::{self, JoinHandle},
};

use tensorkeep_core::{
    base::{Error, IndexMap, Result, invalid},
    io::{Lock, location},
};
use tensorkeep_formats::folder::steps::Listed;

use super::{
    parts::Parts,
    shelf::{Best, Shelf, StepSaved},
    step::Step,
};
use crate::files::place;

const LOCK_NAME: &str = ".tensorkeep.lock";

/// Saves a run's steps in a folder, and finds the one to resume from.
///
/// A step appears whole or not at all, even if the process is killed or the disk fills. An old step is removed only
/// once the new one is on disk, and only files that a checkpointer wrote are ever removed.
///
/// ```
/// use tensorkeep::{Best, Checkpointer, Module, Param, Parts, TensorData};
///
/// # let folder = tempfile::tempdir()?;
/// let mut model = (Param::new(TensorData::from_vec(vec![0f32], [1])?),);
/// let mut checkpointer = Checkpointer::open(&folder)?.keep_last(3).keep_best(Best::Lowest);
/// let mut start = 0;
/// if let Some(step) = checkpointer.latest()? {
///     println!("{}", model.load_from(step.tensors("model")?)?);
///     start = step.number() + 1;
/// }
/// for step in start..10 {
///     let loss = 1.0 / step as f64;
///     checkpointer.save_in_background(step, Parts::new().tensors("model", model.to_record()).metric(loss))?;
/// }
/// checkpointer.wait()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Checkpointer {
    pub(super) shelf: Shelf,
    name: String,
    background: Option<JoinHandle<Result<StepSaved>>>,
    _lock: Lock,
}

impl Checkpointer {
    /// Opens or makes a training folder, and clears what a killed save left. Fails if another checkpointer has it.
    ///
    /// With the feature `remote`, the folder may be in a bucket. It keeps every step until told otherwise.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let name = location::display_name(folder.as_ref());
        let open = || {
            let store = place::store(folder.as_ref())?;
            Ok((store.lock(LOCK_NAME)?, Shelf { store, keep_last: usize::MAX, best: None }))
        };
        let (_lock, shelf) = open().map_err(|error: Error| error.in_file(Some(&name)))?;
        let _reported_by_the_next_save = shelf.clear_leftovers();
        Ok(Self { shelf, name, background: None, _lock })
    }

    /// Keeps only the `count` sound steps that were saved last, and at least one.
    ///
    /// Before a save removes a step, it reads the older ones that stay in its place against their checksums.
    #[must_use]
    pub fn keep_last(mut self, count: usize) -> Self {
        self.shelf.keep_last = count.max(1);
        self
    }

    /// Also keeps the sound step with the best [metric](Parts::metric).
    #[must_use]
    pub fn keep_best(mut self, best: Best) -> Self {
        self.shelf.best = Some(best);
        self
    }

    /// Saves a step, replacing any of the same number, and then removes those that are no longer kept.
    ///
    /// It first [waits](Self::wait) for a background save. If that failed, its error is returned and nothing is saved.
    pub fn save(&mut self, step: u64, parts: Parts) -> Result<StepSaved> {
        self.wait()?;
        self.shelf.save(step, &parts).map_err(|error| self.blame(error))
    }

    /// Starts saving a step on another thread. It first [waits](Self::wait) for the last one, and returns its outcome.
    ///
    /// Call `wait` at the end of the run: dropping the checkpointer waits too, but can't return an error.
    pub fn save_in_background(&mut self, step: u64, parts: Parts) -> Result<Option<StepSaved>> {
        let (previous, shelf) = (self.wait()?, self.shelf.clone());
        self.background =
            Some(thread::Builder::new().name("checkpointer".into()).spawn(move || shelf.save(step, &parts))?);
        Ok(previous)
    }

    /// Waits for the background save, if there is one, and returns its outcome.
    pub fn wait(&mut self) -> Result<Option<StepSaved>> {
        let joined = self
            .background
            .take()
            .map(|save| save.join().unwrap_or_else(|_| Err(Error::custom("the background save panicked"))));
        joined.transpose().map_err(|error| self.blame(error))
    }

    /// The step that was saved last and is sound, or `None` if the folder has no steps.
    ///
    /// It reads the step against its checksums, and [passes over](Step::passed_over) damaged ones. If all are damaged
    /// that is an error, so that a run never starts afresh unawares.
    pub fn latest(&mut self) -> Result<Option<Step>> {
        self.wait()?;
        self.shelf.list().and_then(|steps| self.first_sound(steps.iter())).map_err(|error| self.blame(error))
    }

    /// Like [`latest`](Self::latest), for the best step as [`keep_best`](Self::keep_best) ranks them.
    pub fn best(&mut self) -> Result<Option<Step>> {
        self.wait()?;
        self.shelf
            .list()
            .and_then(|steps| self.first_sound(self.shelf.ranked(&steps).into_iter()))
            .map_err(|error| self.blame(error))
    }

    /// The numbers of the folder's steps, the latest first. Only their manifests are read.
    pub fn steps(&mut self) -> Result<Vec<u64>> {
        self.wait()?;
        let steps = self.shelf.list().map_err(|error| self.blame(error))?;
        let numbers: IndexMap<u64, ()> =
            steps.iter().flat_map(|step| &step.manifest).map(|manifest| (manifest.step, ())).collect();
        Ok(numbers.into_keys().collect())
    }

    /// The step of this number, read against its checksums. It is an error if there is none, or it is damaged.
    pub fn step(&mut self, number: u64) -> Result<Step> {
        self.wait()?;
        let open = |steps: Vec<Listed>| {
            let found = self.first_sound(steps.iter().filter(|step| step.has_number(number)))?;
            found.ok_or_else(|| invalid!("it has no step {number}"))
        };
        self.shelf.list().and_then(open).map_err(|error| self.blame(error))
    }

    /// Removes the step of this number, and says whether there was one. A kill half way leaves no damaged step.
    pub fn remove(&mut self, number: u64) -> Result<bool> {
        self.wait()?;
        self.shelf.remove_numbered(number).map_err(|error| self.blame(error))
    }

    fn first_sound<'a>(&self, steps: impl Iterator<Item = &'a Listed>) -> Result<Option<Step>> {
        let mut passed_over = Vec::new();
        for listed in steps {
            match Step::open(&*self.shelf.store, listed) {
                Ok(mut step) => {
                    step.passed_over = passed_over;
                    return Ok(Some(step));
                }
                Err(error) if error.is_damage() => passed_over.push(error.in_file(Some(&listed.name))),
                Err(error) => return Err(error),
            }
        }
        passed_over.into_iter().next().map_or(Ok(None), Err)
    }

    fn blame(&self, error: Error) -> Error {
        error.in_file(Some(&self.name))
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        let _nobody_to_tell = self.wait();
    }
}

impl fmt::Debug for Checkpointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Checkpointer").field(&self.name).finish()
    }
}
