//! Which values a save publishes.

use tempfile::TempDir;
use tensorkeep::{Checkpoint, Format, Rules, SaveOptions, Value};

use crate::support::{floats, folder, round_trip};

const SECRET: &str = "hf_madeup";

fn map<const N: usize>(entries: [(&str, Value); N]) -> Value {
    Value::Map(entries.map(|(key, value)| (key.into(), value)).into())
}

fn training() -> Checkpoint {
    let mut checkpoint = Checkpoint::new();
    checkpoint.insert("model.encoder.w", floats(&[1.0])).unwrap();
    *checkpoint.values_mut() = map([
        ("model", map([("encoder.version", Value::Int(2)), ("name", Value::Text("tiny".into()))])),
        ("model.encoder.step", Value::Int(5)),
        ("models", Value::Text(SECRET.into())),
        ("args", map([("token", Value::Text(SECRET.into())), ("best", Value::Float(f64::NAN))])),
    ]);
    checkpoint
}

/// Saves in each way there is, and returns the keys that each save says it wrote.
fn save_without_the_secret(checkpoint: &Checkpoint, options: &SaveOptions) -> Vec<Vec<String>> {
    let root = TempDir::new().unwrap();
    let shards = TempDir::new().unwrap();
    let mut saves = vec![options.clone().max_shard_size(100).save(checkpoint, shards.path()).unwrap()];
    for name in ["a.safetensors", "a.pt", "a.bpk"] {
        saves.push(options.clone().dedupe(true).save(checkpoint, root.path().join(name)).unwrap());
    }
    for (name, bytes) in folder::files(root.path()).into_iter().chain(folder::files(shards.path())) {
        assert!(!bytes.windows(SECRET.len()).any(|window| window == SECRET.as_bytes()), "{name}");
    }
    saves.into_iter().map(|saved| saved.values).collect()
}

#[test]
fn after_subtree_a_save_carries_only_the_values_under_it() {
    let model = training().apply(&Rules::new().subtree("model")).unwrap();
    assert!(model.value("args.token").is_err());
    assert_eq!(save_without_the_secret(&model, &SaveOptions::new()), [["encoder.version", "name", "encoder.step"]; 4]);

    // Later rules forget nothing, and a second subtree goes on from the first.
    let encoder =
        model.apply(&Rules::new().subtree("encoder.")).unwrap().apply(&Rules::new().add_prefix("a.")).unwrap();
    let expected = map([("version", Value::Int(2)), ("step", Value::Int(5))]);
    assert_eq!(round_trip(&encoder, Format::Safetensors).values(), &expected);
}

#[test]
fn what_the_caller_sets_or_clears_after_subtree_counts() {
    let mut encoder = training().apply(&Rules::new().subtree("model.encoder")).unwrap();
    let Value::Map(entries) = encoder.values_mut() else { unreachable!() };
    entries.push(("epoch".into(), Value::Int(3)));
    assert_eq!(save_without_the_secret(&encoder, &SaveOptions::new()), [["version", "step", "epoch"]; 4]);

    *encoder.values_mut() = Value::Null;
    assert!(round_trip(&encoder, Format::Safetensors).values().is_empty());
}

#[test]
fn a_save_says_which_values_it_carries_and_can_carry_none() {
    let root = TempDir::new().unwrap();
    let keys = ["model", "model.encoder.step", "models", "args"];
    assert_eq!(training().save(root.path().join("a.pt")).unwrap().values, keys);
    #[cfg(feature = "numpy")]
    assert_eq!(crate::support::refusal(training().save(root.path().join("a.npz"))), tensorkeep::Warning::ValuesLost);
    assert!(save_without_the_secret(&training(), &SaveOptions::new().values(false)).iter().all(Vec::is_empty));
}

#[test]
fn values_that_were_read_from_a_file_go_only_on_request() {
    let mut read = round_trip(&training(), Format::Safetensors);
    assert!(save_without_the_secret(&read, &SaveOptions::new()).iter().all(Vec::is_empty));
    assert!(save_without_the_secret(&read.materialize().unwrap(), &SaveOptions::new()).iter().all(Vec::is_empty));

    let Value::Map(entries) = read.values_mut() else { unreachable!() };
    entries.push(("epoch".into(), Value::Int(3)));
    assert_eq!(save_without_the_secret(&read, &SaveOptions::new()), [["epoch"]; 4]);

    let root = TempDir::new().unwrap();
    let path = root.path().join("a.safetensors");
    assert_eq!(read.save(&path).unwrap().values_left_behind, ["model", "model.encoder.step", "models", "args"]);
    SaveOptions::new().values(true).save(&read, &path).unwrap();
    assert_eq!(Checkpoint::open(path).unwrap().value("args.token").unwrap(), &Value::Text(SECRET.into()));
}

#[test]
fn our_metadata_comes_with_the_format_that_accelerate_wants() {
    let mut bare = Checkpoint::new();
    bare.insert("w", floats(&[1.0])).unwrap();
    let bytes = bare.to_bytes(Format::Safetensors).unwrap();
    let header: serde_json::Value = serde_json::from_slice(&bytes[8..bytes.len() - 4]).unwrap();
    assert_eq!(header["__metadata__"]["format"], "pt");

    let again = round_trip(&round_trip(&bare, Format::Safetensors), Format::Safetensors);
    assert!(again.convention().is_none() && again.metadata().is_empty());
    bare.metadata_mut().insert("format".into(), "mlx".into());
    assert_eq!(round_trip(&bare, Format::Safetensors).metadata(), bare.metadata());
}
