//! Real Burn loads the records that it can no longer open, once they are converted.

use burn::{optim::AdamConfig, tensor::Bytes};
use tensorkeep::{Checkpoint, Format};

/// Burn drops any state that doesn't follow its layout, so what it saves again is what it understood.
#[test]
fn adam_takes_up_an_old_state() {
    let old = Checkpoint::from_bytes(include_bytes!("../../tensorkeep/tests/fixtures/burn_records/adam.mpk")).unwrap();
    let converted = Bytes::from_bytes_vec(old.to_bytes(Format::Burnpack).unwrap());
    let optimizer = AdamConfig::new().init().from_bytes(converted).unwrap();
    let saved = Checkpoint::from_bytes(optimizer.into_bytes().unwrap().to_vec()).unwrap();
    assert_eq!(saved.tensors().len(), 2);
    assert_eq!(saved.read_all().unwrap(), old.read_all().unwrap());
    assert_eq!(saved.values(), old.values());
}
