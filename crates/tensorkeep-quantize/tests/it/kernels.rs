//! Every kernel that this processor can run.

use tensorkeep_quantize::{BlockType, Kernel};

use crate::support::{ROW, assert_close, encode, encoded_len, fixture, hard_weights, random_weights};

fn kernels_and_types() -> impl Iterator<Item = (Kernel, BlockType)> {
    Kernel::available().flat_map(|kernel| BlockType::ALL.map(|block_type| (kernel, block_type)))
}

#[test]
fn the_processor_gets_its_vector_kernels() {
    let names: Vec<_> = Kernel::available().map(Kernel::name).collect();
    assert_eq!(names.contains(&"NEON"), cfg!(target_arch = "aarch64"));
    #[cfg(target_arch = "x86_64")]
    {
        assert_eq!(names.contains(&"AVX2"), is_x86_feature_detected!("avx2"));
        assert_eq!(names[0] == "AVX-512", is_x86_feature_detected!("avx512f"));
    }
    assert_eq!(names.last(), Some(&"portable"));
}

#[test]
fn hard_cases_have_the_bytes_of_ggml() {
    let weights = hard_weights();
    for (kernel, block_type) in kernels_and_types() {
        let (expected, row_len) = (fixture(&block_type.to_string()), encoded_len(block_type, ROW));
        let (together, _) = encode(kernel, block_type, &weights);
        assert_eq!(together.len(), expected.len());
        for (index, (row, expected)) in weights.chunks(ROW).zip(expected.chunks(row_len)).enumerate() {
            let case = format!("{} {block_type}, row {index}", kernel.name());
            assert_eq!(&together[index * row_len..][..row_len], expected, "{case}");
            // A hard case sends its neighbours down the careful path, so each is also tried among copies of itself.
            let (alone, _) = encode(kernel, block_type, &row.repeat(kernel.lanes()));
            assert_eq!(alone, expected.repeat(kernel.lanes()), "{case}, alone");
        }
    }
}

#[test]
fn errors_are_those_of_the_decoded_weights() {
    let (weights, squared_errors) = (hard_weights(), fixture("squared_errors"));
    for kernel in Kernel::available() {
        let mut expected = squared_errors.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes));
        for block_type in BlockType::ALL {
            for (index, row) in weights.chunks(ROW).enumerate() {
                let case = format!("{} {block_type}, row {index}", kernel.name());
                let (_, squares) = encode(kernel, block_type, row);
                assert_close(squares.errors, expected.next().unwrap(), &case);
                assert_close(squares.weights, row.iter().map(|&x| f64::from(x).powi(2)).sum(), &case);
            }
        }
    }
}

#[test]
fn all_kernels_agree_with_the_portable_one() {
    let weights = random_weights(101 * ROW);
    let portable = Kernel::available().last().unwrap();
    for block_type in BlockType::ALL {
        let (expected, expected_squares) = encode(portable, block_type, &weights);
        for kernel in Kernel::available() {
            let (bytes, squares) = encode(kernel, block_type, &weights);
            assert!(bytes == expected, "{} {block_type}", kernel.name());
            assert_close(squares.errors, expected_squares.errors, kernel.name());
        }
    }
}

#[test]
fn a_weight_that_no_block_can_hold_is_an_error() {
    let not_finite = [(f32::NAN, "NaN"), (f32::INFINITY, "infinite"), (f32::NEG_INFINITY, "infinite")];
    let too_large = [1e9, 1e13, 1e15, 1e18, 1e20, f32::MAX].map(|weight| (weight, "overflows the 16-bit scales"));
    let ordinary = random_weights(ROW);
    for (kernel, block_type) in kernels_and_types() {
        let mut output = vec![0; encoded_len(block_type, ROW)];
        for (index, (weight, cause)) in not_finite.into_iter().chain(too_large).enumerate() {
            let mut among_others = ordinary.clone();
            among_others[index * 37 % ROW] = weight;
            for weights in [among_others, vec![weight; ROW], vec![-weight; ROW]] {
                let error = kernel.encode(block_type, &weights, &mut output).unwrap_err().to_string();
                assert!(error.contains(cause) && error.contains(&block_type.to_string()), "{weight}: {error}");
            }
        }
    }
}

#[test]
fn scales_and_minimums_may_reach_the_largest_half() {
    for (block_type, largest) in [
        (BlockType::Q4_0, 65504.0 * 8.0),
        (BlockType::Q8_0, 65504.0 * 127.0),
        (BlockType::Q5_1, -65504.0),
        (BlockType::Q4_K, -65504.0 * 63.0),
        (BlockType::Q6_K, 65504.0 * 128.0 * 32.0),
    ] {
        for kernel in Kernel::available() {
            let (mut bytes, squares) = encode(kernel, block_type, &[largest; ROW]);
            assert!(squares.errors <= 1e-12 * squares.weights, "{block_type}");
            assert!(kernel.encode(block_type, &[largest * 1.05; ROW], &mut bytes).is_err(), "{block_type}");
        }
    }
}
