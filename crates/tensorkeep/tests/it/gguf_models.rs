//! Models as GGUF, and back. `scripts/interop` has llama.cpp itself run every architecture.

use std::fs;

use serde_json::{Value as Json, json};
use tempfile::TempDir;
use tensorkeep::{
    Allow, Checkpoint, DType, Format, Quantization, Result, Rotary, Rules, SaveOptions, Saved, TensorData, Warning,
};

use crate::support::{
    assert_says,
    fixtures::{self, fingerprints},
    folder, refusal,
};

/// A copy of the small Llama, with a tokenizer.
struct Model(TempDir);

impl Model {
    fn new() -> Self {
        let model = Self(folder::copy("rotary/llama"));
        let tokenizer = json!({
            "added_tokens": [{"id": 5, "content": "<|end|>"}, {"id": 6, "content": "<think>"}],
            "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
            "model": {"vocab": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ġab": 4}, "merges": [["a", "b"], ["Ġ", "ab"]]},
        });
        model.write("tokenizer.json", tokenizer.to_string());
        model.write("tokenizer_config.json", r#"{"eos_token": "<|end|>", "chat_template": "{{ messages }}"}"#);
        model
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    fn json(&self, name: &str) -> Json {
        serde_json::from_slice(&fs::read(self.0.path().join(name)).unwrap()).unwrap()
    }

    /// Replaces top-level keys of one of its files.
    fn with(self, name: &str, changes: Json) -> Self {
        let mut json = self.json(name);
        json.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.write(name, json.to_string());
        self
    }

    fn open(&self, name: &str) -> Checkpoint {
        Checkpoint::open(self.0.path().join(name)).unwrap()
    }

    fn weights(&self) -> Checkpoint {
        self.open("model.safetensors")
    }

    fn save(&self, checkpoint: &Checkpoint, name: &str, quantization: Option<Quantization>) -> Result<Saved> {
        let path = self.0.path().join(name);
        let saved = quantization.into_iter().fold(SaveOptions::new(), SaveOptions::quantize).save(checkpoint, &path);
        assert_eq!(saved.is_ok(), path.exists());
        saved
    }

    fn convert(&self) -> Result<Checkpoint> {
        self.save(&self.weights(), "out.gguf", None).map(|_| self.open("out.gguf"))
    }
}

fn value<T: serde::de::DeserializeOwned>(checkpoint: &Checkpoint, key: &str) -> T {
    checkpoint.value(key).unwrap().deserialize().unwrap()
}

fn floats(checkpoint: &Checkpoint, name: &str) -> Vec<f32> {
    checkpoint.tensor(name).unwrap().clone().cast(DType::F32).unwrap().read().unwrap().into_vec().unwrap()
}

#[test]
fn its_layers_have_the_names_rows_and_blocks_that_the_gguf_package_gives() {
    let model = Model::new();
    let in_pairs = Rules::new().rotary("*.{q,k}_proj.*", Rotary::to_pairs(8));
    for weights in [model.weights(), model.weights().apply(&in_pairs).unwrap()] {
        model.save(&weights, "out.gguf", Some(Quantization::Q4_0)).unwrap();
        let [mut ours, mut theirs] =
            [model.open("out.gguf"), fixtures::open("rotary/llama.gguf")].map(|one| fingerprints(&one));
        // llama-quantize gives a tied embedding more bits.
        assert_ne!(ours.remove("token_embd.weight").unwrap(), theirs.remove("token_embd.weight").unwrap());
        assert_eq!(ours, theirs);
    }
}

#[test]
fn it_has_the_settings_and_the_tokenizer() {
    let file = Model::new().convert().unwrap();
    assert_eq!(value::<u32>(&file, "general.file_type"), 32);
    assert_eq!(value::<u32>(&file, "llama.attention.head_count_kv"), 2);
    assert_eq!(value::<f32>(&file, "llama.rope.freq_base"), 1e4);
    assert_eq!(value::<String>(&file, "tokenizer.ggml.pre"), "gpt-2");
    assert_eq!(value::<Vec<String>>(&file, "tokenizer.ggml.merges"), ["a b", "Ġ ab"]);
    assert_eq!(value::<Vec<String>>(&file, "tokenizer.ggml.tokens")[4..8], ["Ġab", "<|end|>", "<think>", "[PAD7]"]);
    assert_eq!(value::<Vec<u8>>(&file, "tokenizer.ggml.token_type")[4..8], [1, 3, 4, 5]);
    assert_eq!(value::<u32>(&file, "tokenizer.ggml.eos_token_id"), 5);
    assert_eq!(value::<String>(&file, "tokenizer.chat_template"), "{{ messages }}");
}

#[test]
fn the_report_has_each_type_and_the_true_error() {
    let model = Model::new();
    let exact = model.convert().unwrap();
    let options = SaveOptions::new().quantize(Quantization::Q4_K_M);
    let planned = options.dry_run(&model.weights(), model.0.path().join("small.gguf")).unwrap();
    let saved = model.save(&model.weights(), "small.gguf", Some(Quantization::Q4_K_M)).unwrap();
    assert_eq!([planned.bytes, saved.bytes], [fs::metadata(model.0.path().join("small.gguf")).unwrap().len(); 2]);

    let small = model.open("small.gguf");
    for tensor in &saved.gguf_tensors {
        // Rows of 32 and 64 are too short for the K types.
        let expected = match tensor.name.as_str() {
            "token_embd.weight" | "blk.1.attn_v.weight" | "blk.1.ffn_down.weight" => "Q8_0",
            name if name.contains("norm") => "F32",
            _ => "Q5_0",
        };
        assert_eq!(tensor.stored_as, expected, "{}", tensor.name);
        let (before, after) = (floats(&exact, &tensor.name), floats(&small, &tensor.name));
        let squares: f32 = before.iter().zip(&after).map(|(old, new)| (old - new).powi(2)).sum();
        let error = (squares / before.iter().map(|old| old * old).sum::<f32>()).sqrt();
        assert!((tensor.error.unwrap_or(0.0) - error).abs() < 1e-5, "{tensor:?} is off by {error}");
    }
    assert_eq!(saved.gguf_tensors.len(), 20);
}

#[test]
fn another_gguf_gives_the_same_file_as_the_original() {
    let model = Model::new();
    model.save(&model.convert().unwrap(), "second.gguf", Some(Quantization::Q8_0)).unwrap();
    model.save(&model.weights(), "direct.gguf", Some(Quantization::Q8_0)).unwrap();
    model.save(&model.open("direct.gguf"), "third.gguf", Some(Quantization::Q8_0)).unwrap();
    let files = folder::files(model.0.path());
    assert!(files["second.gguf"] == files["direct.gguf"] && files["third.gguf"] == files["direct.gguf"]);
}

#[test]
fn the_way_back_gives_the_weights_and_converts_to_the_same_file() {
    let scaling = json!({
        "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    });
    let old_spelling =
        json!({"rope_parameters": null, "rope_theta": 5e5, "rope_scaling": scaling, "bos_token_id": null});
    let model = Model::new().with("config.json", old_spelling);
    model.save(&model.convert().unwrap(), "back/", None).unwrap();
    let (back, config) = (model.open("back"), model.json("back/config.json"));
    for tensor in model.weights().tensors() {
        assert_eq!(floats(&back, tensor.name()), floats(&model.weights(), tensor.name()), "{}", tensor.name());
    }
    assert_eq!(config["rope_scaling"], scaling);
    for key in ["architectures", "dtype", "head_dim", "rms_norm_eps", "rope_theta", "tie_word_embeddings"] {
        assert_eq!(config[key], model.json("config.json")[key], "{key}");
    }
    assert!(back.to_bytes(Format::Gguf).unwrap() == model.weights().to_bytes(Format::Gguf).unwrap());
}

#[test]
fn sentencepiece_has_scores_in_the_order_of_its_merges() {
    let vocab = json!({"<unk>": 0, "<0x0A>": 1, "▁": 2, "▁a": 3, "a": 4, "aa": 7});
    let changes = json!({
        "added_tokens": [{"id": 0, "content": "<unk>", "special": true}],
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
        "model": {"vocab": vocab, "merges": ["a a", "▁ a"], "byte_fallback": true, "unk_token": "<unk>"},
    });
    let model = Model::new().with("tokenizer.json", changes);
    let file = model.convert().unwrap();
    let scores: Vec<f32> = value(&file, "tokenizer.ggml.scores");
    assert!(scores[7] > scores[3] && value::<bool>(&file, "tokenizer.ggml.add_space_prefix"));
    assert_eq!(value::<Vec<u8>>(&file, "tokenizer.ggml.token_type")[..3], [2, 6, 1]);
    model.save(&file, "back/", None).unwrap();
    assert_eq!(model.json("back/tokenizer.json")["model"]["merges"], json!([["a", "a"], ["▁", "a"]]));
}

#[test]
fn what_llama_cpp_would_compute_otherwise_is_refused() {
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "use_regex": false});
    let by_words = json!({"type": "Split", "pattern": {"Regex": r"\w+"}, "behavior": "Isolated"});
    let cases = [
        ("config.json", json!({"model_type": "olmo"}), "the architecture `olmo`"),
        ("config.json", json!({"rms_norm_eps": null}), "lacks `rms_norm_eps`"),
        ("config.json", json!({"num_attention_heads": 0}), "must be a positive number"),
        ("config.json", json!({"hidden_act": "relu"}), "`hidden_act` set to \"relu\""),
        ("config.json", json!({"rope_parameters": {"rope_type": "novel"}}), "the rotary scaling `novel`"),
        ("config.json", json!({"model_type": "mistral", "sliding_window": 4}), "a `sliding_window` of 4"),
        ("config.json", json!({"intermediate_size": 48}), "config requires [32, 48]"),
        ("config.json", json!({"tie_word_embeddings": false}), "lacks `lm_head.weight`"),
        ("tokenizer.json", json!({"pre_tokenizer": {"pretokenizers": [by_words, bytes]}}), r"the pattern `\w+`"),
        ("tokenizer.json", json!({"normalizer": {"type": "Lowercase"}}), "Lowercase"),
        ("tokenizer.json", json!({"model": {"type": "Unigram", "vocab": []}}), "its model is Unigram"),
        ("tokenizer.json", json!({"model": {"vocab": {"a": 12}, "merges": []}}), "the id 12"),
        ("tokenizer.json", json!({"added_tokens": [{"id": 5, "content": "a"}]}), "`a` under two ids"),
    ];
    for (file, changes, words) in cases {
        assert_says(Model::new().with(file, changes).convert(), words);
    }
}

#[test]
fn added_tokens_that_llama_cpp_takes_otherwise_need_permission() {
    let with_token = |token: Json| Model::new().with("tokenizer.json", json!({"added_tokens": [token]}));
    let model = with_token(json!({"id": 12, "content": "<new>"}));
    assert!(matches!(refusal(model.convert()), Warning::TokensWithoutRows { count: 1, .. }));
    let model = with_token(json!({"id": 5, "content": "<mask>", "lstrip": true}));
    assert!(matches!(refusal(model.convert()), Warning::StrippingTokens { count: 1, .. }));
    model.save(&model.weights().allow(Allow::OtherTokens), "out.gguf", None).unwrap();
}

#[test]
fn a_window_that_llama_cpp_lacks_bounds_the_context() {
    let model = Model::new().with("config.json", json!({"model_type": "mistral", "sliding_window": 512}));
    let saved = model.save(&model.weights(), "out.gguf", None).unwrap();
    assert_eq!(saved.warnings, [Warning::ShorterContext { window: 512, context: 2048 }]);
    assert_eq!(value::<u32>(&model.open("out.gguf"), "llama.context_length"), 512);
}

#[test]
fn weights_that_are_not_finite_or_have_no_place_leave_no_file() {
    let model = Model::new();
    let with_tensor = |name: &str, shape: &[usize], value: f32| {
        let mut weights = model.weights();
        weights.retain(|tensor| tensor.name() != name);
        weights.insert(name, TensorData::from_vec(vec![value; shape.iter().product()], shape).unwrap()).unwrap();
        weights
    };
    for &kind in Quantization::ALL {
        let matrix = with_tensor("model.layers.1.mlp.up_proj.weight", &[64, 32], f32::NAN);
        assert_says(model.save(&matrix, "out.gguf", Some(kind)), "blk.1.ffn_up.weight");
        let norm = with_tensor("model.norm.weight", &[32], f32::INFINITY);
        assert_says(model.save(&norm, "out.gguf", Some(kind)), "output_norm.weight");
    }
    assert_says(model.save(&with_tensor("score.weight", &[2, 32], 1.0), "out.gguf", None), "has no such tensor");
    assert_says(model.save(&model.weights(), "out.pt", Some(Quantization::Q8_0)), "only a GGUF can be Q8_0");
}

#[cfg(unix)]
#[test]
fn a_template_that_is_a_link_to_another_file_is_not_published() {
    let model = Model::new();
    let private = fixtures::path("rotary/expected.json");
    std::os::unix::fs::symlink(private, model.0.path().join("chat_template.jinja")).unwrap();
    assert_says(model.convert(), "leads out of its folder");
}

#[test]
fn layers_that_only_change_places_are_checked_against_the_config() {
    let model = Model::new().with("config.json", json!({"first_k_dense_replace": 1}));
    let swap =
        Rules::new().rename(r"layers\.0", "layers.x").rename(r"layers\.1", "layers.0").rename(r"layers\.x", "layers.1");
    assert_says(model.save(&model.weights().apply(&swap).unwrap(), "out.gguf", None), "`first_k_dense_replace`");
}
