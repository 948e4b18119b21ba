//! Recording for a framework that has no hooks. The model's own code tells the recorder of its thread, if there is one.
//!
//! Values come from closures, which are called only while a trace is recorded.

use std::{cell::RefCell, fmt::Display};

use tensorkeep_core::{base::Result, tensor::TensorData};

use crate::{Recorder, Trace};

thread_local! {
    /// A tap can't fail, so its error waits here.
    static RECORDING: RefCell<Option<Result<Recorder>>> = const { RefCell::new(None) };
}

/// Records `run`, which runs a model on the inputs of `source` and gives its outputs.
pub fn record(source: &Trace, run: impl FnOnce() -> Result<Vec<TensorData>>) -> Result<Trace> {
    /// Puts back what was there, even after a panic.
    struct Outer(Option<Result<Recorder>>);
    impl Drop for Outer {
        fn drop(&mut self) {
            RECORDING.set(self.0.take());
        }
    }

    let _outer = Outer(RECORDING.replace(Some(Ok(Recorder::new(source)?))));
    let outputs = run()?;
    RECORDING.take().expect("an inner recording puts this one back")?.finish(&outputs)
}

/// Notes one value.
pub fn tap(name: impl Display, output: impl FnOnce() -> Result<TensorData>) {
    if_recording(|recorder| recorder.tap(&recorder.path_of(name), output()?));
}

/// Notes that a layer is called. Its name is a prefix of those that are noted until it returns.
pub fn enter(name: impl Display, input: impl FnOnce() -> Result<TensorData>) {
    if_recording(|recorder| recorder.enter(&recorder.path_of(name), &[input()?]));
}

/// Notes that the layer which was last entered returns.
pub fn leave(outputs: impl FnOnce() -> Result<Vec<TensorData>>) {
    if_recording(|recorder| recorder.leave(&outputs()?));
}

fn if_recording(note: impl FnOnce(&mut Recorder) -> Result<()>) {
    RECORDING.with_borrow_mut(|recording| {
        if let Some(Ok(recorder)) = recording
            && let Err(error) = note(recorder)
        {
            *recording = Some(Err(error));
        }
    });
}
