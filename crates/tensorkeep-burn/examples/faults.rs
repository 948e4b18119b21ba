//! Plants faults in three real ports, one at a time and each in one block, and has `compare` find them.
//!
//!     scripts/python -m burn_references.traces FOLDER
//!     cargo run -p tensorkeep-burn --example faults -- FOLDER [bf16]

mod llama;
mod resnet;
mod speech;
mod support;

use std::{mem, path::Path};

use burn::{
    module::{Module, Param},
    nn::{Gelu, Linear, activation::Activation},
    tensor::{Device, FloatDType, Tensor},
};
use llama::{Llama, SMOLLM2};
use resnet::{RESNET18, ResNet};
use speech::{WHISPER_TINY, Whisper};
use tensorkeep::{DType, ModuleRecord, trace::Trace};
use tensorkeep_burn::{Weights, trace};

/// What is wrong, the block that it is in, and how to make it so.
struct Fault<M>(&'static str, &'static str, fn(&mut M));

const IN_LLAMA: [Fault<Llama>; 5] = [
    Fault("an epsilon of 1e-6 for 1e-5", "layers.0", |model| model.layers[0].attention_norm.epsilon = 1e-6),
    Fault("the other rotary order", "layers.5", |model| {
        let attention = &mut model.layers[5].attention;
        [&mut attention.wq, &mut attention.wk].into_iter().for_each(to_halves);
    }),
    Fault("exchanged norms", "layers.12", |model| {
        let block = &mut model.layers[12];
        mem::swap(&mut block.attention_norm, &mut block.ffn_norm);
    }),
    Fault("gate and up exchanged", "layers.20", |model| {
        let swiglu = &mut model.layers[20].feed_forward.swiglu;
        mem::swap(&mut swiglu.linear_inner, &mut swiglu.linear_outer);
    }),
    Fault("1 added to a norm", "layers.27", |model| change(&mut model.layers[27].ffn_norm.gamma, |gamma| gamma + 1)),
];

const IN_WHISPER: [Fault<Whisper>; 4] = [
    Fault("a missing bias", "encoder.1", |model| model.encoder.transformer.layers[1].pwff.linear_inner.bias = None),
    Fault("GELU's approximation", "encoder.2", |model| {
        model.encoder.transformer.layers[2].pwff.activation = Activation::Gelu(Gelu::new_approximate());
    }),
    Fault("unscaled attention", "decoder.1", |model| {
        let query = &mut model.decoder.transformer.layers[1].self_attn.query;
        change(&mut query.weight, |weight| weight * 8);
        query.bias.iter_mut().for_each(|bias| change(bias, |bias| bias * 8));
    }),
    Fault("a transposed weight", "decoder.2", |model| {
        change(&mut model.decoder.transformer.layers[2].cross_attn.output.weight, Tensor::transpose);
    }),
];

const IN_RESNET: [Fault<ResNet>; 2] = [
    Fault("flipped kernels", "layer2.1", |model| change(&mut model.layer2[1].conv2.weight, |it| it.flip([2, 3]))),
    Fault("an average for the variance", "layer3.0", |model| {
        let norm = &mut model.layer3[0].norm1;
        let variance = norm.running_var.value();
        norm.running_var = burn::module::RunningState::new(variance.ones_like() * variance.mean());
    }),
];

fn change<const D: usize>(param: &mut Param<Tensor<D>>, change: impl FnOnce(Tensor<D>) -> Tensor<D>) {
    *param = Param::from_tensor(change(param.val()));
}

fn to_halves(layer: &mut Linear) {
    change(&mut layer.weight, |weight| {
        let [inputs, outputs] = weight.dims();
        weight.reshape([inputs, outputs / 64, 32, 2]).swap_dims(2, 3).reshape([inputs, outputs])
    });
}

/// Returns how many verdicts were wrong.
fn examine<M: Module, const D: usize>(
    (mut model, weights): (M, &str),
    reference: &Trace,
    faults: &[Fault<M>],
    run: impl Fn(&M) -> Tensor<D>,
) -> support::Result<usize> {
    drop(model.load_weights_from(ModuleRecord::load(weights)?.infer_rules(true))?);
    let compared = |model: &M| reference.compare(&trace::record(reference, || run(model))?);
    let sound = compared(&model)?;
    println!("\n{weights}: {}", sound.summary());
    let mut wrong = usize::from(sound.first.is_some());
    for Fault(fault, block, plant) in faults {
        let mut faulty = model.clone();
        plant(&mut faulty);
        let comparison = compared(&faulty)?;
        println!("\n{fault} in {block}: {}", comparison.summary());
        match comparison.first {
            Some(first) => wrong += usize::from(!format!("{}.", first.layer).starts_with(&format!("{block}."))),
            None if comparison.precision == DType::BF16 => println!("that is within the rounding of BF16"),
            None => wrong += 1,
        }
    }
    Ok(wrong)
}

fn main() -> support::Result {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let folder = Path::new(arguments.first().ok_or("give the folder of the traces")?);
    let mut device = Device::default();
    if arguments.get(1).is_some_and(|dtype| dtype == "bf16") {
        device.configure(FloatDType::BF16)?;
    }
    let open = |name: &str| tensorkeep::trace::open(folder.join(name).with_extension("safetensors"));

    let reference = open("resnet18")?;
    let image = trace::input(&reference, "0", &device)?;
    let run = |model: &ResNet| model.forward(image.clone());
    let mut wrong = examine((ResNet::new(&device), RESNET18), &reference, &IN_RESNET, run)?;

    let reference = open("whisper")?;
    let spectrum = trace::input(&reference, "0", &device)?;
    let tokens = trace::input(&reference, "decoder_input_ids", &device)?;
    let run = |model: &Whisper| model.forward(spectrum.clone(), tokens.clone());
    wrong += examine((Whisper::new(&device), WHISPER_TINY), &reference, &IN_WHISPER, run)?;

    let reference = open("smollm2")?;
    let tokens = trace::input(&reference, "0", &device)?;
    wrong += examine((Llama::new(&device), SMOLLM2), &reference, &IN_LLAMA, |model| model.forward(tokens.clone()))?;
    if wrong == 0 { Ok(()) } else { Err(format!("{wrong} verdicts were wrong").into()) }
}
