//! A trace whose index or values were changed, compared both ways with the one that it came from.
#![no_main]

use std::{hint::black_box, sync::LazyLock};

use arbitrary::Arbitrary;
use tensorkeep::{Checkpoint, DType, TensorData, trace::Trace};
use tensorkeep_fuzz::{
    fixture,
    json::{MOST_EDITS, Node, edit_json},
    shown,
};

#[derive(Arbitrary, Debug)]
enum Edit {
    Index {
        node: u16,
        to: Node,
    },
    /// Changes every `step`th value of one tensor.
    Values {
        tensor: u8,
        step: u8,
        times: f32,
        plus: f32,
    },
}

const INDEX: &str = "trace_index";

static STORED: LazyLock<Checkpoint> = LazyLock::new(|| {
    Checkpoint::open(fixture("tensorkeep/trace_version_1.safetensors")).and_then(|file| file.materialize()).unwrap()
});
static REFERENCE: LazyLock<Trace> = LazyLock::new(|| Trace::try_from(&*STORED).unwrap());

/// `None` if the edit doesn't apply.
fn edit(stored: &mut Checkpoint, edit: Edit) -> Option<()> {
    match edit {
        Edit::Index { node, to } => {
            let json = edit_json(stored.tensor(INDEX).ok()?.read().ok()?.as_bytes(), node, to)?;
            stored.replace(INDEX, TensorData::from_bytes(&json, DType::U8, [json.len()]).ok()?).ok()
        }
        Edit::Values { tensor, step, times, plus } => {
            let tensor = stored.tensors()[usize::from(tensor) % stored.tensors().len()].clone();
            let mut values: Vec<f32> = tensor.read().ok()?.into_vec().ok()?;
            for value in values.iter_mut().step_by(usize::from(step) + 1) {
                *value = *value * times + plus;
            }
            stored.replace(tensor.name(), TensorData::from_vec(values, tensor.shape()).ok()?).ok()
        }
    }
}

libfuzzer_sys::fuzz_target!(|edits: Vec<Edit>| {
    let mut stored = STORED.clone();
    for change in edits.into_iter().take(MOST_EDITS) {
        edit(&mut stored, change);
    }
    let Some(port) = shown(Trace::try_from(&stored)) else { return };
    for comparison in [REFERENCE.compare(&port), port.compare(&REFERENCE)] {
        black_box(shown(comparison).map(|comparison| comparison.to_string()));
    }
});
