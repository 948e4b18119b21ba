//! joblib, `torch.export` and their like, beyond the values of their tensors, and the formats that are only named.

use std::fs;

use tensorkeep::{Checkpoint, DType, Format, Limits, OpenOptions, Value, Warning};

use crate::support::{
    Probe, assert_says,
    fixtures::{self, fingerprints},
    npy_file,
    torch::{self, byte_tensor, call, dict, global, int, text, tuple},
};

fn names(checkpoint: &Checkpoint) -> Vec<&str> {
    checkpoint.tensors().iter().map(|tensor| tensor.name()).collect()
}

#[test]
fn opaque_numpy_elements_get_a_type_or_a_warning() {
    let open = |descr: &str| {
        let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': (1,)}}");
        Checkpoint::from_bytes(npy_file(&header, &[0x3c; 4])).unwrap()
    };
    for (descr, dtype, is_guess) in [
        ("<V2", DType::BF16, false),
        ("<f1", DType::F8E5M2, false),
        ("|V2", DType::BF16, true),
        ("<V1", DType::U8, true),
    ] {
        let checkpoint = open(descr);
        assert_eq!(checkpoint.tensors()[0].dtype(), dtype, "{descr}");
        assert_eq!(matches!(checkpoint.warnings(), [Warning::AssumedType { .. }]), is_guess, "{descr}");
    }
    assert_says(open("<V4").tensors()[0].read(), "<V4");
}

#[test]
fn a_type_of_ml_dtypes_that_we_lack_costs_one_tensor() {
    let with_state = |object, state: &[torch::Object]| [object, tuple(state), b"b".into()].concat();
    let int4 = with_state(call("numpy.dtype", &[global("ml_dtypes.int4")]), &[int(3), text("<")]);
    let state = [int(1), tuple(&[int(2)]), int4, int(0), b"C\x02\x01\x02".into()];
    let array = with_state(call("numpy._core.multiarray._reconstruct", &[]), &state);
    let checkpoint = Checkpoint::from_bytes(torch::pickle(&dict(&[("codes", array)]))).unwrap();
    assert_says(checkpoint.tensor("codes").unwrap().read(), "ml_dtypes.int4");
}

#[test]
fn joblib_keeps_its_other_values_and_has_no_convention() {
    let checkpoint = fixtures::open("joblib/plain.joblib");
    assert_eq!((checkpoint.format(), checkpoint.convention()), (Some(Format::Joblib), None));
    assert_eq!(checkpoint.value("labels.1").unwrap(), &Value::Text("horse".into()));
    assert_eq!(checkpoint.value("objects.0").unwrap(), &Value::Text("text".into()));
    assert_eq!(checkpoint.value("epoch").unwrap(), &Value::Int(3));
}

#[test]
fn opening_joblib_steps_over_the_arrays() {
    const LEN: usize = 1 << 20;
    let state = [int(3), text("|"), b"NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xff".into(), int(0)];
    let dtype = [call("numpy.dtype", &[text("u1")]), tuple(&state), b"b".into()].concat();
    // Before joblib 1.2, no padding comes first.
    let attributes = dict(&[("shape", tuple(&[int(LEN)])), ("order", text("C")), ("dtype", dtype)]);
    let array = [call("joblib.numpy_pickle.NumpyArrayWrapper", &[]), attributes, b"b".into(), vec![7; LEN]].concat();
    let (checkpoint, probe) = Probe::open(torch::pickle(&array));
    assert!(probe.take_count() < 4096);
    assert!(checkpoint.tensors()[0].read().unwrap().as_bytes() == [7; LEN]);
}

#[test]
fn every_compressor_is_bounded_and_notices_a_cut() {
    for method in ["zlib", "gzip", "bz2", "xz", "lzma", "lz4"] {
        let file = fixtures::bytes(&format!("joblib/{method}.joblib"));
        let mut limits = Limits::default();
        limits.decompressed_bytes = 100;
        assert_says(OpenOptions::new().limits(limits).open_bytes(file.clone()), "limit `decompressed_bytes`");
        let cut = Checkpoint::from_bytes(file[..file.len() / 2].to_vec());
        assert!(cut.is_err_and(|error| error.is_damage()), "{method}");
    }
}

#[test]
fn the_dictionary_of_lzma_counts_against_the_limit() {
    let mut limits = Limits::default();
    limits.index_bytes = 1 << 19;
    for name in ["joblib/xz.joblib", "joblib/lzma.joblib"] {
        assert_says(OpenOptions::new().limits(limits).open(fixtures::path(name)), "limit `index_bytes`");
    }
}

#[test]
fn an_exported_program_keeps_its_ties_and_constants() {
    for name in ["model", "pickled", "flat"] {
        let path = fixtures::path(&format!("torch_export/{name}.pt2"));
        let checkpoint = OpenOptions::new().all_tensors(true).open(path).unwrap();
        assert_eq!(checkpoint.format(), Some(Format::PyTorchExport));
        assert_eq!(checkpoint.ties().len(), 1, "{name}");
        let table = checkpoint.tensor("CONSTANTS.table").unwrap().read().unwrap();
        assert_eq!(table.as_slice::<f32>().unwrap(), [5.0, 6.0, 7.0, 8.0], "{name}");
    }
}

#[test]
fn the_constants_of_frozen_torchscript_can_be_named() {
    let (module, constants) = (torch::pickle(&call("__torch__.Net", &[])), torch::pickle(&tuple(&[byte_tensor(2)])));
    let file =
        torch::zip(&[("m/data.pkl", &module), ("m/constants.pkl", &constants), ("m/constants/0", &[1, 2])], false);
    assert!(Checkpoint::from_bytes(file.clone()).unwrap().tensors().is_empty());
    let checkpoint = OpenOptions::new().all_tensors(true).open_bytes(file).unwrap();
    assert_eq!(names(&checkpoint), ["CONSTANTS.0"]);
    assert_eq!(checkpoint.tensors()[0].read().unwrap().as_bytes(), [1, 2]);
    assert!(checkpoint.value("CONSTANTS.0").is_err());
}

#[test]
fn an_unpacked_zip_opens_by_its_pickle_or_from_above() {
    let expected = &fixtures::all()["torch_unpacked/archive"];
    for path in ["torch_unpacked", "torch_unpacked/archive/data.pkl"] {
        assert_eq!(&fingerprints(&fixtures::open(path)), expected, "{path}");
    }
}

#[test]
fn an_unpacked_zip_names_a_storage_that_it_lacks() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("data.pkl"), torch::pickle(&dict(&[("w", byte_tensor(1))]))).unwrap();
    fs::write(folder.path().join("version"), "3\n").unwrap();
    assert_says(Checkpoint::open(&folder), "missing");
}

#[test]
fn a_folder_opens_as_joblib_only_if_it_has_no_other_weights() {
    let folder = tempfile::tempdir().unwrap();
    let add = |name, fixture| fs::copy(fixtures::path(fixture), folder.path().join(name)).unwrap();
    add("labels.joblib", "joblib/plain.joblib");
    for state in ["optimizer_1.bin", "random_states_0.pkl", "sampler.bin", "custom_checkpoint_0.pkl"] {
        add(state, "torch_zip/training.pt");
    }
    assert_eq!(Checkpoint::open(&folder).unwrap().format(), Some(Format::Joblib));
    add("model.safetensors", "safetensors/state_dict.safetensors");
    assert_eq!(Checkpoint::open(&folder).unwrap().format(), Some(Format::Safetensors));
}

#[test]
fn a_format_that_we_dont_read_is_named_with_its_way_out() {
    let package = torch::zip(&[("p/.data/extern_modules", b"torch\n"), ("p/model/data.pkl", b"\x80\x02N.")], false);
    let compiled = torch::zip(&[("m/archive_format", b"pt2"), ("m/data/aotinductor/model/m.so", b"")], false);
    for (path, content, words) in [
        ("model.pt", &package[..], "PackageImporter"),
        ("model.pt2", &compiled, "AOTInductor"),
        ("vgg.t7", b"\x04\0\0\0\x01\0\0\0\x03\0\0\0V 1\x0d\0\0\0nn.Sequential", "Lua Torch"),
        ("model.ckpt.data-00000-of-00001", b"\0\0\x80?", "tf.train.load_checkpoint"),
        ("model.ckpt.index", b"\0\0\x06\x08\x01\x1a\x02\x08\x01", "tf.train.load_checkpoint"),
        ("net.ckpt", b"\n\x18\n\x03w.b\x12\x11\x08\x01\x12\x07Float32\x1a\x04\0\0\x80?", "MindSpore"),
        ("step.ckpt", b"\n\x15\n\x04step\x12\x0d\x12\x05Int32\x1a\x04\x07\0\0\0", "MindSpore"),
        ("net.mat", b"MATLAB 5.0 MAT-file, Platform: posix", "scipy.io.loadmat"),
        ("manifest.ocdbt", b"\x0c\xdb\x3a\x2a", "Orbax"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(path), content).unwrap();
        assert_says(Checkpoint::open(folder.path().join(path)), words);
    }
    for (subfolder, name, words) in
        [("variables", "v.data-00000-of-00001", "TensorFlow"), ("100", "_METADATA", "Orbax")]
    {
        let (folder, inner) = (tempfile::tempdir().unwrap(), std::path::Path::new(subfolder));
        fs::create_dir(folder.path().join(inner)).unwrap();
        fs::write(folder.path().join(inner).join(name), "{}").unwrap();
        assert_says(Checkpoint::open(&folder), words);
        assert_says(Checkpoint::open(folder.path().join(inner)), words);
    }
}
