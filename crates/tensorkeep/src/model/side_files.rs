//! Reading the small JSON files that lie beside a checkpoint's weights.

use serde::de::{DeserializeOwned, IgnoredAny};
use tensorkeep_core::{
    base::{Result, decode_text, unsupported},
    io::{Folder, Window},
};

/// A configuration that names 21,000 classes takes under 2 MiB, and the parsed tree is many times its text.
const LARGEST_JSON: u64 = 8 << 20;

/// The file at `path` as a `T`, or `None` if there is none.
pub(crate) fn read_json<T: DeserializeOwned>(folder: &dyn Folder, path: &str) -> Result<Option<T>> {
    folder.open(path)?.map(|file| parse_file(&file)).transpose()
}

/// The same as standard JSON text, which is known to parse.
pub(super) fn read_json_text(folder: &dyn Folder, path: &str) -> Result<Option<Vec<u8>>> {
    let Some(file) = folder.open(path)? else { return Ok(None) };
    let text = standard_text(&file).and_then(|text| parse::<IgnoredAny>(&text).map(|_| text));
    text.map(Some).map_err(|error| error.in_file(file.name()))
}

pub(crate) fn parse_file<T: DeserializeOwned>(file: &Window) -> Result<T> {
    standard_text(file).and_then(|text| parse(&text)).map_err(|error| error.in_file(file.name()))
}

/// A bad side file is no damage to the checkpoint, so its errors are not of that kind.
pub(crate) fn parse<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    serde_json::from_slice(text).map_err(|error| {
        if error.is_data() {
            unsupported!("it can't be used: {error}")
        } else {
            unsupported!("it is not valid JSON: {error}")
        }
    })
}

fn standard_text(file: &Window) -> Result<Vec<u8>> {
    if file.len() > LARGEST_JSON {
        return Err(unsupported!("it is too large for a config, at over {} MiB", LARGEST_JSON >> 20));
    }
    Ok(replace_non_finite(decode_text(&file.to_vec()?).as_bytes(), |_| b"null".into()))
}

/// Python writes `NaN` and `Infinity`, which JSON lacks. Mamba's configurations have them.
pub(crate) fn replace_non_finite(mut text: &[u8], stand_in: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    const NON_FINITE: [&[u8]; 3] = [b"NaN", b"Infinity", b"-Infinity"];
    let mut json = Vec::with_capacity(text.len());
    let mut in_string = false;
    while let Some(&byte) = text.first() {
        if !in_string && let Some(word) = NON_FINITE.iter().find(|word| text.starts_with(word)) {
            json.extend(stand_in(word));
            text = &text[word.len()..];
            continue;
        }
        if byte == b'"' {
            in_string = !in_string;
        }
        // What a backslash escapes goes with it, so that an escaped quote ends no string.
        let (taken, rest) = text.split_at(if byte == b'\\' { text.len().min(2) } else { 1 });
        json.extend_from_slice(taken);
        text = rest;
    }
    json
}
