//! Saving a model's folder: its weights, and the files beside them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use safetensors::SafeTensors;
use serde_json::{Value, json};
use tempfile::TempDir;
use tensorkeep::{
    Checkpoint, DType, ErrorKind, Format, OpenOptions, Result, Rules, SaveOptions, Saved, Tensor, Warning,
};

use crate::support::{
    assert_says,
    fixtures::{self, fingerprints},
    floats, folder,
};

const INDEX: &str = "model.safetensors.index.json";

fn convert(from: impl AsRef<Path>, to: impl AsRef<Path>, rules: &Rules, options: &SaveOptions) -> Result<Saved> {
    let mut model = OpenOptions::new().open_model(from)?;
    for (_, weights) in model.components_mut() {
        *weights = weights.apply(rules)?;
    }
    options.save_model(&model, to)
}

/// Converts to a new folder, which lasts as long as the first result.
fn converted(from: impl AsRef<Path>, rules: &Rules, options: &SaveOptions) -> (TempDir, PathBuf, Saved) {
    let parent = TempDir::new().unwrap();
    let path = parent.path().join("out");
    let saved = convert(from, &path, rules, options).unwrap();
    (parent, path, saved)
}

fn put(folder: &Path, path: &str, content: impl AsRef<[u8]>) {
    fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
    fs::write(folder.join(path), content).unwrap();
}

fn weights(format: Format) -> Vec<u8> {
    let mut checkpoint = Checkpoint::new();
    checkpoint.insert("a", floats(&[1.0, 2.0])).unwrap();
    checkpoint.insert("b", floats(&[3.0])).unwrap();
    checkpoint.to_bytes(format).unwrap()
}

fn config(folder: &Path) -> Value {
    serde_json::from_slice(&fs::read(folder.join("config.json")).unwrap()).unwrap()
}

fn half() -> Rules {
    Rules::new().cast(DType::BF16)
}

#[test]
fn side_files_come_along_and_other_weights_and_training_state_are_listed() {
    let source = folder::copy("model_folders/one_file");
    let modules = r#"[{"path": ""}, {"path": "1_Pooling"}]"#;
    for path in ["tokenizer.json", "modeling.py", "1_Pooling/config.json", ".env", "trainer_state.json", "onnx/a.json"]
    {
        put(source.path(), path, path);
    }
    put(source.path(), "modules.json", modules);
    put(source.path(), "tokenizer_config.json", r#"{"auto_map": {"AutoTokenizer": ["words.Words", null]}}"#);
    put(source.path(), "words.py", "import os\nfrom .modeling import Net\n");
    put(source.path(), "train.py", "");
    put(source.path(), "pytorch_model.bin", weights(Format::PyTorchZip));

    let (_parent, out, saved) = converted(&source, &Rules::new(), &SaveOptions::new());
    let carried = [
        "1_Pooling/config.json",
        "config.json",
        "modeling.py",
        "modules.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "words.py",
    ];
    assert_eq!(saved.side_files, carried);
    assert_eq!(
        saved.left_behind,
        [".env", "onnx/", "pytorch_model.bin", "train.py", "trainer_state.json", "training_args.bin"]
    );
    assert_eq!((folder::names(&out).len(), saved.warnings), (8, vec![]));
    for path in carried {
        assert_eq!(fs::read(out.join(path)).unwrap(), fs::read(source.path().join(path)).unwrap());
    }
    assert_eq!(fingerprints(&Checkpoint::open(&out).unwrap()), fixtures::all()["model_folders/one_file"]);
}

#[test]
fn a_loose_file_takes_only_well_known_files_and_only_with_a_models_configuration() {
    let downloads = TempDir::new().unwrap();
    let file = downloads.path().join("best.pt");
    put(downloads.path(), "best.pt", weights(Format::PyTorchZip));
    put(downloads.path(), "taxes.pdf", "");
    put(downloads.path(), "vocab.txt", "");
    put(downloads.path(), "config.json", r#"{"password": "made up"}"#);
    let (_parent, out, saved) = converted(&file, &Rules::new(), &SaveOptions::new());
    assert_eq!((folder::names(&out), saved.warnings), (vec!["model.safetensors".into()], vec![Warning::NoConfig]));

    put(downloads.path(), "model.safetensors", weights(Format::Safetensors));
    let usual = downloads.path().join("model.safetensors");
    assert!(converted(usual, &Rules::new(), &SaveOptions::new().max_shard_size(4)).2.side_files.is_empty());

    put(downloads.path(), "config.json", r#"{"model_type": "bert"}"#);
    assert_eq!(converted(&file, &Rules::new(), &SaveOptions::new()).2.side_files, ["config.json", "vocab.txt"]);
}

#[test]
fn a_cast_changes_the_configurations_type_and_no_other_byte() {
    let source = TempDir::new().unwrap();
    put(source.path(), "model.safetensors", weights(Format::Safetensors));
    let nested = r#"{"z": 1e-05, "torch_dtype": "float32", "limit": [0.0, Infinity],
        "text_config": {"dtype": "float32"}, "vision_config": {"dtype": null}, "other": {"dtype": "int8"}}"#;
    let unstated = "{\n  \"model_type\": \"gpt2\"\n}\n";
    let stated = "{\n  \"model_type\": \"gpt2\",\n  \"dtype\": \"bfloat16\",\n  \"torch_dtype\": \"bfloat16\"\n}\n";
    for (before, after) in [
        (nested.into(), nested.replace("float32", "bfloat16")),
        (unstated.into(), stated.into()),
        (format!("\u{feff}{unstated}"), stated.into()),
    ] {
        put(source.path(), "config.json", before);
        // The cast is remembered through later rules.
        let cast = Checkpoint::open(&source).unwrap().apply(&half()).unwrap().apply(&Rules::new()).unwrap();
        let out = TempDir::new().unwrap();
        cast.save(format!("{}/", out.path().display())).unwrap();
        assert_eq!(fs::read_to_string(out.path().join("config.json")).unwrap(), after);
    }
}

#[test]
fn a_dequantized_models_configuration_names_no_quantizer() {
    for name in ["bitsandbytes", "compressed_tensors", "mlx"] {
        let source = fixtures::path("quantized_models").join(name);
        let (_parent, out, _) = converted(&source, &Rules::new().dequantize().cast(DType::F16), &SaveOptions::new());
        let text = config(&out).to_string();
        assert!(config(&source).to_string().contains("\"quantization") && !text.contains("\"quantization"), "{text}");
        assert!(!text.contains("float32") && !text.contains("bfloat16"), "{text}");
    }
}

#[test]
fn only_ties_that_the_configuration_declares_are_stored_once() {
    let names = ["lm_head.weight", "encoder.embed_tokens.weight", "shared.weight", "other.weight"];
    let (source, mut tied, table) = (TempDir::new().unwrap(), Checkpoint::new(), Tensor::from(floats(&[1.0, 2.0])));
    names.iter().for_each(|name| tied.insert(name, table.clone()).unwrap());
    tied.save(source.path().join("pytorch_model.bin")).unwrap();

    let (one_file, shards) = (SaveOptions::new(), SaveOptions::new().max_shard_size(1000));
    for (config, options, stored) in [
        (json!({"model_type": "t5"}), &one_file, &names[2..]),
        (json!({"model_type": "llama", "tie_word_embeddings": true}), &one_file, &names[2..]),
        (json!({"model_type": "llama"}), &one_file, &names[..]),
        (json!({"model_type": "t5", "tie_word_embeddings": false}), &one_file, &names[..]),
        (json!({"model_type": "t5"}), &shards, &names[..]),
    ] {
        put(source.path(), "config.json", config.to_string());
        let (_parent, out, _) = converted(&source, &half(), options);
        let (_, bytes) = folder::files(&out).into_iter().find(|(name, _)| name.ends_with(".safetensors")).unwrap();
        let file = SafeTensors::deserialize(&bytes).unwrap();
        assert!(file.len() == stored.len() && stored.iter().all(|name| file.tensor(name).is_ok()), "{config}");
        assert_eq!(Checkpoint::open(&out).unwrap().tensors().len(), names.len());
    }
}

#[test]
fn another_models_files_are_replaced_only_if_overwriting_is_allowed() {
    let (source, out) = (fixtures::path("model_folders/one_file"), TempDir::new().unwrap());
    put(out.path(), "config.json", "{}");
    let keeping = SaveOptions::new().overwrite(false);
    for options in [keeping.clone(), keeping.clone().max_shard_size(100), keeping.format(Format::PyTorchZip)] {
        assert!(matches!(convert(&source, &out, &half(), &options).unwrap_err().kind(), ErrorKind::AlreadyExists));
    }
    assert_eq!(folder::files(out.path()), [("config.json".into(), b"{}".into())].into());
    convert(&source, &out, &half(), &SaveOptions::new()).unwrap();
    assert_eq!(config(out.path())["dtype"], "bfloat16");
}

#[test]
fn resharding_in_place_leaves_only_the_new_weights() {
    for fixture in ["model_folders/safetensors_shards", "model_folders/bin_shards", "model_folders/one_file"] {
        let model = folder::copy(fixture);
        let is_weights = |name: &String| name.starts_with("model") || name.starts_with("pytorch_model");
        let others: Vec<_> = folder::names(model.path()).into_iter().filter(|name| !is_weights(name)).collect();
        for (options, expected) in [
            (SaveOptions::new().max_shard_size(10_000), &["model-00001-of-00001.safetensors", INDEX][..]),
            (SaveOptions::new(), &["model.safetensors"]),
            (SaveOptions::new(), &["model.safetensors"]),
            (SaveOptions::new().format(Format::PyTorchZip), &["pytorch_model.bin"]),
            (SaveOptions::new().max_shard_size(10_000), &["model-00001-of-00001.safetensors", INDEX]),
        ] {
            assert!(convert(&model, &model, &Rules::new(), &options).unwrap().left_behind.is_empty());
            let (weights, rest): (Vec<_>, Vec<_>) = folder::names(model.path()).into_iter().partition(is_weights);
            assert!(weights == expected && rest == others, "{weights:?} {rest:?}");
            assert_eq!(fingerprints(&Checkpoint::open(&model).unwrap()), fixtures::all()[fixture]);
        }
    }
}

#[test]
fn a_file_that_is_converted_into_its_own_folder_stays() {
    let model = TempDir::new().unwrap();
    put(model.path(), "pytorch_model.bin", weights(Format::PyTorchZip));
    convert(model.path().join("pytorch_model.bin"), &model, &Rules::new(), &SaveOptions::new()).unwrap();
    assert_eq!(folder::names(model.path()), ["model.safetensors", "pytorch_model.bin"]);
}

#[test]
fn an_edit_of_a_models_folder_keeps_its_configuration_true() {
    let editing = SaveOptions::new().keep_structure(true);
    for fixture in ["model_folders/safetensors_shards", "model_folders/one_file"] {
        let model = folder::copy(fixture);
        editing.save(&Checkpoint::open(&model).unwrap().apply(&half()).unwrap(), &model).unwrap();
        assert_eq!(Checkpoint::open(&model).unwrap().tensors()[0].dtype(), DType::BF16);
        assert_eq!((folder::names(model.path()).len(), &config(model.path())["dtype"]), (3, &json!("bfloat16")));
    }
    let other = TempDir::new().unwrap();
    put(other.path(), "best.pt", weights(Format::PyTorchZip));
    assert_says(editing.save(&Checkpoint::open(&other).unwrap(), &other), "give the path of a file");
}

#[test]
fn an_adapter_keeps_its_names_and_is_one_file_if_it_fits() {
    let source = fixtures::path("adapters/plain");
    for options in [SaveOptions::new(), SaveOptions::new().max_shard_size(1 << 20)] {
        let (_parent, out, saved) = converted(&source, &half(), &options);
        assert_eq!(folder::names(&out), ["adapter_config.json", "adapter_model.safetensors"]);
        assert_eq!(saved.warnings, []);
    }
    assert_says(convert(&source, TempDir::new().unwrap(), &half(), &SaveOptions::new().max_shard_size(1)), "PEFT");
}

#[test]
fn a_pipeline_converts_each_of_its_components() {
    let source = TempDir::new().unwrap();
    let index = json!({"_class_name": "P", "unet": ["a", "B"], "text_encoder": ["a", "B"], "scheduler": ["a", "B"],
        "safety_checker": [null, null]});
    put(source.path(), "model_index.json", index.to_string());
    put(source.path(), "scheduler/scheduler_config.json", "{}");
    put(source.path(), "samples/cat.png", "");
    put(source.path(), "unet/config.json", r#"{"_class_name": "U"}"#);
    put(source.path(), "unet/diffusion_pytorch_model.bin", weights(Format::PyTorchZip));
    put(source.path(), "unet/diffusion_pytorch_model.fp16.safetensors", "not the one");
    put(source.path(), "text_encoder/config.json", r#"{"model_type": "clip", "dtype": "float32"}"#);
    put(source.path(), "text_encoder/model.fp16.safetensors", weights(Format::Safetensors));
    assert_says(Checkpoint::open(&source), "diffusers pipeline");

    let (parent, out, saved) = converted(&source, &half(), &SaveOptions::new());
    assert_eq!(folder::names(&out), ["model_index.json", "scheduler", "text_encoder", "unet"]);
    assert_eq!(folder::names(&out.join("unet")), ["config.json", "diffusion_pytorch_model.safetensors"]);
    assert_eq!(folder::names(&out.join("text_encoder")), ["config.json", "model.safetensors"]);
    assert_eq!(saved.left_behind, ["samples/", "unet/diffusion_pytorch_model.fp16.safetensors"]);
    assert_eq!(config(&out.join("unet")), json!({"_class_name": "U"}));
    assert_eq!(config(&out.join("text_encoder"))["dtype"], "bfloat16");
    assert_eq!(Checkpoint::open(out.join("unet")).unwrap().tensors()[0].dtype(), DType::BF16);

    // A refusal in the last component comes before the first is written.
    fs::remove_dir_all(out.join("text_encoder")).unwrap();
    assert_says(convert(&source, &out, &half(), &SaveOptions::new().overwrite(false)), "exists");
    assert!(!out.join("text_encoder").exists());

    let model = OpenOptions::new().open_model(&source).unwrap();
    let planned = SaveOptions::new().dry_run_model(&model, parent.path().join("planned")).unwrap();
    assert_eq!((planned.side_files, folder::names(parent.path())), (saved.side_files, vec!["out".into()]));
}
