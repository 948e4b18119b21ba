//! ResNet-18 from the Hub, on Burn's layers and under names of our own, with no rule written by hand.

mod resnet;
mod support;

use burn::tensor::{Device, Int, Tensor};
use resnet::{RESNET18, ResNet};
use tensorkeep::{Checkpoint, ModuleRecord};
use tensorkeep_burn::Weights;

fn main() -> support::Result {
    let device = Device::default();
    let mut model = ResNet::new(&device);
    let checkpoint = Checkpoint::open(RESNET18)?;
    let report = model.load_weights_from(ModuleRecord::from(checkpoint).infer_rules(true))?;
    println!("{report}");

    let image = (Tensor::<1, Int>::arange(0..3 * 64 * 64, &device) * 37 % 101).float() / 50 - 1;
    support::compare_with_pytorch("resnet18", model.forward(image.reshape([1, 3, 64, 64])))
}
