//! The manual's failed load is a real one.

use burn::{
    module::Module,
    nn::{Linear, LinearConfig},
    tensor::Device,
};
use tensorkeep::ModuleRecord;
use tensorkeep_burn::Weights;

#[derive(Module, Debug)]
struct Mlp {
    fc: Vec<Linear>,
}

#[test]
fn the_manual_shows_the_real_report_and_its_fix_works() {
    let sample = ModuleRecord::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/spirals.pt")).unwrap();
    let layer = |(inputs, outputs)| LinearConfig::new(inputs, outputs).init(&Device::default());
    let mut model = Mlp { fc: [(2, 24), (24, 24), (24, 2)].map(layer).into() };
    let report = model.load_weights_from(&sample).unwrap_err();
    assert!(include_str!("../../../docs/burn.md").contains(&format!("```text\n{report}\n```")), "{report}");
    assert_eq!(model.load_weights_from(sample.infer_rules(true)).unwrap().applied.len(), 6);
}
