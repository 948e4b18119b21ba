//! Strided views, against a gather of one element at a time.

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use tensorkeep::{Checkpoint, Format};

use crate::support::{Probe, round_trip, torch};

const KINDS: &[(&str, usize)] = &[("Byte", 1), ("Half", 2), ("Float", 4), ("Long", 8), ("ComplexDouble", 16)];

/// `axes` holds the length and the stride of each.
fn check((kind, width): (&str, usize), offset: usize, axes: &[(usize, usize)], deflate: bool) {
    let indexes = axes.iter().fold(vec![offset], |starts, &(len, stride)| {
        starts.iter().flat_map(|start| (0..len).map(move |index| start + index * stride)).collect()
    });
    let len = indexes.iter().max().unwrap_or(&offset) + 1;
    let words = (1..=(len * width).div_ceil(8) as u64).map(|word| word.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let words: Vec<u64> = words.collect();
    let data = &bytemuck::cast_slice::<_, u8>(&words)[..len * width];
    let mut expected = Vec::new();
    indexes.iter().for_each(|index| expected.extend_from_slice(&data[index * width..][..width]));

    let (shape, strides): (Vec<_>, Vec<_>) = axes.iter().copied().unzip();
    let root = torch::tensor(torch::storage(kind, len), offset, &shape, &strides);
    let file = if deflate { torch::deflated_file(&root, data) } else { torch::zip_file(&root, data) };
    let (checkpoint, _) = Probe::open(file.clone());
    assert!(checkpoint.read_all().unwrap()["tensor"].as_bytes() == expected, "read_all");
    assert!(Checkpoint::from_bytes(file).unwrap().tensors()[0].read().unwrap().as_bytes() == expected, "read");
    if width <= 8 {
        let saved = round_trip(&checkpoint, Format::Safetensors);
        assert!(saved.tensors()[0].read().unwrap().as_bytes() == expected, "saved");
    }
}

/// Any strides at all: repeating, overlapping, or far apart.
fn small_axes() -> impl Strategy<Value = Vec<(usize, usize)>> {
    let len = prop_oneof![8 => 1..6usize, 1 => 0..20usize];
    vec((len, prop_oneof![0..4usize, 0..40usize, 0..2000usize]), 0..5)
}

/// A permuted, stepped slice of a tensor whose three axes come to over 4 MiB, which is more than one batch.
fn large_axes(width: usize) -> impl Strategy<Value = Vec<(usize, usize)>> {
    (1..40usize, 30..700usize, 1..=2usize, 0..3usize).prop_flat_map(move |(planes, columns, step, padding)| {
        let (rows, row) = ((5 << 20) / (width * planes * columns) + 1, columns * step + padding);
        Just(vec![(planes, rows * row), (rows, row), (columns, step)]).prop_shuffle()
    })
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded(300))]
    #[test]
    fn small(kind in select(KINDS), offset in 0..9usize, axes in small_axes(), deflate: bool) {
        check(kind, offset, &axes, deflate);
    }
}

proptest! {
    #![proptest_config(seeded(8))]
    #[test]
    fn large(
        (kind, axes) in select(&KINDS[1..]).prop_flat_map(|kind| (Just(kind), large_axes(kind.1))),
        offset in 0..9usize,
    ) {
        check(kind, offset, &axes, false);
    }
}

#[test]
fn a_transposed_matrix_of_several_batches() {
    check(("Long", 8), 0, &[(1501, 1), (1499, 1501)], false);
}

#[test]
fn a_large_deflated_storage() {
    check(("Long", 8), 3, &[(700, 1), (801, 700)], true);
}
