use std::{fs, iter, path::Path};

use tensorkeep_quantize::{BlockType, Kernel, Squares};

/// The length of a row of the fixtures, each of which is one hard case.
pub(crate) const ROW: usize = 256;

/// The data of an array that `scripts/fixtures/ggml_encoders.py` wrote.
pub(crate) fn fixture(name: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tensorkeep/tests/fixtures/ggml_encoders");
    let mut bytes = fs::read(folder.join(format!("{name}.npy"))).unwrap();
    let header_len = u16::from_le_bytes([bytes[8], bytes[9]]);
    bytes.split_off(10 + usize::from(header_len))
}

pub(crate) fn hard_weights() -> Vec<f32> {
    fixture("weights").as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

/// Mostly small, with a long tail.
pub(crate) fn random_weights(count: usize) -> Vec<f32> {
    let mut state = 1u64;
    let mut uniform = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 40) as f32 / (1 << 24) as f32
    };
    iter::repeat_with(|| (uniform() - uniform()) / (1.0 + 50.0 * uniform())).take(count).collect()
}

pub(crate) fn encoded_len(block_type: BlockType, weights: usize) -> usize {
    weights / block_type.values() * block_type.bytes()
}

pub(crate) fn encode(kernel: Kernel, block_type: BlockType, weights: &[f32]) -> (Vec<u8>, Squares) {
    // Not zeros, so that a byte that is left unwritten shows.
    let mut bytes = vec![0xa5; encoded_len(block_type, weights.len())];
    let squares = kernel.encode(block_type, weights, &mut bytes).unwrap();
    (bytes, squares)
}

/// Sums are made in `f32`, where the squares of the tiniest weights vanish.
#[track_caller]
pub(crate) fn assert_close(actual: f64, expected: f64, what: &str) {
    assert!((actual - expected).abs() <= 1e-4 * expected + 1e-40, "{what}: {actual:e} is not {expected:e}");
}
