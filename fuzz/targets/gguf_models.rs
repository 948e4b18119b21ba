//! A model's configuration and tokenizer on their way to a GGUF, and a GGUF's metadata on the way back.
#![no_main]

use std::sync::LazyLock;

use arbitrary::Arbitrary;
use serde_json::json;
use tensorkeep::{Format, SaveOptions};
use tensorkeep_fuzz::{
    files::{Edit, Files},
    fixture, options, shown,
};

#[derive(Arbitrary, Debug)]
struct Input {
    tokenizer: u8,
    edits: Vec<(u8, Edit)>,
    /// Bytes to put in the GGUF's header, each with its offset.
    damage: Vec<(u16, u8)>,
}

/// The small Llama, with each kind of tokenizer.
static MODELS: LazyLock<[Files; 3]> = LazyLock::new(|| {
    let byte_level = json!({
        "added_tokens": [{"id": 5, "content": "<|end|>", "special": true, "lstrip": false}],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
        "model": {"vocab": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ġab": 4}, "merges": [["a", "b"], ["Ġ", "ab"]]},
    });
    let by_pieces = json!({
        "added_tokens": [{"id": 0, "content": "<unk>", "special": true}],
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
        "model": {
            "vocab": {"<unk>": 0, "<0x0A>": 1, "▁": 2, "▁a": 3, "a": 4, "aa": 7},
            "merges": ["a a", "▁ a"], "byte_fallback": true, "unk_token": "<unk>",
        },
    });
    let settings = json!({"eos_token": {"content": "a"}, "add_bos_token": false, "chat_template": "{{ messages }}"});
    let llama = Files::read(&fixture("rotary/llama")).with("tokenizer_config.json", settings.to_string());
    [
        llama.clone().with("tokenizer.json", byte_level.to_string()),
        llama.clone().with("tokenizer.json", by_pieces.to_string()),
        llama.with("tokenizer.model", sentencepiece()),
    ]
});

/// The protocol buffer of a BPE model that falls back on bytes and normalizes nothing.
fn sentencepiece() -> Vec<u8> {
    let message = |key: u8, bytes: &[u8]| [&[key << 3 | 2, bytes.len() as u8], bytes].concat();
    let mut model = Vec::new();
    for (text, kind) in [("<unk>", 2), ("<s>", 3), ("</s>", 3), ("<0x0A>", 6), ("▁", 1), ("a", 1), ("▁a", 1)] {
        let score_and_kind = [0x15, 0, 0, 0x80, 0xbf, 0x18, kind];
        model.extend(message(1, &[&message(1, text.as_bytes())[..], &score_and_kind].concat()));
    }
    [model, message(2, &[0x18, 2, 0x98, 2, 1]), message(3, &[0x20, 0])].concat()
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let files = MODELS[usize::from(input.tokenizer) % MODELS.len()].edited(input.edits);
    let Some(mut bytes) = shown(options().open_folder(files).and_then(|model| model.to_bytes(Format::Gguf))) else {
        return;
    };
    options().open_bytes(bytes.clone()).expect("the GGUF that we wrote opens");

    const HEADER_BYTES: usize = 3000;
    let header_bytes = HEADER_BYTES.min(bytes.len());
    for (at, byte) in input.damage {
        bytes[usize::from(at) % header_bytes] = byte;
    }
    let Some(gguf) = shown(options().open_bytes(bytes)) else { return };
    shown(gguf.to_bytes(Format::Gguf));
    shown(SaveOptions::new().dry_run(&gguf, fixture("unwritten/")));
});
