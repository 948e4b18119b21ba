//! Saves that keep a file's structure. `scripts/interop editing resuming` has PyTorch judge them too.

use tensorkeep::{Cast, Checkpoint, DType, Format, Result, Rules, SaveOptions, Value};

use crate::support::{
    assert_says,
    fixtures::{self, fingerprints},
    floats, round_trip,
    torch::{byte_tensor, call, dict, int, text, zip_file},
};

fn kept_as(checkpoint: &Checkpoint, name: &str) -> Result<Checkpoint> {
    let folder = tempfile::tempdir().unwrap();
    let (path, options) = (folder.path().join(name), SaveOptions::new().keep_structure(true));
    let saved = options.save(checkpoint, &path)?;
    assert_eq!(options.dry_run(checkpoint, &path)?.bytes, saved.bytes);
    Checkpoint::from_bytes(std::fs::read(path).unwrap())
}

fn kept(checkpoint: &Checkpoint) -> Checkpoint {
    let kept = kept_as(checkpoint, "kept").unwrap();
    assert_eq!(fingerprints(&kept), fingerprints(checkpoint));
    kept
}

fn json(checkpoint: &Checkpoint) -> String {
    serde_json::to_string(&checkpoint.values().as_json()).unwrap()
}

fn names(checkpoint: &Checkpoint) -> Vec<&str> {
    checkpoint.tensors().iter().map(|tensor| tensor.name()).collect()
}

#[test]
fn every_pickled_fixture_comes_back_as_it_was() {
    let families = ["torch_zip", "torch_legacy", "torch_tar", "torch_sparse", "torch_quantized", "torchscript"];
    let is_pickled = |name: &&String| {
        let family = name.split('/').next().unwrap();
        families.contains(&family) || ["plain_pickle", "python_objects"].contains(&family)
    };
    for name in fixtures::all().keys().filter(is_pickled) {
        let old = fixtures::open(name);
        let new = kept(&old);
        assert_eq!((new.format(), names(&new), json(&new)), (old.format(), names(&old), json(&old)), "{name}");
        assert_eq!((new.ties(), new.python_classes()), (old.ties(), old.python_classes()), "{name}");
    }
}

#[test]
fn values_are_set_and_unset_in_place() {
    for name in ["torch_zip/training.pt", "torch_legacy/training.pth"] {
        let mut checkpoint = fixtures::open(name);
        checkpoint.set_value("args.lr", Value::Float(0.5)).unwrap();
        checkpoint.set_value("config.layers", Value::from_json("[2, 8, 3]").unwrap()).unwrap();
        checkpoint.set_value("config.note", Value::Text("größe".into())).unwrap();
        checkpoint.unset("epoch").unwrap();
        checkpoint.unset("optimizer").unwrap();
        let new = kept(&checkpoint);
        assert_eq!(json(&new), json(&checkpoint));
        assert_eq!(names(&new), ["state_dict.weight", "state_dict.bias"]);
    }
}

#[test]
fn a_dict_of_only_tensors_goes_with_them() {
    let mut checkpoint = fixtures::open("torch_zip/training.pt");
    checkpoint.unset("state_dict").unwrap();
    assert_eq!(kept(&checkpoint).values().get("state_dict"), None);
}

#[test]
fn a_path_that_leads_nowhere_is_refused() {
    let mut checkpoint = fixtures::open("torch_zip/training.pt");
    assert_says(checkpoint.set_value("confg.dropout", Value::Null), "nearest names are `config`");
    assert_says(checkpoint.set_value("config.layers.2", Value::Null), "neither a dict key nor");
    assert_says(checkpoint.set_value("state_dict", Value::Null), "would replace the tensor `state_dict.weight`");
    assert_says(checkpoint.unset("epochs"), "nearest names are `epoch`");
}

#[test]
fn a_renamed_tensor_stays_in_its_dict_and_its_place() {
    let rules = Rules::new().rename("weight", "fc.kernel").cast(Cast::to(DType::BF16));
    let renamed = kept(&fixtures::open("torch_zip/training.pt").apply(&rules).unwrap());
    assert_eq!(names(&renamed)[..2], ["state_dict.fc.kernel", "state_dict.bias"]);

    let inner = kept(&renamed.apply(&Rules::new().subtree("state_dict")).unwrap());
    assert_eq!((names(&inner), inner.values()), (vec!["fc.kernel", "bias"], &Value::Null));
}

#[test]
fn casts_keep_ties_and_fit_every_kind_of_holder() {
    for name in [
        "torch_zip/ties.pt",
        "torch_zip/objects.pt",
        "torch_zip/module.pt",
        "torch_zip/parameters.pt",
        "torch_zip/arrays.pt",
        "torch_legacy/views.pth",
        "plain_pickle/arrays_protocol_5.pkl",
    ] {
        let old = fixtures::open(name);
        let new = kept(&old.apply(&Rules::new().cast(Cast::to(DType::F16).floats_only())).unwrap());
        assert_eq!((new.ties(), json(&new)), (old.ties(), json(&old)), "{name}");
    }
}

#[test]
fn the_items_of_a_list_keep_their_names() {
    let mut checkpoint = fixtures::open("torch_zip/objects.pt");
    checkpoint.unset("list.0").unwrap();
    checkpoint.insert("list.1.1.new", floats(&[1.0])).unwrap();
    assert_eq!(names(&kept(&checkpoint))[..3], ["list.1.0", "list.1.1.deep", "list.1.1.new"]);
}

#[test]
fn what_the_structure_cannot_hold_is_refused() {
    let refused =
        |name, rules: Rules, words| assert_says(kept_as(&fixtures::open(name).apply(&rules).unwrap(), "a"), words);
    refused("torch_zip/objects.pt", Rules::new().drop("once.0"), "two paths lead to one container");
    refused("torch_zip/training.pt", Rules::new().rename("state_dict.bias", "epoch"), "a value has this name");
    refused("torch_legacy/ties.pth", Rules::new().cast(Cast::to(DType::F8E4M3)), "from a legacy file");
    refused("torch_tar/state_dict.pth", Rules::new().add_prefix("a."), "can't be edited");
    refused("numpy/with_text.npz", Rules::new(), "can't store values");

    let training = fixtures::open("torch_zip/training.pt");
    assert_says(kept_as(&training, "a.safetensors"), "can't be kept in a safetensors one");
    assert_says(kept_as(&training.materialize().unwrap(), "a.pt"), "structure is not available");
}

#[test]
fn a_damaged_storage_is_not_given_a_new_checksum() {
    let mut file = zip_file(&dict(&[("w", byte_tensor(4))]), b"abcd");
    let data = file.windows(4).position(|bytes| bytes == b"abcd").unwrap();
    file[data] = b'x';
    assert_says(kept_as(&Checkpoint::from_bytes(file).unwrap(), "a.pt"), "checksum");
}

#[test]
fn an_unknown_object_is_written_back_as_it_came() {
    let root = dict(&[("w", byte_tensor(1)), ("hook", call("unknown.Hook", &[text("name"), int(3)]))]);
    let mut checkpoint = Checkpoint::from_bytes(zip_file(&root, b"a")).unwrap();
    checkpoint.set_value("hook.1", Value::Int(4)).unwrap();
    assert_eq!(json(&kept(&checkpoint)), r#"{"hook":{"$class":"unknown.Hook","$content":["name",4]}}"#);
}

#[test]
fn metadata_and_values_stay_where_the_file_has_them() {
    let nested = fixtures::open("torch_zip/training.pt");
    for mut checkpoint in [round_trip(&nested, Format::PyTorchZip), round_trip(&nested, Format::Safetensors), nested] {
        checkpoint.metadata_mut().insert("author".into(), "Ada".into());
        checkpoint.set_value("epoch", Value::Int(13)).unwrap();
        let new = kept(&kept(&checkpoint));
        assert_eq!(
            (new.format(), new.metadata(), json(&new)),
            (checkpoint.format(), checkpoint.metadata(), json(&checkpoint))
        );
    }
}

#[test]
fn a_joblib_array_in_a_pytorch_zip_is_an_error_to_keep() {
    let file = crate::support::torch::zip(&[("model/data.pkl", &fixtures::bytes("joblib/plain.joblib"))], false);
    assert_says(kept_as(&Checkpoint::from_bytes(file).unwrap(), "out.pt"), "joblib array");
}
