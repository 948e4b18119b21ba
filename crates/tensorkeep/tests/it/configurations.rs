//! A saved folder's configuration matches its weights. `python/tests/test_folders.py` has transformers load the results.

use std::{fs, path::Path};

use serde_json::{Value, json};
use tempfile::TempDir;
use tensorkeep::{Allow, Checkpoint, Result, Rules, Saved};

use crate::support::{assert_says, fixtures, folder, models::noise};

/// A model with six layers, six tokens and a width of four.
fn llama(settings: &Value) -> TempDir {
    let mut tensors = vec![("model.embed_tokens.weight".into(), &[6, 4][..]), ("lm_head.weight".into(), &[6, 4])];
    for layer in 0..6 {
        tensors.push((format!("model.layers.{layer}.mlp.up_proj.weight"), &[8, 4]));
        tensors.push((format!("model.layers.{layer}.self_attn.q_proj.weight"), &[4, 4]));
    }
    let mut config = json!({"model_type": "llama", "architectures": ["LlamaForCausalLM"], "num_hidden_layers": 6,
        "vocab_size": 6, "intermediate_size": 8, "tie_word_embeddings": false});
    config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    model(&tensors.iter().map(|(name, shape): &(String, _)| (name.as_str(), *shape)).collect::<Vec<_>>(), &config)
}

fn model(tensors: &[(&str, &[usize])], config: &Value) -> TempDir {
    let folder = TempDir::new().unwrap();
    noise(tensors).save(folder.path().join("model.safetensors")).unwrap();
    put(folder.path(), "config.json", &config.to_string());
    folder
}

fn put(folder: &Path, path: &str, content: &str) {
    fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
    fs::write(folder.join(path), content).unwrap();
}

fn config_of(folder: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(folder.as_ref().join("config.json")).unwrap()).unwrap()
}

/// The configuration of the result. A refusal must leave nothing.
fn converted(source: impl AsRef<Path>, rules: &Rules, settings: &[(&str, &str)]) -> Result<Value> {
    let (mut weights, out) = (Checkpoint::open(source)?.apply(rules)?, TempDir::new().unwrap());
    settings.iter().try_for_each(|(key, value)| weights.set_config(key, value))?;
    let saved: Result<Saved> = weights.save(&out);
    assert_eq!(saved.is_err(), folder::names(out.path()).is_empty());
    saved.map(|_| config_of(&out))
}

fn without_layers(numbers: &str) -> Rules {
    Rules::new().drop(format!("model.layers.{{{numbers}}}.*").as_str()).renumber("model.layers")
}

#[test]
fn dropped_layers_take_their_settings_with_them() {
    for model_type in ["llama", "not_in_the_table"] {
        let source = llama(&json!({"model_type": model_type, "layer_types": ["a", "b", "c", "d", "e", "f"],
            "mlp_only_layers": [1, 5], "eos_token_id": [1, 2]}));
        let config = converted(&source, &without_layers("1,3"), &[]).unwrap();
        assert_eq!((&config["num_hidden_layers"], &config["mlp_only_layers"]), (&json!(4), &json!([3])));
        assert_eq!((&config["layer_types"], &config["eos_token_id"]), (&json!(["a", "c", "e", "f"]), &json!([1, 2])));

        let mut retained = Checkpoint::open(&source).unwrap();
        retained.unset("model.layers.5").unwrap();
        assert_eq!(
            retained.save(&source).unwrap().config_keys,
            ["num_hidden_layers", "layer_types", "mlp_only_layers"]
        );
    }
}

#[test]
fn layers_whose_kind_depends_on_their_place_may_move_only_by_whole_periods() {
    for (settings, key) in [
        (json!({"sliding_window_pattern": 2}), "sliding_window_pattern"),
        (json!({"model_type": "gemma2"}), "layer_types"),
    ] {
        let source = llama(&settings);
        assert_says(converted(&source, &without_layers("1"), &[]), key);
        assert_eq!(converted(&source, &without_layers("1,2"), &[]).unwrap()["num_hidden_layers"], 4);
    }
}

#[test]
fn a_layer_that_something_else_needs_is_not_dropped() {
    let tapped = llama(&json!({"deepstack_visual_indexes": [1, 4]}));
    assert_eq!(converted(&tapped, &without_layers("2"), &[]).unwrap()["deepstack_visual_indexes"], json!([1, 3]));
    assert_says(converted(&tapped, &without_layers("4"), &[]), "`deepstack_visual_indexes`");

    let names = ["model.layers.0.w", "model.layers.1.w", "model.layers.2.w", "model.layers.2.final_norm"];
    let source = model(&names.map(|name| (name, &[2][..])), &json!({"model_type": "other", "num_layers": 3}));
    assert_eq!(converted(&source, &without_layers("1"), &[]).unwrap()["num_layers"], 2);
    assert_says(converted(&source, &without_layers("2"), &[]), "must stay the last");
}

#[test]
fn each_part_of_a_model_has_its_own_count() {
    let names = ["encoder.block.0.w", "encoder.block.1.w", "decoder.block.0.w", "decoder.block.1.w"];
    let tensors = names.map(|name| (name, &[2][..]));
    let shorter = Rules::new().drop("decoder.block.1.*");
    let source = model(&tensors, &json!({"model_type": "t5", "num_layers": 2, "num_decoder_layers": 2}));
    assert_eq!(
        converted(&source, &shorter, &[]).unwrap(),
        json!({"model_type": "t5", "num_layers": 2, "num_decoder_layers": 1})
    );
    let source = model(&tensors, &json!({"model_type": "t5", "num_layers": 2}));
    assert_says(converted(&source, &shorter, &[]), "`num_layers`");
}

#[test]
fn layers_stay_where_something_else_is_built_on_their_number() {
    let linear = "linear_attention";
    for (key, value) in [
        ("use_mid_position_embeddings", json!(true)),
        ("n_layers_per_attn_res_block", json!(3)),
        ("layer_types", json!([linear, linear, linear, linear, linear, "full_attention"])),
    ] {
        let source = llama(&json!({key: value}));
        assert_says(converted(&source, &without_layers("5"), &[]), key);
    }
    let tensors = ["model.layers.0.weight", "model.layers.1.weight", "contact_head.regression.weight"];
    let esm = model(&tensors.map(|name| (name, &[1, 4][..])), &json!({"model_type": "esm", "num_hidden_layers": 2}));
    assert_says(converted(&esm, &without_layers("1"), &[]), "contact_head");
}

#[test]
fn what_has_no_one_answer_is_refused_by_name() {
    let source = llama(&json!({"pad_token_id": 5}));
    let cut = |pattern: &str, end| Rules::new().slice(pattern, 0, ..end);
    for (rules, cause) in [
        (cut("*.up_proj.weight", 4), "`intermediate_size`"),
        (cut("*.embed_tokens.weight", 3), "`lm_head.weight` still has 6"),
        (cut("{*.embed_tokens,lm_head}.weight", 3), "`pad_token_id`"),
        (Rules::new().drop("model.layers.2.*"), "renumber"),
        (Rules::new().drop("lm_head.*"), "`tie_word_embeddings`"),
        (Rules::new().drop("*.3.mlp.*"), "`model.layers.3.mlp.up_proj.weight` is gone"),
        (Rules::new().rename("q_proj", "query"), "not the model's own"),
        (Rules::new().add_prefix("module."), "a wrapper's"),
        (Rules::new().transpose("*.q_proj.weight"), "transposed"),
    ] {
        assert_says(converted(&source, &rules, &[]), cause);
        let allowed = Checkpoint::open(&source).unwrap().apply(&rules).unwrap().allow(Allow::ConfigMismatch);
        assert_eq!(allowed.save(TempDir::new().unwrap()).unwrap().warnings.len(), 1);
    }
}

#[test]
fn a_key_that_is_set_must_agree_with_the_weights() {
    let (source, narrower) = (llama(&json!({})), Rules::new().slice("*.up_proj.weight", 0, ..4));
    assert_eq!(converted(&source, &narrower, &[("intermediate_size", "4")]).unwrap()["intermediate_size"], 4);
    assert_says(converted(&source, &narrower, &[("intermediate_size", "6")]), "`intermediate_size` is 6");
    for key in ["intermediate_size", "num_hidden_layers", "vocab_size"] {
        assert_says(converted(&source, &Rules::new(), &[(key, "2")]), key);
    }
    assert_says(converted(&source, &Rules::new(), &[("hidden_act", "gelu")]), "needs quotes");
    assert_says(converted(&source, &Rules::new(), &[("text_config.a", "1")]), "no parent object");
}

#[test]
fn a_configuration_is_saved_alone_and_never_lost_in_one_file() {
    let source = llama(&json!({}));
    let (mut weights, before) = (Checkpoint::open(&source).unwrap(), folder::files(source.path()));
    weights.set_config("rope_theta", "1e6").unwrap();
    assert_says(weights.save(source.path().join("other.safetensors")), "`rope_theta`");
    let mut shorter = weights.clone();
    shorter.unset("model.layers.5").unwrap();
    assert_says(shorter.save_config(), "must be saved too");
    weights.save_config().unwrap();
    let after = folder::files(source.path());
    assert!(after.len() == 2 && after["model.safetensors"] == before["model.safetensors"]);
    assert!(after["config.json"].ends_with(br#","rope_theta": 1e6}"#));
}

#[test]
fn weights_that_came_apart_from_the_configuration_are_measured() {
    let source = llama(&json!({}));
    let (own, loose) = (Checkpoint::open(&source).unwrap(), source.path().join("tuned.pt"));
    own.apply(&without_layers("4,5")).unwrap().save(&loose).unwrap();
    assert_eq!(converted(&loose, &Rules::new(), &[]).unwrap()["num_hidden_layers"], 4);

    let elsewhere = TempDir::new().unwrap();
    fs::rename(&loose, elsewhere.path().join("tuned.pt")).unwrap();
    assert_says(Checkpoint::open(elsewhere.path().join("tuned.pt")).unwrap().save(&source), "`num_hidden_layers` is 6");

    own.apply(&Rules::new().add_prefix("_orig_mod.")).unwrap().save(&loose).unwrap();
    assert_says(converted(&loose, &Rules::new(), &[]), "`_orig_mod`");
    converted(&loose, &Rules::new().strip_prefix("_orig_mod."), &[]).unwrap();

    let flax = model(&[("encoder.dense.kernel", &[2, 2])], &json!({"model_type": "bert"}));
    assert_says(converted(&flax, &Rules::new(), &[]), "Flax's");
    converted(&flax, &Rules::new().rename("kernel", "weight").transpose("*"), &[]).unwrap();
}

#[test]
fn the_weights_that_a_configuration_names_are_the_folders() {
    for name in ["tuned.safetensors", "inner/tuned.safetensors"] {
        let source = model(&[("stale", &[1])], &json!({"model_type": "bert", "transformers_weights": name}));
        fs::create_dir(source.path().join("inner")).unwrap();
        assert_says(Checkpoint::open(&source), name);
        noise(&[("tuned", &[1])]).save(source.path().join(name)).unwrap();
        assert!(Checkpoint::open(&source).unwrap().contains("tuned"));
        assert_eq!(converted(&source, &Rules::new(), &[]).unwrap(), json!({"model_type": "bert"}));
    }
}

#[test]
fn nested_modules_and_further_tokenizers_come_along() {
    let (source, out) = (llama(&json!({})), TempDir::new().unwrap());
    let carried = [
        "1_Router/query_0_Dense/config.json",
        "qformer_tokenizer/additional_chat_templates/a.jinja",
        "tokenizer_2/vocab.json",
    ];
    carried.iter().chain(&["1_Router/logs/config.json"]).for_each(|path| put(source.path(), path, "{}"));
    put(source.path(), "modules.json", r#"[{"path": "1_Router"}]"#);
    put(source.path(), "1_Router/router_config.json", r#"{"types": {"query_0_Dense": "Dense"}, "structure": {}}"#);
    assert_eq!(Checkpoint::open(&source).unwrap().save(&out).unwrap().left_behind, ["1_Router/logs/"]);
    assert!(carried.iter().all(|path| out.path().join(path).exists()));
}

#[test]
fn an_adapters_tokenizer_replaces_the_whole_of_the_bases() {
    let (base, adapter) = (TempDir::new().unwrap(), folder::copy("adapters/plain"));
    Checkpoint::open(fixtures::path("adapters/base.safetensors"))
        .unwrap()
        .save(base.path().join("model.safetensors"))
        .unwrap();
    put(base.path(), "config.json", r#"{"model_type": "other"}"#);
    ["tokenizer.json", "chat_template.jinja", "generation_config.json"]
        .iter()
        .for_each(|name| put(base.path(), name, "base"));
    put(adapter.path(), "vocab.json", "adapter");
    put(adapter.path(), "tokenizer_config.json", r#"{"chat_template": "adapter"}"#);
    let merged =
        Checkpoint::open(&base).unwrap().apply(&Rules::new().lora(&Checkpoint::open(&adapter).unwrap())).unwrap();

    assert_says(merged.save(&adapter), "next to an adapter");
    assert_says(merged.save(adapter.path().join("model.safetensors")), "next to an adapter");
    let out = TempDir::new().unwrap();
    for place in [&out, &base] {
        merged.save(place).unwrap();
        let names =
            ["config.json", "generation_config.json", "model.safetensors", "tokenizer_config.json", "vocab.json"];
        assert_eq!(folder::names(place.path()), names);
    }
}
