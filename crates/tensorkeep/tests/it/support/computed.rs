//! Comparing computed values, and folders to compute them from.

use std::fs;

use tempfile::TempDir;
use tensorkeep::{Checkpoint, DType, Rules, Tensor, TensorData};

pub(crate) fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.clone().cast(DType::F32).unwrap().read().unwrap().into_vec().unwrap()
}

/// The names and shapes are equal, and each value is within `tolerance` times its tensor's largest.
#[track_caller]
pub(crate) fn assert_close(found: &Checkpoint, expected: &Checkpoint, tolerance: impl Fn(&Tensor) -> f32) {
    let shapes = |checkpoint: &Checkpoint| {
        let mut shapes: Vec<_> =
            checkpoint.tensors().iter().map(|t| (t.name().to_owned(), t.shape().to_vec())).collect();
        shapes.sort();
        shapes
    };
    assert_eq!(shapes(found), shapes(expected));
    for wanted in expected.tensors() {
        let (found, truth) = (values(found.tensor(wanted.name()).unwrap()), values(wanted));
        let allowed = tolerance(wanted) * truth.iter().fold(0.0, |most: f32, value| most.max(value.abs()));
        let far = found.iter().zip(&truth).find(|(a, b)| !(0.0..=allowed).contains(&(*a - *b).abs()));
        assert_eq!(far, None, "{}", wanted.name());
    }
}

/// Every slice of each tensor's last two axes that starts and ends at an odd place is that part of the whole.
#[track_caller]
pub(crate) fn assert_slices_agree(computed: &Checkpoint) {
    let in_memory = computed.materialize().unwrap();
    for tensor in computed.tensors() {
        for (axis, &len) in tensor.shape().iter().enumerate().filter(|(_, len)| **len > 2) {
            let part = Rules::new().keep(tensor.name()).slice("*", axis, 1..len - 1);
            assert_close(&computed.apply(&part).unwrap(), &in_memory.apply(&part).unwrap(), |_| 1e-6);
        }
    }
}

/// Repeatable numbers below `bound`.
pub(crate) fn noise(seed: u64, count: usize, bound: u32) -> Vec<u32> {
    let step = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
    std::iter::successors(Some(seed), step).skip(1).take(count).map(|state| (state >> 33) as u32 % bound).collect()
}

pub(crate) fn checkpoint_of<const N: usize>(tensors: [(&str, TensorData); N]) -> Checkpoint {
    let mut checkpoint = Checkpoint::new();
    for (name, data) in tensors {
        checkpoint.insert(name, data).unwrap();
    }
    checkpoint
}

/// A folder with the checkpoint, and a JSON file beside it.
pub(crate) fn folder_of(checkpoint: &Checkpoint, json_name: &str, json: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    checkpoint.save(folder.path().join("model.safetensors")).unwrap();
    fs::write(folder.path().join(json_name), json).unwrap();
    folder
}
