//! Quantized tensors through the reader.

use std::sync::{Arc, Mutex};

use tensorkeep_core::{
    base::{DType, Result},
    io::{Source, Window},
    tensor::{
        Storage, Tensor, TensorData,
        read::{Coverage, stream},
    },
};
use tensorkeep_quantize::{BlockType, Kernel, Quantized, quantize};

use crate::support::{ROW, assert_close, encode, encoded_len, fixture, hard_weights, random_weights};

fn tensor_of(weights: &[f32], shape: &[usize]) -> Tensor {
    Tensor::from(TensorData::from_vec(weights.to_vec(), shape).unwrap()).named("up.weight")
}

/// The bytes and the relative error that one call of a kernel gives.
fn in_one_piece(block_type: BlockType, weights: &[f32]) -> (Vec<u8>, f64) {
    let (bytes, squares) = encode(Kernel::available().next().unwrap(), block_type, weights);
    (bytes, (squares.errors / squares.weights).sqrt())
}

#[test]
fn a_tensor_keeps_its_name_and_rows() {
    let weights = hard_weights();
    let rows = weights.len() / ROW;
    for block_type in BlockType::ALL {
        let blocks = quantize(&tensor_of(&weights, &[1, rows, ROW]), block_type).unwrap().blocks;
        assert_eq!((blocks.name(), blocks.dtype()), ("up.weight", DType::U8));
        assert_eq!(blocks.shape(), [1, rows, encoded_len(block_type, ROW)]);
        assert!(blocks.read().unwrap().as_bytes() == fixture(&block_type.to_string()), "{block_type}");
    }
}

#[test]
fn casts_and_transposes_come_first() {
    let stored = tensor_of(&random_weights(768 * 200), &[768, 200]);
    let tensor = stored.cast(DType::BF16).unwrap().permute(&[1, 0]).unwrap();
    let weights: Vec<f32> = tensor.clone().cast(DType::F32).unwrap().read().unwrap().into_vec().unwrap();
    let (expected, expected_error) = in_one_piece(BlockType::Q4_K, &weights);

    let Quantized { blocks, error } = quantize(&tensor, BlockType::Q4_K).unwrap();
    assert!(blocks.read().unwrap().as_bytes() == expected);
    assert_close(error.relative_error().unwrap().into(), expected_error, "the error");
}

#[test]
fn each_block_counts_once_however_it_is_read() {
    // The first half is louder, so that counting any part twice would move the ratio.
    let mut weights = random_weights(10 * ROW);
    weights[..5 * ROW].iter_mut().for_each(|weight| *weight += 3.0);
    let (expected, expected_error) = in_one_piece(BlockType::Q5_K, &weights);

    let Quantized { blocks, error } = quantize(&tensor_of(&weights, &[weights.len()]), BlockType::Q5_K).unwrap();
    for range in [400..500, 401..402, 1000..1300, 0..1500, 1400..expected.len()] {
        assert_eq!(error.relative_error(), None);
        assert_eq!(blocks.slice(0, range.clone()).unwrap().read().unwrap().as_bytes(), &expected[range]);
    }
    let measured = error.relative_error().unwrap();
    assert_close(measured.into(), expected_error, "the error");
    blocks.slice(0, 0..700).unwrap().read().unwrap();
    assert_eq!(error.relative_error(), Some(measured));
}

/// Keeps the length of each read.
struct Recorder {
    bytes: Vec<u8>,
    reads: Arc<Mutex<Vec<usize>>>,
}

impl Source for Recorder {
    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.reads.lock().unwrap().push(buffer.len());
        buffer.copy_from_slice(&self.bytes[offset as usize..][..buffer.len()]);
        Ok(())
    }
}

#[test]
fn a_stream_reads_each_weight_once_in_small_parts_and_checks_them() {
    let (part, copies) = (random_weights(7 * 576), 1100);
    let bytes = TensorData::from_vec(part.clone(), [part.len()]).unwrap().as_bytes().repeat(copies);
    let (len, reads) = (bytes.len(), Arc::default());
    let wrong_crc = Some(0);
    let storage = Storage::stored(Window::new(Recorder { bytes, reads: Arc::clone(&reads) }), wrong_crc);
    let tensor = Tensor::dense(storage, DType::F32, [7 * copies, 576].into()).unwrap();
    let blocks = quantize(&tensor, BlockType::Q8_0).unwrap().blocks;

    let mut chunks = Vec::new();
    let streamed = stream(&[&blocks], Coverage::ViewedBytes, |chunk| -> Result<()> {
        chunks.push(chunk.bytes.to_vec());
        Ok(())
    });
    assert!(streamed.err().unwrap().to_string().contains("checksum mismatch"));
    let expected = in_one_piece(BlockType::Q8_0, &part).0.repeat(copies);
    assert!(chunks[0].len() < expected.len() && expected.starts_with(&chunks[0]));
    let reads = reads.lock().unwrap();
    assert_eq!(reads.iter().sum::<usize>(), len);
    assert!(reads.iter().all(|&len| len <= 1 << 20));
}

#[test]
fn tensors_of_zeros_or_of_nothing_have_no_error() {
    for shape in [[2, ROW], [0, ROW], [2, 0]] {
        let tensor = tensor_of(&vec![0.0; shape[0] * shape[1]], &shape);
        let Quantized { blocks, error } = quantize(&tensor, BlockType::Q6_K).unwrap();
        assert_eq!(blocks.read().unwrap().as_bytes(), vec![0; encoded_len(BlockType::Q6_K, tensor.element_count())]);
        assert_eq!(error.relative_error(), Some(0.0));
    }
}

#[test]
fn errors_name_the_tensor() {
    let mut weights = random_weights(4 * ROW);
    weights[700] = f32::NAN;
    let tensor = tensor_of(&weights, &[8, 128]);

    let Quantized { blocks, error } = quantize(&tensor, BlockType::Q4_0).unwrap();
    let message = blocks.read().unwrap_err().to_string();
    assert_eq!(message, "tensor `up.weight`: it has a weight that is NaN, so it can't be quantized to Q4_0");
    assert_eq!(error.relative_error(), None);

    let message = quantize(&tensor, BlockType::Q4_K).unwrap_err().to_string();
    assert_eq!(message, "tensor `up.weight`: rows of the shape [8, 128] are not whole Q4_K blocks of 256 weights");
    let message = quantize(&tensor.cast(DType::I32).unwrap(), BlockType::Q8_0).unwrap_err().to_string();
    assert_eq!(message, "tensor `up.weight`: it is I32, and only floats can be quantized");
}
