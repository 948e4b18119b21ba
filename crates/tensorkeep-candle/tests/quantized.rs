//! Quantized tensors and a quantized Llama, against candle's own reading of the same GGUF.

use std::io::Cursor;

use candle_core::{
    Device::Cpu,
    Tensor,
    quantized::{
        GgmlDType, QTensor,
        gguf_file::{self, Content, Value},
    },
};
use candle_transformers::models::quantized_llama::ModelWeights;
use tensorkeep::{Checkpoint, Rules};
use tensorkeep_candle::Weights;

const WIDTH: usize = 256;
const MATRICES: [(&str, GgmlDType); 9] = [
    ("token_embd", GgmlDType::Q8_0),
    ("blk.0.attn_q", GgmlDType::Q4K),
    ("blk.0.attn_k", GgmlDType::Q2K),
    ("blk.0.attn_v", GgmlDType::Q5K),
    ("blk.0.attn_output", GgmlDType::Q4_0),
    ("blk.0.ffn_gate", GgmlDType::Q3K),
    ("blk.0.ffn_up", GgmlDType::Q5_0),
    ("blk.0.ffn_down", GgmlDType::F16),
    ("output", GgmlDType::Q6K),
];

/// A Llama of one block, as candle writes it.
fn llama() -> Vec<u8> {
    let quantized = |seed: usize, shape: &[usize], kind| {
        let values =
            (0..shape.iter().product()).map(|index: usize| ((index * (2 * seed + 7)) % 101) as f32 / 500.0 - 0.1);
        QTensor::quantize(&Tensor::from_iter(values, &Cpu).unwrap().reshape(shape).unwrap(), kind).unwrap()
    };
    let norms = ["blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"].map(|name| (name, GgmlDType::F32));
    let mut tensors = Vec::new();
    for (seed, (name, kind)) in MATRICES.into_iter().chain(norms).enumerate() {
        let rank = if kind == GgmlDType::F32 { 1 } else { 2 };
        tensors.push((format!("{name}.weight"), quantized(seed, &[WIDTH; 2][..rank], kind)));
    }
    let metadata = [
        ("general.architecture", Value::String("llama".into())),
        ("llama.attention.head_count", Value::U32(4)),
        ("llama.attention.head_count_kv", Value::U32(4)),
        ("llama.attention.layer_norm_rms_epsilon", Value::F32(1e-5)),
        ("llama.block_count", Value::U32(1)),
        ("llama.embedding_length", Value::U32(WIDTH as u32)),
        ("llama.rope.dimension_count", Value::U32(64)),
        ("llama.rope.freq_base", Value::F32(500.0)),
    ];
    let metadata: Vec<_> = metadata.iter().map(|(key, value)| (*key, value)).collect();
    let tensors: Vec<_> = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    let mut file = Cursor::new(Vec::new());
    gguf_file::write(&mut file, &metadata, &tensors).unwrap();
    file.into_inner()
}

#[test]
fn tensors_stay_quantized_and_the_model_gives_the_same_logits() {
    let mut file = Cursor::new(llama());
    let weights = Weights::from(Checkpoint::from_bytes(file.get_ref().clone()).unwrap());
    let content = Content::read(&mut file).unwrap();
    for (name, kind) in MATRICES {
        let name = format!("{name}.weight");
        let (ours, theirs) = (weights.qtensor(&name, &Cpu).unwrap(), content.tensor(&mut file, &name, &Cpu).unwrap());
        assert!(ours.dtype() == kind && ours.data().unwrap() == theirs.data().unwrap(), "{name}");
    }
    assert_eq!(weights.unused().len(), 3);

    let logits = |mut model: ModelWeights| {
        model.forward(&Tensor::new(&[[3u32, 200, 41]], &Cpu).unwrap(), 0).unwrap().to_vec2::<f32>().unwrap()
    };
    let (index, mut data) = weights.gguf().unwrap();
    let ours = logits(ModelWeights::from_gguf(index, &mut data, &Cpu).unwrap());
    assert_eq!(ours, logits(ModelWeights::from_gguf(content, &mut file, &Cpu).unwrap()));

    // Its blocks no longer are its values.
    let original = Checkpoint::from_bytes(file.into_inner()).unwrap();
    let turned = Weights::from(original.apply(&Rules::new().transpose("output.*")).unwrap());
    let [turned, original] = [turned, weights].map(|weights| weights.qtensor("output.weight", &Cpu).unwrap());
    assert_eq!(turned.dtype(), GgmlDType::F32);
    let difference = turned.dequantize(&Cpu).unwrap().t().unwrap() - original.dequantize(&Cpu).unwrap();
    assert!(difference.unwrap().abs().unwrap().max_all().unwrap().to_scalar::<f32>().unwrap() < 1e-6);
}
