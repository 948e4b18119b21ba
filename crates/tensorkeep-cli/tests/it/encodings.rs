//! What the command says about sparse and quantized tensors.

use crate::support::Folder;

#[test]
fn inspect_shows_the_stored_encoding_and_size() {
    let folder = Folder::new();
    folder.add_fixture("torch_quantized/per_tensor.pt", "quantized.pt");
    folder.add_fixture("torch_sparse/coo.pt", "sparse.pt");
    for (file, name, encoding, stored, bytes) in
        [("quantized.pt", "quint8", "quint8 per tensor", 28, 48), ("sparse.pt", "duplicates", "sparse COO", 100, 48)]
    {
        let listing = folder.run(&format!("inspect {file}")).succeeds().stdout;
        assert!(listing.contains(&format!("stored as {encoding}, {stored} B")), "{listing}");
        let json = folder.run(&format!("inspect {file} --json")).succeeds().json();
        let tensor = json["tensors"].as_array().unwrap().iter().find(|tensor| tensor["name"] == name).unwrap();
        assert_eq!([&tensor["dtype"], &tensor["encoding"]], ["F32", encoding]);
        assert_eq!([&tensor["stored_bytes"], &tensor["bytes"]], [stored, bytes]);
    }
}

#[test]
fn convert_says_when_it_decodes() {
    let folder = Folder::new();
    folder.add_fixture("torch_quantized/per_channel.pt", "quantized.pt");
    for output in ["a.safetensors --dry-run", "a.safetensors", "a.pt --cast f16", "a --max-shard-size 100"] {
        let said = folder.run(&format!("convert quantized.pt {output}")).succeeds().stderr;
        assert!(said.contains("decoded 3 quantized or sparse tensors"), "{said}");
    }
    assert!(!folder.run("convert a.safetensors b.bpk").succeeds().stderr.contains("decoded"));
}

#[test]
fn inspect_does_not_say_that_a_gguf_has_pytorchs_names() {
    let folder = Folder::new();
    folder.add_fixture("gguf/plain.gguf", "model.gguf");
    let listing = folder.run("inspect model.gguf").succeeds().stdout;
    assert!(listing.contains("its own names") && !listing.contains("PyTorch"), "{listing}");
}

#[test]
fn quantizing_lists_the_worst_tensors_and_reports_them_all() {
    let folder = Folder::new();
    for name in ["config.json", "model.safetensors"] {
        folder.add_fixture(&format!("rotary/llama/{name}"), name);
    }
    folder.run("convert model.safetensors out.gguf").fails_with("no `tokenizer.json`");
    let splitter = r#"{"type": "ByteLevel", "add_prefix_space": false}"#;
    let tokenizer = format!(r#"{{"pre_tokenizer": {splitter}, "model": {{"vocab": {{"a": 0}}, "merges": []}}}}"#);
    std::fs::write(folder.path("tokenizer.json"), tokenizer).unwrap();

    let run = folder.run("convert model.safetensors out.gguf --quantize q4_0 --json").succeeds();
    assert!(run.stderr.contains("20 tensors (14 Q4_0, 5 F32, 1 Q8_0)"), "{}", run.stderr);
    let report = run.json();
    let error = |tensor: &&serde_json::Value| (tensor["error"].as_f64().unwrap_or(0.0) * 1e9) as u64;
    let worst = report["gguf_tensors"].as_array().unwrap().iter().max_by_key(error).unwrap();
    let first_listed = run.stderr.lines().nth(1).unwrap();
    assert!(first_listed.ends_with(&format!("Q4_0  {}", worst["name"].as_str().unwrap())), "{}", run.stderr);

    let run = folder.run("convert out.gguf back/ --json").succeeds();
    assert!(run.stderr.contains("generated: config.json"), "{}", run.stderr);
    let names = |report: serde_json::Value| -> std::collections::BTreeSet<_> {
        report["tensors"].as_array().unwrap().iter().map(|tensor| tensor["name"].to_string()).collect()
    };
    assert_eq!(names(run.json()), names(folder.run("inspect back/model.safetensors --json").succeeds().json()));
}
