//! burn-store's own methods, on our store.

use burn_store::{BurnpackStore, ModuleSnapshot, ModuleStore};
use tensorkeep::{Checkpoint, ModuleRecord, Rules};
use tensorkeep_burn::Store;

use crate::support::*;

#[test]
fn it_loads_and_saves_where_burns_stores_do() {
    let folder = tempfile::tempdir().unwrap();
    let [pytorch, burnpack, back] = ["model.pt", "model.bpk", "back.pt"].map(|name| folder.path().join(name));
    weights("mlp").save(&pytorch).unwrap();

    let mut model = Mlp::new(&cpu());
    let result = model.load_from(&mut Store::from_file(&pytorch)).unwrap();
    assert!(result.is_success() && result.applied.len() == 6);
    assert_output("mlp", model.forward(input()));

    model.save_into(&mut Store::from_file(&burnpack)).unwrap();
    let mut loaded_by_burn = Mlp::new(&cpu());
    loaded_by_burn.load_from(&mut BurnpackStore::from_file(&burnpack)).unwrap();
    assert_output("mlp", loaded_by_burn.forward(input()));

    model.save_into(&mut Store::from_file(&back)).unwrap();
    assert_eq!(contents(&Checkpoint::open(back).unwrap()), contents(&weights("mlp")));
}

#[test]
fn a_records_rules_and_options_apply() {
    let record = ModuleRecord::from(weights("mlp")).apply(&Rules::new().rename(r"up\.bias", "other")).unwrap();
    assert!(Mlp::new(&cpu()).load_from(&mut Store::from(record.clone())).is_err());

    let mut store = Store::from(record.allow_partial(true).allow_unused(true));
    let result = Mlp::new(&cpu()).load_from(&mut store).unwrap();
    assert_eq!((&*result.missing[0].0, &*result.unused[0]), ("up.bias", "other"));
    assert_eq!(store.report().unwrap().applied, result.applied);

    assert_eq!(store.keys().unwrap().len(), 6);
    assert!(store.get_tensor("up.bias").unwrap().is_none());
    let bytes = store.get_tensor("other").unwrap().unwrap().to_bytes().unwrap();
    assert_eq!(&bytes[..], weights("mlp").tensor("up.bias").unwrap().read().unwrap().as_bytes());
}
