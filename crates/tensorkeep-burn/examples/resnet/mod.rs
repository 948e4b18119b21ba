//! ResNet-18, on Burn's layers and under names of our own.

use burn::{
    module::Module,
    nn::{
        BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d,
        conv::{Conv2d, Conv2dConfig},
        pool::{MaxPool2d, MaxPool2dConfig},
    },
    tensor::{Device, Tensor, activation::relu},
};
use tensorkeep_burn::trace::Tap;

pub(crate) const RESNET18: &str = "hf://timm/resnet18.a1_in1k";

#[derive(Module, Debug)]
pub(crate) struct ResNet {
    pub(crate) conv1: Conv2d,
    pub(crate) norm1: BatchNorm,
    pub(crate) pool: MaxPool2d,
    pub(crate) layer1: Vec<Block>,
    pub(crate) layer2: Vec<Block>,
    pub(crate) layer3: Vec<Block>,
    pub(crate) layer4: Vec<Block>,
    pub(crate) classifier: Linear,
}

#[derive(Module, Debug)]
pub(crate) struct Block {
    pub(crate) conv1: Conv2d,
    pub(crate) norm1: BatchNorm,
    pub(crate) conv2: Conv2d,
    pub(crate) norm2: BatchNorm,
    pub(crate) shortcut: Option<Shortcut>,
}

#[derive(Module, Debug)]
pub(crate) struct Shortcut {
    conv: Conv2d,
    norm: BatchNorm,
}

impl ResNet {
    pub(crate) fn new(device: &Device) -> Self {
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

    pub(crate) fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let mut x = self.pool.forward(relu(self.norm1.forward(self.conv1.forward(images))));
        for (layer, blocks) in (1..).zip([&self.layer1, &self.layer2, &self.layer3, &self.layer4]) {
            for (number, block) in blocks.iter().enumerate() {
                x = x.through(format_args!("layer{layer}.{number}"), |x| block.forward(x));
            }
        }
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
        let y = relu(self.norm1.forward(self.conv1.forward(x.clone())).tap("norm1"));
        let y = self.norm2.forward(self.conv2.forward(y)).tap("norm2");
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
