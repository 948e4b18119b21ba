//! The contenders, and the table of their speeds.

use std::{env, error::Error, fs, hint::black_box, iter};

use tensorkeep_core::{
    base::DType,
    tensor::{
        Tensor, TensorData,
        read::{Chunk, Coverage, stream},
    },
};
use tensorkeep_quantize::{BlockType, Kernel, quantize};

use crate::system::{Ggml, processor_time};

const ROW: usize = 4096;
/// Contenders take turns on this many weights, so that all find them in cache, and share the machine's slow spells.
/// A turn is two runs, of which the second counts: the first wakes the vector units.
const TURN: usize = 32 * ROW;

pub(crate) fn print() -> Result<(), Box<dyn Error>> {
    let option = |name: &str| env::args().skip_while(|argument| argument != name).nth(1);
    let ggml = option("--ggml").map(|path| Ggml::load(&path)).transpose()?;
    let mut weights = match option("--weights") {
        Some(path) => fs::read(path)?.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
        None => bell_shaped(32 * TURN),
    };
    weights.truncate(weights.len() / ROW * ROW);
    let as_stored = Tensor::from(TensorData::from_vec(weights.clone(), [weights.len() / ROW, ROW])?);
    let as_stored = Tensor::from(as_stored.cast(DType::BF16)?.read()?);

    let names = ggml.iter().map(|_| "ggml").chain(Kernel::available().map(Kernel::name)).chain(["reader"]);
    println!("type{}", names.map(|name| format!("{name:>10}")).collect::<String>());
    for block_type in BlockType::ALL {
        let mut seconds = time_encoders(block_type, &weights, ggml.as_ref())?;
        seconds.push(time_reader(block_type, &as_stored)?);
        let speeds = seconds.iter().map(|seconds| format!("{:10.1}", weights.len() as f64 / seconds / 1e6));
        println!("{block_type}{}", speeds.collect::<String>());
    }
    Ok(())
}

/// The seconds of ggml, if it is there, and of each kernel.
fn time_encoders(block_type: BlockType, weights: &[f32], ggml: Option<&Ggml>) -> Result<Vec<f64>, Box<dyn Error>> {
    let (mut ggml_seconds, mut kernel_seconds) = (0.0, vec![0.0; Kernel::available().count()]);
    for (index, turn) in weights.chunks(TURN).enumerate() {
        let turn = turn.to_vec();
        let mut expected = vec![0xff; turn.len() / block_type.values() * block_type.bytes()];
        let mut output = expected.clone();
        if let Some(ggml) = ggml {
            ggml.encode(block_type, &turn, &mut expected);
            ggml_seconds += processor_time(|| ggml.encode(block_type, &turn, &mut expected));
        }
        for (kernel, seconds) in Kernel::available().zip(&mut kernel_seconds) {
            kernel.encode(block_type, &turn, &mut output)?;
            *seconds += processor_time(|| drop(kernel.encode(block_type, &turn, &mut output)));
            if let Some(byte) = ggml.and(iter::zip(&output, &expected).position(|(ours, theirs)| ours != theirs)) {
                let weight = index * TURN + byte / block_type.bytes() * block_type.values();
                return Err(format!("{block_type}: {} differs in the block at weight {weight}", kernel.name()).into());
            }
        }
    }
    Ok(ggml.map(|_| ggml_seconds).into_iter().chain(kernel_seconds).collect())
}

/// What a save does, but for the files: it casts the weights and encodes them with the fastest kernel, on every core.
fn time_reader(block_type: BlockType, tensor: &Tensor) -> Result<f64, Box<dyn Error>> {
    let blocks = quantize(tensor, block_type)?.blocks;
    let mut streamed = Ok(());
    let seconds = processor_time(|| {
        let consume = |chunk: Chunk<'_>| {
            black_box(chunk.bytes);
            Ok::<_, tensorkeep_core::base::Error>(())
        };
        streamed = stream(&[&blocks], Coverage::WholeStorages, consume).map(drop);
    });
    streamed?;
    Ok(seconds)
}

/// Sums of four uniform numbers, spread about as trained weights are.
fn bell_shaped(count: usize) -> Vec<f32> {
    let mut state = 1u64;
    let mut uniform = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 40) as f32 / (1 << 24) as f32 - 0.5
    };
    iter::repeat_with(|| (uniform() + uniform() + uniform() + uniform()) * 0.05).take(count).collect()
}
