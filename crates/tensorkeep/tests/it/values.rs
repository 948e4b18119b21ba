//! The tree of values that are not tensors.

use serde::Deserialize;
use tensorkeep::{Checkpoint, Value};

use crate::support::{assert_says, fixtures, floats, torch};

#[derive(Debug, Deserialize, PartialEq)]
struct Config {
    name: String,
    layers: Vec<usize>,
    dropout: f64,
    bias: bool,
    seed: Option<u64>,
    betas: (f32, f32),
}

#[test]
fn any_branch_deserializes() {
    let config =
        Config { name: "tiny".into(), layers: vec![2, 3], dropout: 0.1, bias: true, seed: None, betas: (0.9, 0.99) };
    for name in ["torch_zip/training.pt", "torch_legacy/training.pth"] {
        let checkpoint = fixtures::open(name);
        let value = |path| checkpoint.value(path).unwrap();
        assert_eq!(value("config").deserialize::<Config>().unwrap(), config);
        assert_eq!(value("epoch").deserialize::<u8>().unwrap(), 12);
        assert_eq!(value("optimizer.param_groups.0.lr").deserialize::<f32>().unwrap(), 0.125);
        assert_eq!(value("args.output").deserialize::<&str>().unwrap(), "runs/1");
        assert_eq!(value("extremes.negative").deserialize::<i64>().unwrap(), i64::MIN);
        assert_eq!(value("extremes.unsigned").deserialize::<u64>().unwrap(), u64::MAX);
        assert_eq!(value("extremes.bytes").deserialize::<Vec<u8>>().unwrap(), [0, 255]);
    }
}

#[test]
fn numpy_strings_are_text() {
    for name in ["python_objects/protocol_2.pt", "python_objects/protocol_5.pt"] {
        let checkpoint = fixtures::open(name);
        assert_eq!(checkpoint.value("labels").unwrap().deserialize::<Vec<&str>>().unwrap(), ["cat", "", "größe层"]);
        assert_eq!(checkpoint.value("best").unwrap(), &Value::Text("cat".into()));
    }
}

#[test]
fn a_misfit_names_its_path() {
    let checkpoint = fixtures::open("torch_zip/training.pt");
    let numbers = checkpoint.value("config").unwrap().deserialize::<std::collections::BTreeMap<String, f64>>();
    assert_says(numbers, "the value at `name` doesn't fit");
}

#[test]
fn numpy_scalars_and_python_2_strings_are_plain_values() {
    for name in fixtures::all().keys().filter(|name| name.contains("/arrays") || name.contains("python2_")) {
        assert_eq!(fixtures::open(name).value("scalar").unwrap(), &Value::Float(0.25), "{name}");
    }
    assert_eq!(fixtures::open("torch_legacy/python2.pth").value("arch").unwrap(), &Value::Text("tiny".into()));
}

#[test]
fn what_state_dict_leaves_out_stays_reachable() {
    for name in ["torch_zip/module.pt", "torch_legacy/module.pth"] {
        let checkpoint = fixtures::open(name);
        assert_eq!(checkpoint.value("width").unwrap(), &Value::Int(3));
        for (path, expected) in [("cache", floats(&[30.0, 31.0, 32.0])), ("mask", floats(&[40.0, 41.0]))] {
            let Value::Tensor(tensor) = checkpoint.value(path).unwrap() else { panic!("`{path}` is a tensor") };
            assert_eq!(tensor.read().unwrap(), expected);
        }
    }
}

#[test]
fn a_call_is_inert_data() {
    let root = torch::dict(&[("hook", torch::call("builtins.print", &[torch::text("hello")]))]);
    let checkpoint = Checkpoint::from_bytes(torch::pickle(&root)).unwrap();
    assert_eq!(checkpoint.python_classes(), ["builtins.print"]);
    let content = Value::List(vec![Value::Text("hello".into())]).into();
    assert_eq!(checkpoint.value("hook").unwrap(), &Value::Object { class: "builtins.print".into(), content });
}
