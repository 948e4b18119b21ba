//! ONNX models. The conformance tests compare their values with the `onnx` package's.

use std::fs;

use tensorkeep::{
    Checkpoint, Format, ModuleRecord, Rules, Tolerance, Value,
    adapter::{Habits, Orientation, Plan, Slot},
};

use crate::support::{
    Probe, assert_says,
    fixtures::{self, fingerprints},
    folder, layouts, round_trip,
};

const EXPORTS: [&str; 2] = ["onnx/exported_by_tracing.onnx", "onnx/exported_by_dynamo.onnx"];

/// `bytes` with the first `old` replaced by `new`, which is as long.
fn replaced(mut bytes: Vec<u8>, old: &[u8], new: &[u8]) -> Vec<u8> {
    let start = bytes.windows(old.len()).position(|window| window == old).unwrap();
    bytes[start..][..old.len()].copy_from_slice(new);
    bytes
}

#[test]
fn a_matrix_has_the_layout_that_its_node_shows_even_after_a_save() {
    let opened = fixtures::open("onnx/products.onnx");
    for checkpoint in [round_trip(&opened, Format::Safetensors), opened] {
        for (name, expected) in [
            ("right", Some(Orientation::InOut)),
            ("gemm", Some(Orientation::InOut)),
            ("left", Some(Orientation::OutIn)),
            ("gemm_turned", Some(Orientation::OutIn)),
            ("transposed", Some(Orientation::OutIn)),
            ("both_ways", None),
        ] {
            assert_eq!(layouts::of_square(&checkpoint, name), expected, "{name}");
        }
    }
}

#[test]
fn an_export_loads_into_the_model_that_it_came_from() {
    let original = fixtures::open("onnx/exported.safetensors");
    let slots = original.tensors().iter().map(|tensor| {
        let mut slot = Slot::new(tensor.name(), tensor.dtype(), tensor.shape());
        let is_linear = tensor.shape().len() == 2 && tensor.name() != "0.weight";
        slot.orientation = is_linear.then_some(Orientation::OutIn);
        slot
    });
    let slots: Vec<_> = slots.collect();
    for name in EXPORTS {
        let record = ModuleRecord::from(fixtures::open(name)).infer_rules(true);
        let plan = Plan::new(&record, &slots, Habits::default()).unwrap().accepted().unwrap();
        for (taken, expected) in plan.tensors().iter().zip(original.tensors()) {
            assert_eq!(taken.as_ref().unwrap().read().unwrap(), expected.read().unwrap(), "{name}: {expected:?}");
        }
    }
}

#[test]
fn an_export_fits_the_checkpoint_that_it_came_from() {
    let original = fixtures::open("onnx/exported.safetensors");
    for name in EXPORTS {
        let export = fixtures::open(name);
        let proposal = export.fit(&original);
        assert!(proposal.doubts.is_empty(), "{name}: {:?}", proposal.doubts);
        assert_eq!(fingerprints(&export.apply(&proposal.rules).unwrap()), fingerprints(&original), "{name}");
    }
}

#[test]
fn large_tables_are_values_and_properties_are_metadata() {
    let checkpoint = fixtures::open("onnx/branches.onnx");
    assert!(matches!(checkpoint.value("constants.table"), Ok(Value::Tensor(table)) if table.shape() == [9, 8]));
    assert!(checkpoint.value("constants.axes").is_err());
    assert_eq!(checkpoint.metadata()["licence"], "MIT");
}

#[test]
fn a_constant_of_any_form_tells_two_models_apart() {
    let [first, second] = ["onnx/constants.onnx", "onnx/constants_changed.onnx"].map(fixtures::open);
    let literals = ["factor", "shape", "float", "int", "ints", "text", "filled.value"];
    let mut expected: Vec<_> = first.tensors().iter().map(|tensor| tensor.name().to_owned()).collect();
    expected.extend(literals.map(|name| format!("constants.{name}")));
    for first in [&first, &first.materialize().unwrap()] {
        let diff = first.diff(&second, Tolerance::default()).unwrap();
        let different: Vec<_> = diff.different.iter().map(|one| one.first.as_ref().unwrap().name()).collect();
        assert_eq!(different, expected);
    }
    assert!(first.diff(&fixtures::open("onnx/constants.onnx"), Tolerance::default()).unwrap().different.is_empty());
    assert_eq!(layouts::of_square(&first, "kernel"), Some(Orientation::InOut));
}

#[test]
fn a_converted_model_is_not_missing_the_literals_of_its_graph() {
    let model = fixtures::open("onnx/constants.onnx").apply(&Rules::new().drop("sparse")).unwrap();
    let diff = model.diff(&round_trip(&model, Format::Safetensors), Tolerance::default()).unwrap();
    assert_eq!((diff.same, diff.different.len()), (8, 0));
}

#[test]
fn a_list_of_integers_is_read_when_asked_for_and_from_anywhere() {
    let (checkpoint, probe) = Probe::open(fixtures::bytes("onnx/long_list.onnx"));
    assert!(probe.take_count() < 1500);
    let column = checkpoint.apply(&Rules::new().slice("long", 0, 2..3).slice("long", 1, 690..692)).unwrap();
    assert_eq!(column.tensors()[0].read().unwrap().into_vec::<i16>().unwrap(), [2090 % 131, 2091 % 131]);

    for rows in [2, 4] {
        let wrong = replaced(fixtures::bytes("onnx/long_list.onnx"), b"\x08\x03\x08", &[8, rows, 8]);
        assert_says(Checkpoint::from_bytes(wrong).and_then(|wrong| wrong.read_all()), "not as long as its shape");
    }
}

#[test]
fn external_data_is_found_beside_the_model_and_nowhere_else() {
    let expected = &fixtures::all()["onnx/external"];
    assert_eq!(&fingerprints(&fixtures::open("onnx/external/model.onnx")), expected);
    let model = fixtures::bytes("onnx/external/model.onnx");
    let alone = Checkpoint::from_bytes(model.clone()).unwrap();
    assert_says(alone.tensor("first").unwrap().read(), "open the model by its path");

    let folder = folder::copy("onnx/external");
    let (path, data) = (folder.path().join("model.onnx"), folder.path().join("model.onnx.data"));
    fs::write(&data, [0; 400]).unwrap();
    assert_says(Checkpoint::open(&path), "16 bytes are missing");
    fs::remove_file(data).unwrap();
    assert_says(Checkpoint::open(&path), "`model.onnx.data` is missing");
    for outside in [b"../el.onnx.data", b"/odel.onnx.data"] {
        fs::write(&path, replaced(model.clone(), b"model.onnx.data", outside)).unwrap();
        assert_says(Checkpoint::open(&path), "outside its folder");
    }
}

#[test]
fn a_folder_is_its_export_only_if_it_has_no_other_weights() {
    let folder = folder::copy("onnx/external");
    fs::write(folder.path().join("model.safetensors"), fixtures::bytes("onnx/exported.safetensors")).unwrap();
    assert_eq!(Checkpoint::open(&folder).unwrap().format(), Some(Format::Safetensors));

    let folder = folder::copy("onnx/external_bin");
    assert_eq!(Checkpoint::open(&folder).unwrap().format(), Some(Format::Onnx));
    fs::write(folder.path().join("weights.bin"), fixtures::bytes("torch_legacy/protocol_1.pth")).unwrap();
    assert_eq!(Checkpoint::open(&folder).unwrap().format(), Some(Format::PyTorchLegacy));
}

#[test]
fn what_is_only_listed_is_named_when_read() {
    let checkpoint = fixtures::open("onnx/listed.onnx");
    assert_says(checkpoint.tensor("int4").unwrap().read(), "INT4");
    assert_says(checkpoint.tensor("sparse").unwrap().read(), "sparse ONNX");
}
