//! Inputs that stand for 1 GiB of f32 weights: quantized models, and an adapter.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use candle_core::Device;
use candle_core::quantized::{GgmlDType, QTensor, gguf_file};
use tensorkeep::{Checkpoint, DType, TensorData};

use crate::input::{COUNT, SQUARE, random};

const WIDTH: usize = SQUARE[0];
const GROUPS: usize = WIDTH / 128;
/// The 32-bit words that hold a row of 4-bit codes.
const WORDS: usize = WIDTH / 8;

pub(crate) fn fp8_blocks(path: &Path) -> Result<()> {
    let parts = [("weight", random(SQUARE, DType::F8E4M3)?), ("weight_scale_inv", random([GROUPS; 2], DType::F32)?)];
    model(path, r#"{"quant_method": "fp8", "weight_block_size": [128, 128]}"#, &parts)
}

pub(crate) fn gptq(path: &Path) -> Result<()> {
    let group_of_input = (0..WIDTH as i32).map(|input| input / 128).collect();
    let parts = [
        ("qweight", codes([WORDS, WIDTH], DType::I32)?),
        ("qzeros", codes([GROUPS, WORDS], DType::I32)?),
        ("scales", random([GROUPS, WIDTH], DType::F16)?),
        ("g_idx", TensorData::from_vec(group_of_input, [WIDTH])?),
    ];
    model(path, r#"{"quant_method": "gptq", "bits": 4, "group_size": 128}"#, &parts)
}

pub(crate) fn awq(path: &Path) -> Result<()> {
    let parts = [
        ("qweight", codes([WIDTH, WORDS], DType::I32)?),
        ("qzeros", codes([GROUPS, WORDS], DType::I32)?),
        ("scales", random([GROUPS, WIDTH], DType::F16)?),
    ];
    model(path, r#"{"quant_method": "awq", "bits": 4, "group_size": 128}"#, &parts)
}

pub(crate) fn mxfp4(path: &Path) -> Result<()> {
    let exponents = (120..128u8).cycle().take(WIDTH * WIDTH / 32).collect();
    let parts = [
        ("weight_packed", codes([WIDTH, WIDTH / 2], DType::U8)?),
        ("weight_scale", TensorData::from_vec(exponents, [WIDTH, WIDTH / 32])?),
    ];
    model(path, r#"{"quant_method": "compressed-tensors", "format": "mxfp4-pack-quantized"}"#, &parts)
}

/// Any bits are valid codes.
fn codes([rows, columns]: [usize; 2], dtype: DType) -> Result<TensorData> {
    let floats = random([rows, columns * dtype.bits() / 32], DType::F32)?;
    Ok(TensorData::from_bytes(floats.as_bytes(), dtype, [rows, columns])?)
}

fn model(path: &Path, quantization: &str, parts: &[(&str, TensorData)]) -> Result<()> {
    let config = format!(r#"{{"dtype": "float32", "quantization_config": {quantization}}}"#);
    fs::write(path.with_file_name("config.json"), config)?;
    save_layers(path, "layers", parts)
}

pub(crate) fn adapter(path: &Path) -> Result<()> {
    const RANK: usize = 16;
    let config = format!(r#"{{"peft_type": "LORA", "r": {RANK}, "lora_alpha": 32}}"#);
    fs::write(path.with_file_name("adapter_config.json"), config)?;
    let parts =
        [("lora_A.weight", random([RANK, WIDTH], DType::F32)?), ("lora_B.weight", random([WIDTH, RANK], DType::F32)?)];
    save_layers(path, "base_model.model.layers", &parts)
}

fn save_layers(path: &Path, list: &str, parts: &[(&str, TensorData)]) -> Result<()> {
    let mut checkpoint = Checkpoint::new();
    for layer in 0..COUNT {
        for (part, values) in parts {
            checkpoint.insert(&format!("{list}.{layer}.{part}"), values.clone())?;
        }
    }
    checkpoint.save(path)?;
    Ok(())
}

/// candle quantizes and writes it.
pub(crate) fn gguf(path: &Path, block_type: GgmlDType) -> Result<()> {
    let values = random(SQUARE, DType::F32)?.into_vec::<f32>()?;
    let matrix = QTensor::quantize(&candle_core::Tensor::from_vec(values, &SQUARE, &Device::Cpu)?, block_type)?;
    let names: Vec<_> = (0..COUNT).map(|layer| format!("blk.{layer}.weight")).collect();
    let tensors: Vec<_> = names.iter().map(|name| (name.as_str(), &matrix)).collect();

    let unfinished = path.with_extension("part");
    let mut file = BufWriter::new(File::create(&unfinished)?);
    gguf_file::write(&mut file, &[], &tensors)?;
    file.flush()?;
    Ok(fs::rename(unfinished, path)?)
}
