//! ResNet-18 from the Hub, on Burn's layers and under names of our own, with no rule written by hand.

mod support;

use burn::{
    module::Module,
    nn::{
        BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d,
        conv::{Conv2d, Conv2dConfig},
        pool::{MaxPool2d, MaxPool2dConfig},
    },
    tensor::{Device, Int, Tensor, activation::relu},
};
use tensorkeep::{Checkpoint, ModuleRecord};
use tensorkeep_burn::Weights;

#[derive(Module, Debug)]
struct ResNet {
    conv1: Conv2d,
    norm1: BatchNorm,
    pool: MaxPool2d,
    layer1: Vec<Block>,
    layer2: Vec<Block>,
    layer3: Vec<Block>,
    layer4: Vec<Block>,
    classifier: Linear,
}

#[derive(Module, Debug)]
struct Block {
    conv1: Conv2d,
    norm1: BatchNorm,
    conv2: Conv2d,
    norm2: BatchNorm,
    shortcut: Option<Shortcut>,
}

#[derive(Module, Debug)]
struct Shortcut {
    conv: Conv2d,
    norm: BatchNorm,
}

impl ResNet {
    fn new(device: &Device) -> Self {
        let layer = |from, to| vec![Block::new(from, to, device), Block::new(to, to, device)];
        Self {
            conv1: conv([3, 64], 7, 2, device),
            norm1: BatchNormConfig::new(64).init(device),
            pool: MaxPool2dConfig::new([3, 3]).with_strides([2, 2]).with_padding(padding(1)).init(),
            layer1: layer(64, 64),
            layer2: layer(64, 128),
            layer3: layer(128, 256),
            layer4: layer(256, 512),
            classifier: LinearConfig::new(512, 1000).init(device),
        }
    }

    fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let x = self.pool.forward(relu(self.norm1.forward(self.conv1.forward(images))));
        let blocks = [&self.layer1, &self.layer2, &self.layer3, &self.layer4].into_iter().flatten();
        let x = blocks.fold(x, |x, block| block.forward(x));
        self.classifier.forward(x.mean_dim(2).mean_dim(3).flatten(1, 3))
    }
}

impl Block {
    fn new(from: usize, to: usize, device: &Device) -> Self {
        let (stride, norm) = (to / from, || BatchNormConfig::new(to).init(device));
        Self {
            conv1: conv([from, to], 3, stride, device),
            norm1: norm(),
            conv2: conv([to, to], 3, 1, device),
            norm2: norm(),
            shortcut: (from != to).then(|| Shortcut { conv: conv([from, to], 1, stride, device), norm: norm() }),
        }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let y = relu(self.norm1.forward(self.conv1.forward(x.clone())));
        let y = self.norm2.forward(self.conv2.forward(y));
        match &self.shortcut {
            Some(Shortcut { conv, norm }) => relu(y + norm.forward(conv.forward(x))),
            None => relu(y + x),
        }
    }
}

fn conv(channels: [usize; 2], size: usize, stride: usize, device: &Device) -> Conv2d {
    let config = Conv2dConfig::new(channels, [size; 2]).with_stride([stride; 2]).with_padding(padding(size / 2));
    config.with_bias(false).init(device)
}

fn padding(width: usize) -> PaddingConfig2d {
    PaddingConfig2d::Explicit(width, width, width, width)
}

fn main() -> support::Result {
    let device = Device::default();
    let mut model = ResNet::new(&device);
    let checkpoint = Checkpoint::open("hf://timm/resnet18.a1_in1k")?;
    let report = model.load_weights_from(ModuleRecord::from(checkpoint).infer_rules(true))?;
    println!("{report}");

    let image = (Tensor::<1, Int>::arange(0..3 * 64 * 64, &device) * 37 % 101).float() / 50 - 1;
    support::compare_with_pytorch("resnet18", model.forward(image.reshape([1, 3, 64, 64])))
}
