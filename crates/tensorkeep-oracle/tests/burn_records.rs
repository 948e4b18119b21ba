//! Records pass between a plain-Rust model and the same model in real Burn, ids included.

use burn::{
    module::Module as _,
    nn::{Linear, LinearConfig},
    tensor::Device,
};
use tensorkeep::{Module as _, Param, TensorData};

#[derive(tensorkeep::Module)]
struct Plain {
    weight: Param<TensorData>,
    bias: Option<Param<TensorData>>,
}

fn plain() -> Vec<Plain> {
    let ramp =
        |shape: &[usize]| TensorData::from_vec((0..shape.iter().product()).map(|n| n as f32).collect(), shape).unwrap();
    vec![
        Plain { weight: ramp(&[3, 2]).into(), bias: Some(ramp(&[2]).into()) },
        Plain { weight: ramp(&[2, 1]).into(), bias: None },
    ]
}

fn in_burn() -> Vec<Linear> {
    vec![
        LinearConfig::new(3, 2).init(&Device::default()),
        LinearConfig::new(2, 1).with_bias(false).init(&Device::default()),
    ]
}

fn assert_same(ours: &[Plain], theirs: &[Linear]) {
    for (ours, theirs) in ours.iter().zip(theirs) {
        assert_eq!(u64::from(ours.weight.id()), theirs.weight.id.val());
        assert_eq!(ours.weight.val().as_bytes(), theirs.weight.val().into_data().as_bytes());
        let bias = theirs.bias.as_ref().map(|bias| (bias.id.val(), bias.val().into_data().as_bytes().to_vec()));
        assert_eq!(ours.bias.as_ref().map(|bias| (bias.id().into(), bias.val().as_bytes().to_vec())), bias);
    }
}

#[test]
fn burn_loads_our_record() {
    let (folder, ours) = (tempfile::tempdir().unwrap(), plain());
    let path = folder.path().join("model.bpk");
    ours.save_file(&path).unwrap();
    assert_same(&ours, &in_burn().load_file(path));
}

#[test]
fn we_load_burns_record() {
    let (folder, theirs) = (tempfile::tempdir().unwrap(), in_burn());
    let path = folder.path().join("model.bpk");
    theirs.clone().save_file(&path).unwrap();
    assert_same(&plain().load_file(path), &theirs);
}
