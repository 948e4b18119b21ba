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
