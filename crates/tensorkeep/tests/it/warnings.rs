//! A result that is partial or changed beyond use is refused unless it is allowed, and a sound one has no warning.

use std::fs;

use tempfile::TempDir;
use tensorkeep::{
    Allow, Checkpoint, Convention, DType, Difference, Format, Rules, SaveOptions, TensorData, Tolerance, Value, Warning,
};

use crate::support::{all_allowed, assert_says, fixtures, floats, folder, refusal, round_trip, torch};

fn texts(warnings: &[Warning]) -> String {
    warnings.iter().map(Warning::to_string).collect()
}

/// Those of a save with all allowed. Without that, the first that needs permission must stop it and leave no file.
fn warnings_of_saving(checkpoint: &Checkpoint, name: &str) -> Vec<Warning> {
    let root = TempDir::new().unwrap();
    let (path, options) = (root.path().join(name), SaveOptions::new().values(true));
    let warnings = options.save(&all_allowed(checkpoint), &path).unwrap().warnings;
    fs::remove_file(&path).unwrap();
    let needed = checkpoint.warnings().iter().chain(&warnings).find_map(Warning::needs);
    if needed.is_some() {
        assert_eq!(refusal(options.save(checkpoint, &path)).needs(), needed);
        assert!(folder::names(root.path()).is_empty());
    }
    warnings
}

#[test]
#[cfg(all(feature = "flax", feature = "hdf5"))]
fn a_shard_of_flax_or_keras_is_not_taken_for_the_model() {
    let folder = TempDir::new().unwrap();
    let warnings = |fixture: &str, name: &str| {
        fs::copy(fixtures::path(fixture), folder.path().join(name)).unwrap();
        Checkpoint::open(folder.path().join(name)).unwrap().warnings().to_vec()
    };
    assert_eq!(warnings("flax/state.msgpack", "flax_model-00001-of-00002.msgpack"), [Warning::UnjoinedShard]);
    assert_eq!(warnings("hdf5/model.weights.h5", "model_00001.weights.h5"), []);
    fs::write(folder.path().join("model.weights.json"), "{}").unwrap();
    assert_eq!(warnings("hdf5/model.weights.h5", "model_00001.weights.h5"), [Warning::UnjoinedShard]);
}

#[test]
fn one_shard_is_not_taken_for_the_model() {
    let shard = fixtures::open("model_folders/safetensors_shards/model-00002-of-00003.safetensors");
    assert!(matches!(shard.warnings(), [Warning::OneShard { number: 2, count: 3, .. }]));
    assert!(texts(shard.warnings()).contains("open the folder"));
    assert_eq!(warnings_of_saving(&shard, "a.safetensors"), []);
    assert!(!shard.read_all().unwrap().is_empty());
    assert!(matches!(refusal(shard.strict(true).read_all()), Warning::OneShard { .. }));
    for whole in ["model_folders/safetensors_shards", "model_folders/one_file", "torch_distributed/two_ranks"] {
        assert_eq!(fixtures::open(whole).warnings(), []);
    }
}

#[test]
fn a_part_of_a_model_that_only_its_own_code_can_join_says_so() {
    let root = TempDir::new().unwrap();
    let open = |name: &str, degree| {
        let state = torch::dict(&[("w", torch::byte_tensor(1)), ("mp_world_size", torch::int(degree))]);
        fs::write(root.path().join(name), torch::zip_file(&state, &[1])).unwrap();
        Checkpoint::open(root.path().join(name)).unwrap()
    };
    assert_eq!(open("mp_rank_00_model_states.pt", 1).warnings(), []);
    assert_eq!(open("mp_rank_00_model_states.pt", 2).warnings(), [Warning::ModelParallel]);
    assert_eq!(open("consolidated.00.pth", 1).warnings(), []);
    assert_eq!(open("consolidated.01.pth", 1).warnings(), [Warning::ModelParallel]);
    assert_eq!(refusal(open("consolidated.00.pth", 1).read_all()), Warning::ModelParallel);
    assert_eq!(open("consolidated.00.pth", 1).allow(Allow::Piece).read_all().unwrap().len(), 1);
}

#[cfg(feature = "numpy")]
fn dates(day: u8) -> Checkpoint {
    let header = format!("{:117}\n", "{'descr': '<M8[D]', 'fortran_order': False, 'shape': (1,)}");
    let npy = [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), &[day, 0, 0, 0, 0, 0, 0, 0]].concat();
    Checkpoint::from_bytes(torch::zip(&[("born.npy", &npy)], false)).unwrap()
}

fn differences(first: &Checkpoint, second: &Checkpoint) -> Vec<Difference> {
    first.diff(second, Tolerance::default()).unwrap().different.iter().map(|tensor| tensor.difference).collect()
}

#[test]
#[cfg(feature = "numpy")]
fn an_array_among_the_values_is_told_of_and_compared() {
    assert!(matches!(dates(1).warnings(), [Warning::ArraysAmongValues { first, count: 1, .. }] if first == "born"));
    assert_eq!(warnings_of_saving(&dates(1), "a.safetensors"), [Warning::NoTensors]);
    let root = TempDir::new().unwrap();
    let (empty, path) = (dates(1).allow(Allow::Empty), root.path().join("a.safetensors"));
    assert!(matches!(refusal(empty.save(&path)), Warning::ArraysLost { .. }));
    SaveOptions::new().values(true).save(&empty, &path).unwrap();
    assert_eq!(differences(&dates(1), &Checkpoint::open(path).unwrap()), []);
    assert_eq!(differences(&dates(1), &dates(2)), [Difference::Changed]);
    assert_eq!(differences(&dates(1), &Checkpoint::new()), [Difference::Removed]);
    assert_eq!(differences(&Checkpoint::new(), &dates(1)), [Difference::Added]);
}

#[test]
fn a_tensor_without_a_name_is_compared_too() {
    let with_constant = |value| {
        let mut checkpoint = Checkpoint::new();
        checkpoint.insert("w", floats(&[0.0])).unwrap();
        let tied = Value::Tensor(checkpoint.tensors()[0].clone().into());
        *checkpoint.values_mut() = Value::List(vec![Value::Tensor(Box::new(floats(&[value]).into())), tied]);
        checkpoint
    };
    assert_eq!(differences(&with_constant(1.0), &with_constant(1.0)), []);
    assert_eq!(differences(&with_constant(1.0), &with_constant(2.0)), [Difference::Changed]);
    let converted = round_trip(&with_constant(1.0), Format::Safetensors);
    assert_eq!(differences(&with_constant(1.0), &converted), [Difference::Removed]);
}

#[test]
fn a_cast_that_turns_most_of_a_tensor_to_zero_names_it() {
    let mut checkpoint = Checkpoint::new();
    let mut moments = vec![-1e-12; 700_000];
    moments[..300_000].fill(2.0);
    checkpoint.insert("pruned", floats(&[0.0, -0.0, 0.0, 0.0, 3.0])).unwrap();
    checkpoint.insert("few_small", floats(&[1e-12, 1.0, 2.0])).unwrap();
    checkpoint.insert("moments", floats(&moments)).unwrap();
    checkpoint.insert("sparse_and_small", floats(&[0.0, 0.0, 0.0, 1e-12])).unwrap();

    let after = |to| warnings_of_saving(&checkpoint.apply(&Rules::new().cast(to)).unwrap(), "a.safetensors");
    for to in [DType::F16, DType::F8E4M3, DType::I8] {
        let warnings = after(to);
        assert!(matches!(&warnings[..], [Warning::CastToZero { first, count: 2, .. }] if first == "moments"), "{to}");
    }
    assert_eq!(after(DType::BF16), []);
    assert_eq!(after(DType::F64), []);
}

#[test]
fn a_burnpack_in_pytorchs_layout_says_how_to_load_it() {
    let mut checkpoint = Checkpoint::new();
    checkpoint.insert("fc.weight", TensorData::from_vec(vec![1f32, 2.0, 3.0, 4.0], [2, 2]).unwrap()).unwrap();
    checkpoint.set_convention(Convention::PyTorch);
    assert_eq!(
        warnings_of_saving(&checkpoint, "a.bpk"),
        [Warning::PyTorchLayoutInBurnpack { first: "fc.weight".into() }]
    );
    assert_eq!(warnings_of_saving(&checkpoint, "a.safetensors"), []);
    assert_eq!(warnings_of_saving(&checkpoint.apply(&Rules::new().transpose("*")).unwrap(), "a.bpk"), []);
    checkpoint.set_convention(Convention::Burn);
    assert_eq!(warnings_of_saving(&checkpoint, "a.bpk"), []);
}

#[test]
fn all_the_shards_open_without_their_index_unless_parts_are_writing_them() {
    const SHARDED: &str = "model_folders/safetensors_shards";
    let copy = folder::copy(SHARDED);
    fs::remove_file(copy.path().join("model.safetensors.index.json")).unwrap();
    let whole = Checkpoint::open(&copy).unwrap();
    assert_eq!(fixtures::fingerprints(&whole), fixtures::all()[SHARDED]);
    assert!(matches!(whole.warnings(), [Warning::NoIndex { shards: 3, .. }]));

    let mixed = TempDir::new().unwrap();
    for (rank, values) in [(1, [1.0, 5.0]), (0, [2.0, 5.0])] {
        let mut checkpoint = Checkpoint::new();
        checkpoint.insert("weight", floats(&values[..1])).unwrap();
        checkpoint.insert("norm", floats(&values[1..])).unwrap();
        SaveOptions::new().max_shard_size(4).part(rank, 2).save(&checkpoint, &mixed).unwrap();
    }
    assert_says(Checkpoint::open(&mixed), "not all of one checkpoint");
}
