//! The input files. Each is made or fetched once, and kept under target/.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, iter};

use anyhow::{Context, Result, ensure};
use candle_core::quantized::GgmlDType;
use tensorkeep::{Checkpoint, Convention, DType, Tensor, TensorData};

use crate::{encoded, experts, names, torch_save};

#[derive(Clone, Copy)]
pub(crate) struct Input {
    file: &'static str,
    origin: Origin,
}

#[derive(Clone, Copy)]
enum Origin {
    /// Saved in the format of the file's extension.
    Generated(fn() -> Result<Checkpoint>),
    /// Written to the given path by other means.
    Written(fn(&Path) -> Result<()>),
    /// A path on the Hugging Face Hub.
    Hub(&'static str),
}

/// This many matrices of this shape are 1 GiB of f32.
pub(crate) const COUNT: usize = 64;
pub(crate) const SQUARE: [usize; 2] = [2048, 2048];

pub(crate) const LAYERS: Input = generated("layers.pt", || layers(COUNT, SQUARE, DType::F32));
pub(crate) const SAFETENSORS: Input = generated("layers.safetensors", || layers(COUNT, SQUARE, DType::F32));
pub(crate) const BURNPACK: Input = generated("layers.bpk", || layers(COUNT, SQUARE, DType::F32));
pub(crate) const BF16: Input = generated("bf16.pt", || layers(COUNT, SQUARE, DType::BF16));
pub(crate) const F16: Input = generated("f16.pt", || layers(COUNT, SQUARE, DType::F16));
pub(crate) const FLOAT8: Input = generated("float8.pt", || layers(COUNT, SQUARE, DType::F8E4M3));
pub(crate) const ODD: Input = generated("odd.pt", || layers(COUNT, [1531, 2741], DType::F32));
pub(crate) const SINGLE: Input = generated("single.pt", || layers(1, [16384, 16384], DType::F32));
pub(crate) const TEN_GIB: Input = generated("ten-gib.pt", || layers(640, SQUARE, DType::F32));
pub(crate) const MANY: Input = written("50-thousand.pt", |path| torch_save::small_layers(path, 50_000));
pub(crate) const VERY_MANY: Input = written("500-thousand.pt", |path| torch_save::small_layers(path, 500_000));
pub(crate) const RENAMED: Input = generated("renamed.pt", || names::source(&names::renamed()));
pub(crate) const IRREGULAR: Input = generated("irregular.pt", || names::source(&names::irregular()));
pub(crate) const FP8_BLOCKS: Input = written("fp8/model.safetensors", encoded::fp8_blocks);
pub(crate) const GPTQ: Input = written("gptq/model.safetensors", encoded::gptq);
pub(crate) const AWQ: Input = written("awq/model.safetensors", encoded::awq);
pub(crate) const MXFP4: Input = written("mxfp4/model.safetensors", encoded::mxfp4);
pub(crate) const Q4_0: Input = written("q4_0.gguf", |path| encoded::gguf(path, GgmlDType::Q4_0));
pub(crate) const Q8_0: Input = written("q8_0.gguf", |path| encoded::gguf(path, GgmlDType::Q8_0));
pub(crate) const Q4_K: Input = written("q4_k.gguf", |path| encoded::gguf(path, GgmlDType::Q4K));
pub(crate) const Q6_K: Input = written("q6_k.gguf", |path| encoded::gguf(path, GgmlDType::Q6K));
pub(crate) const ADAPTER: Input = written("adapter/adapter_model.safetensors", encoded::adapter);
pub(crate) const EXPERTS: Input = generated("experts.safetensors", experts::model);
pub(crate) const EXPERTS_ADAPTER: Input = written("experts-adapter/adapter_model.safetensors", experts::adapter);
pub(crate) const GPT2: Input =
    Input { file: "gpt2.safetensors", origin: Origin::Hub("openai-community/gpt2/resolve/main/model.safetensors") };

const fn generated(file: &'static str, contents: fn() -> Result<Checkpoint>) -> Input {
    Input { file, origin: Origin::Generated(contents) }
}

const fn written(file: &'static str, write: fn(&Path) -> Result<()>) -> Input {
    Input { file, origin: Origin::Written(write) }
}

/// The folder of this executable lies under target/, wherever Cargo was told to put that.
pub(crate) fn folder() -> Result<PathBuf> {
    Ok(env::current_exe()?.parent().context("the executable has no folder")?.join("bench-data"))
}

impl Input {
    pub(crate) fn path(&self) -> Result<PathBuf> {
        Ok(folder()?.join(self.file))
    }

    pub(crate) fn make_if_missing(&self) -> Result<()> {
        let path = self.path()?;
        if !path.exists() {
            eprintln!("making {}", path.display());
            fs::create_dir_all(path.parent().context("an input has no folder")?)?;
            match self.origin {
                Origin::Generated(contents) => drop(contents()?.save(path)?),
                Origin::Written(write) => write(&path)?,
                Origin::Hub(hub_path) => download(hub_path, &path)?,
            }
        }
        Ok(())
    }
}

fn download(hub_path: &str, path: &Path) -> Result<()> {
    let hub = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let (url, unfinished) = (format!("{}/{hub_path}", hub.trim_end_matches('/')), path.with_extension("part"));
    let status = Command::new("curl").args(["-fsSL", "--url", &url, "-o"]).arg(&unfinished).status();
    ensure!(status.context("downloading needs curl")?.success(), "curl could not fetch {url}");
    Ok(fs::rename(unfinished, path)?)
}

/// The state dict of a list of linear layers. All have the same values, but each is stored on its own.
fn layers(count: usize, shape: [usize; 2], dtype: DType) -> Result<Checkpoint> {
    let matrix = random(shape, dtype)?;
    let mut checkpoint = Checkpoint::new();
    checkpoint.set_convention(Convention::PyTorch);
    for layer in 0..count {
        checkpoint.insert(&format!("layers.{layer}.weight"), Tensor::from(matrix.clone()))?;
    }
    Ok(checkpoint)
}

pub(crate) fn random(shape: [usize; 2], dtype: DType) -> Result<TensorData> {
    let values = noise().take(shape.iter().product()).collect();
    Ok(Tensor::from(TensorData::from_vec(values, shape)?).cast(dtype)?.read()?)
}

/// Repeatable values in [-1, 1], from a linear congruential generator, so that no layer below can compress them.
fn noise() -> impl Iterator<Item = f32> {
    let states = iter::successors(Some(1u64), |state| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1)));
    states.map(|state| (state >> 32) as i32 as f32 / i32::MAX as f32)
}
