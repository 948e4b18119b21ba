use std::fs;

use crate::support::Folder;

#[test]
fn the_printed_rules_make_the_input_match_a_checkpoint_or_its_listing() {
    let folder = Folder::new();
    folder.run("convert spirals.pt target.safetensors --subtree state_dict --rename layers fc").succeeds();
    let listing = folder.run("inspect target.safetensors --json --hash");
    fs::write(folder.path("target.json"), &listing.stdout).unwrap();
    for target in ["target.safetensors", "target.json"] {
        fs::write(folder.path("rules.toml"), folder.run(&format!("fit spirals.pt {target}")).succeeds().stdout)
            .unwrap();
        folder.run("convert spirals.pt out.safetensors --rules rules.toml --force").succeeds();
        assert_eq!(folder.run("inspect out.safetensors --json --hash").json()["tensors"], listing.json()["tensors"]);
    }
}

#[test]
fn doubts_go_to_standard_error_and_exit_with_1() {
    let folder = Folder::new();
    folder.save("in.bpk", &[("left", &[1.0]), ("right", &[2.0]), ("old", &[1.0, 2.0])]);
    folder.save("target.bpk", &[("x", &[0.0]), ("y", &[0.0]), ("new", &[0.0, 0.0])]);
    let run = folder.run("fit in.bpk target.bpk");
    assert_eq!(run.code, 1);
    assert!(run.stderr.contains("these fit equally well: `left`, `right`"), "{}", run.stderr);
    assert!(run.stdout.contains(r#"{ rename = { from = "^old$", to = "new" } }"#), "{}", run.stdout);
    fs::write(folder.path("config.json"), "{}").unwrap();
    folder.run("fit in.bpk config.json").fails_with("not the output of `inspect --json`");
}

#[test]
fn values_tell_apart_what_names_and_shapes_do_not() {
    let folder = Folder::new();
    let (first, second) = ([1.0, -2.0, 3.0], [-5.0, 4.0, 0.5]);
    folder.save("in.bpk", &[("left", &first), ("right", &second)]);
    folder.save("target.bpk", &[("x", &second), ("y", &first)]);
    fs::write(folder.path("rules.toml"), folder.run("fit in.bpk target.bpk --by-values").succeeds().stdout).unwrap();
    folder.run("convert in.bpk out.bpk --rules rules.toml").succeeds();
    folder.run("diff out.bpk target.bpk").succeeds();

    fs::write(folder.path("target.json"), folder.run("inspect target.bpk --json").stdout).unwrap();
    folder.run("fit in.bpk target.json --by-values").fails_with("no values");
}

#[test]
fn an_answer_from_the_json_settles_its_doubt() {
    let folder = Folder::new();
    folder.save("in.bpk", &[("net.left", &[1.0]), ("net.right", &[2.0]), ("net.old", &[1.0, 2.0])]);
    folder.save("target.bpk", &[("x", &[2.0]), ("y", &[1.0]), ("new", &[1.0, 2.0])]);
    let asked = folder.run("fit in.bpk target.bpk --json");
    assert_eq!(asked.code, 1);
    let asked: serde_json::Value = serde_json::from_str(&asked.stdout).unwrap();
    assert_eq!(asked["unmatched"], serde_json::json!(["x", "y"]));
    let answer = &asked["doubts"][0]["answers"][1];
    assert_eq!(answer["meaning"], "`net.right` is `x`");

    fs::write(folder.path("answers.toml"), answer["rules"].as_str().unwrap()).unwrap();
    let rules = folder.run("fit in.bpk target.bpk --rules answers.toml").succeeds().stdout;
    fs::write(folder.path("rules.toml"), rules).unwrap();
    folder.run("convert in.bpk out.bpk --rules rules.toml").succeeds();
    folder.run("diff out.bpk target.bpk").succeeds();
}

#[test]
fn a_listing_and_rules_may_start_with_a_byte_order_mark() {
    let folder = Folder::new();
    folder.save("in.bpk", &[("old", &[1.0, 2.0])]);
    folder.save("target.bpk", &[("größe", &[1.0, 2.0])]);
    let listing = folder.run("inspect target.bpk --json").stdout;
    let encodings: [fn(String) -> Vec<u8>; 3] = [
        String::into_bytes,
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for encode in encodings {
        fs::write(folder.path("target.json"), encode(format!("\u{feff}{listing}"))).unwrap();
        let rules = folder.run("fit in.bpk target.json").succeeds().stdout;
        fs::write(folder.path("rules.toml"), encode(format!("\u{feff}{rules}"))).unwrap();
        folder.run("convert in.bpk out.bpk --rules rules.toml --force").succeeds();
        folder.run("diff out.bpk target.bpk").succeeds();
    }
}

#[test]
fn a_user_can_add_an_architecture_by_a_file() {
    let folder = Folder::new();
    fs::create_dir(folder.path("in")).unwrap();
    folder.save("in/model.safetensors", &[("model.final_norm.weight", &[0.5, 0.25])]);
    folder.save("target.bpk", &[("last_norm.weight", &[0.0, 0.0])]);
    fs::write(folder.path("in/config.json"), r#"{"model_type": "novel"}"#).unwrap();
    folder.run("fit in target.bpk").succeeds();

    folder.add_fixture("tensorkeep/architectures_version_1.toml", "table.toml");
    let fit = || folder.run_with("fit in target.bpk", &[("TENSORKEEP_ARCHITECTURES", "table.toml")]);
    assert!(fit().code == 1 && fit().stderr.contains("{ add = "), "{}", fit().stderr);
    fs::write(folder.path("table.toml"), "version = 2").unwrap();
    fit().fails_with("table.toml: a table of architectures must start with `version = 1`");
}
