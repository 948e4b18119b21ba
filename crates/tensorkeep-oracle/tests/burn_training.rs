//! Real Burn resumes training from records that have been through our formats.

use burn::module::Module;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams, ModuleOptimizer};
use burn::store::ModuleRecord;
use burn::tensor::{Bytes, Device, Tensor};
use tensorkeep::{Checkpoint, Format};

fn through_safetensors(burnpack: Bytes) -> Bytes {
    let convert = |bytes: Vec<u8>, format| Checkpoint::from_bytes(bytes).unwrap().to_bytes(format).unwrap();
    Bytes::from_bytes_vec(convert(convert(burnpack.to_vec(), Format::Safetensors), Format::Burnpack))
}

fn train(model: Linear, optimizer: &mut ModuleOptimizer, device: &Device) -> Linear {
    (0..3).fold(model, |model, _| {
        let output = model.forward(Tensor::<2>::from_floats([[1.0, -2.0, 0.5], [0.25, 3.0, -1.0]], device));
        let gradients = GradientsParams::from_grads((output.clone() * output).sum().backward(), &model);
        optimizer.step(0.1, model, gradients)
    })
}

fn record_bytes(model: Linear) -> Bytes {
    model.into_record().into_bytes().unwrap()
}

/// Burn matches optimizer state by id and starts afresh if there is none, so a lost id shows only in later weights.
#[test]
fn adam_resumes_bit_for_bit_after_a_trip_through_safetensors() {
    let device = Device::default().autodiff();
    let new_model = || LinearConfig::new(3, 2).init(&device);
    let mut optimizer = AdamConfig::new().init();
    let model = train(new_model(), &mut optimizer, &device);

    let weights = through_safetensors(record_bytes(model.clone()));
    let state = through_safetensors(optimizer.into_bytes().unwrap());
    let resume = |mut optimizer| {
        let model = new_model().load_record(ModuleRecord::from_bytes(weights.clone()).unwrap());
        record_bytes(train(model, &mut optimizer, &device)).to_vec()
    };

    let uninterrupted = record_bytes(train(model, &mut optimizer, &device)).to_vec();
    assert_eq!(resume(AdamConfig::new().init().from_bytes(state).unwrap()), uninterrupted);
    assert_ne!(resume(AdamConfig::new().init()), uninterrupted, "the optimizer's state must matter");
}
