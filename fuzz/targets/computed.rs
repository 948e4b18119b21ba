//! Quantized models, adapters and normalized weights whose parts are missing, short or at odds with their settings.
#![no_main]

use std::sync::LazyLock;

use arbitrary::Arbitrary;
use tensorkeep::{Checkpoint, DType, Result, Rules, TensorData};
use tensorkeep_fuzz::{exercise, fixture};

#[derive(Arbitrary, Debug)]
struct Input {
    model: u8,
    /// Each with the number of the tensor that it is made to.
    edits: Vec<(u8, Edit)>,
    job: Job,
}

#[derive(Arbitrary, Debug)]
enum Edit {
    Remove,
    /// Gives it another shape, and as many of its bytes, repeated, as that takes.
    Shape([Option<u8>; 3]),
    Resize {
        axis: u8,
        to: u8,
    },
    Type(u8),
    Overwrite {
        at: u16,
        byte: u8,
    },
}

#[derive(Arbitrary, Debug)]
enum Job {
    Dequantize,
    DequantizeWith {
        bits: u8,
        group_size: i8,
        block: [u8; 2],
    },
    WeightNorm,
    /// The edited checkpoint is the base.
    MergeInto {
        adapter: u8,
    },
    /// The edited checkpoint is the adapter.
    Merge,
}

const ADAPTERS: [&str; 4] = ["adapters/plain", "adapters/dora", "adapters/patterns", "adapters/turned"];
const BASE: &str = "adapters/base.safetensors";
const TYPES: [DType; 8] =
    [DType::U8, DType::I8, DType::I32, DType::U32, DType::I64, DType::F8E4M3, DType::F16, DType::F32];

static MODELS: LazyLock<Vec<Checkpoint>> = LazyLock::new(|| {
    let quantized = ["bitsandbytes", "compressed_tensors", "gpt_oss", "mlx"];
    let mut models: Vec<_> = quantized.iter().map(|name| open(&format!("quantized_models/{name}"))).collect();
    models.extend(ADAPTERS.into_iter().chain([BASE, "adapters/normalized.safetensors"]).map(open));
    // GPTQ and AWQ differ in which axis they pack.
    for codes in [[8, 32], [64, 4]] {
        let mut model = Checkpoint::new();
        let parts = [("qweight", DType::I32, codes), ("qzeros", DType::I32, [2, 4]), ("scales", DType::F16, [2, 32])];
        for (name, dtype, shape) in parts {
            model.insert(name, filled(&[0x3c], dtype, &shape).unwrap()).unwrap();
        }
        if codes[0] == 8 {
            model.insert("g_idx", filled(&[0], DType::I32, &[64]).unwrap()).unwrap();
        }
        models.push(model);
    }
    models
});

fn open(name: &str) -> Checkpoint {
    Checkpoint::open(fixture(name)).unwrap()
}

fn filled(bytes: &[u8], dtype: DType, shape: &[usize]) -> Option<TensorData> {
    const MOST_BYTES: usize = 1 << 16;
    let len = Some(shape.iter().product::<usize>() * dtype.bits() / 8).filter(|&len| len <= MOST_BYTES)?;
    let bytes: Vec<_> = bytes.iter().copied().cycle().take(len).collect();
    TensorData::from_bytes(&bytes, dtype, shape).ok()
}

/// `None` if the edit doesn't apply to that tensor.
fn edit(model: &mut Checkpoint, number: u8, edit: Edit) -> Option<()> {
    let tensor = model.tensors()[usize::from(number).checked_rem(model.tensors().len())?].clone();
    let (mut dtype, mut shape) = (tensor.dtype(), tensor.shape().to_vec());
    let mut bytes = tensor.read().ok()?.as_bytes().to_vec();
    model.retain(|other| other.name() != tensor.name());
    match edit {
        Edit::Remove => return Some(()),
        Edit::Shape(lens) => shape = lens.into_iter().flatten().map(usize::from).collect(),
        Edit::Resize { axis, to } => *shape.get_mut(usize::from(axis % 4))? = to.into(),
        Edit::Type(number) => dtype = TYPES[usize::from(number) % TYPES.len()],
        Edit::Overwrite { at, byte } => {
            let at = usize::from(at).checked_rem(bytes.len())?;
            bytes[at] = byte;
        }
    }
    model.insert(tensor.name(), filled(&bytes, dtype, &shape)?).ok()
}

fn run(model: &Checkpoint, job: Job) -> Result<Checkpoint> {
    match job {
        Job::Dequantize => model.apply(&Rules::new().dequantize()),
        Job::DequantizeWith { bits, group_size, block } => {
            let settings = format!(
                r#"{{"bits": {bits}, "num_bits": {bits}, "group_size": {group_size}, "weight_block_size": {block:?}}}"#
            );
            model.apply(&Rules::new().dequantize_with(&settings)?)
        }
        Job::WeightNorm => model.apply(&Rules::new().weight_norm()),
        Job::MergeInto { adapter } => {
            model.apply(&Rules::new().lora(&open(ADAPTERS[usize::from(adapter) % ADAPTERS.len()])))
        }
        Job::Merge => open(BASE).apply(&Rules::new().lora(model)),
    }
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let mut model = MODELS[usize::from(input.model) % MODELS.len()].clone();
    for (number, change) in input.edits {
        edit(&mut model, number, change);
    }
    exercise(run(&model, input.job));
});
