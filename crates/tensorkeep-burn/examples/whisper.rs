//! Whisper tiny from the Hub, on Burn's own `TransformerEncoder` and `TransformerDecoder`, with no rule written by hand.

mod speech;
mod support;

use burn::tensor::{Device, Int, Tensor};
use speech::{BANDS, WHISPER_TINY, Whisper};
use tensorkeep::ModuleRecord;
use tensorkeep_burn::Weights;

const FRAMES: usize = 16;

fn main() -> support::Result {
    let device = Device::default();
    let mut model = Whisper::new(&device);
    println!("{}", model.load_weights_from(ModuleRecord::load(WHISPER_TINY)?.infer_rules(true))?);

    let levels = Tensor::<1, Int>::arange(0..(BANDS * FRAMES) as i64, &device) * 37 % 101;
    let spectrum = (levels.float() / 50 - 1).reshape([1, BANDS, FRAMES]);
    let hidden = model.forward(spectrum, support::tokens(4, &device));
    support::compare_with_pytorch("whisper", support::some_logits(hidden, &model.decoder.tokens))
}
