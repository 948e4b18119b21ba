//! Dequantizing, merging and averaging from the command.

use std::fs;

use crate::support::{Folder, repository};

/// Copies one of the library's fixtures that is a folder.
fn add_folder(folder: &Folder, fixture: &str, name: &str) {
    fs::create_dir(folder.path(name)).unwrap();
    for entry in fs::read_dir(repository("crates/tensorkeep/tests/fixtures").join(fixture)).unwrap() {
        let entry = entry.unwrap();
        fs::copy(entry.path(), folder.path(name).join(entry.file_name())).unwrap();
    }
}

#[test]
fn inspect_names_the_scheme_and_convert_dequantizes_it() {
    let folder = Folder::new();
    add_folder(&folder, "quantized_models/gpt_oss", "model");
    folder.add_fixture("quantized_models/gpt_oss.safetensors", "expected.safetensors");

    let listing = folder.run("inspect model").succeeds().stdout;
    assert!(listing.contains("MXFP4: ") && listing.contains("--dequantize"), "{listing}");
    let scheme = &folder.run("inspect model --json").succeeds().json()["quantization"][0];
    assert!(scheme["scheme"] == "MXFP4" && scheme["raw_parts"] == true, "{scheme}");

    let said = folder.run("convert model out.safetensors --dequantize --cast bf16").succeeds().stderr;
    assert!(said.contains("computed") && !said.contains("warning"), "{said}");
    folder.run("diff out.safetensors expected.safetensors").succeeds();
}

#[test]
fn a_cast_of_codes_names_the_flag_that_cures_it() {
    let folder = Folder::new();
    add_folder(&folder, "quantized_models/compressed_tensors", "model");
    folder.run("convert model out.safetensors --cast bf16").fails_with("`--dequantize`");
    let said = folder.run("convert model out.safetensors --cast bf16 --allow quantized-cast").succeeds().stderr;
    assert!(said.contains("codes without their scales") && said.contains("`--dequantize`"), "{said}");
}

#[test]
fn adapters_merge_in_turn_at_their_strengths() {
    let folder = Folder::new();
    add_folder(&folder, "adapters/plain", "adapter");
    folder.add_fixture("adapters/base.safetensors", "base.safetensors");
    folder.add_fixture("adapters/plain.safetensors", "expected.safetensors");

    folder.run("convert base.safetensors once.safetensors --lora adapter").succeeds();
    folder.run("diff once.safetensors expected.safetensors --atol 1e-5").succeeds();
    let twice = "convert base.safetensors twice.safetensors --lora adapter --lora adapter --lora-strength";
    folder.run(&format!("{twice} 1,2,3")).fails_with("one for each");
    folder.run(&format!("{twice} 1.5,-0.5")).succeeds();
    folder.run("diff twice.safetensors expected.safetensors --atol 1e-5").succeeds();
}

#[test]
fn an_extracted_adapter_merges_back_to_the_tuned_model() {
    let folder = Folder::new();
    folder.add_fixture("adapters/base.safetensors", "base.safetensors");
    folder.add_fixture("adapters/plain.safetensors", "tuned.safetensors");

    let report = folder.run("extract base.safetensors tuned.safetensors -o adapter/ --rank 4 --json").succeeds().json();
    let layers = report["layers"].as_array().unwrap();
    assert!(layers.len() == 4 && layers.iter().all(|layer| layer["error"].as_f64().unwrap() < 1e-5));
    folder.run("convert base.safetensors merged.safetensors --lora adapter").succeeds();
    folder.run("diff merged.safetensors tuned.safetensors --atol 1e-5").succeeds();
    folder.run("extract base.safetensors base.safetensors -o none/").fails_with("no adapter to extract");
}

#[test]
fn average_weights_its_inputs_and_lists_what_differs() {
    let folder = Folder::new();
    folder.save("a.pt", &[("w", &[1.0, 2.0])]);
    folder.save("b.safetensors", &[("w", &[5.0, 10.0])]);
    folder.save("other.safetensors", &[("v", &[0.0])]);
    folder.save("expected.safetensors", &[("w", &[2.0, 4.0])]);

    folder.run("average a.pt b.safetensors -o mean.bpk --weights 3,1").succeeds();
    folder.run("diff mean.bpk expected.safetensors").succeeds();
    folder.run("average a.pt b.safetensors -o x.bpk --weights 3").fails_with("2 checkpoints, but 1 weights");
    folder.run("average a.pt other.safetensors -o x.bpk").fails_with("`w is missing`, `v is extra`");
    assert!(!folder.path("x.bpk").exists());
}
