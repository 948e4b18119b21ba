//! Checkpoints that we recognise and don't read. Each gets its true name, and the way to a format that we do read.

use tensorkeep_core::base::ErrorKind;
#[cfg(feature = "std")]
use tensorkeep_core::{base::Result, io::Folder};

use super::{burn::signature, signatures::has};

const BURN_BINCODE: &str = "a Burn record in bincode, which has no names or shapes of its own; load it with the Burn \
    version and model that saved it, and save it again with `NamedMpkFileRecorder`";
const EXECUTORCH: &str = "an ExecuTorch program; open the file that `torch.export.save` writes for the same model";
const GGML: &str = "a GGML model from before GGUF; convert it with llama.cpp's `convert_llama_ggml_to_gguf.py`";
const LUA_TORCH: &str = "a Lua Torch file (.t7); read it with the Python package `torchfile`, and save its arrays \
    with `numpy.savez`";
const MATLAB: &str = "a MATLAB file from before version 7.3; read it with `scipy.io.loadmat`, and save its arrays \
    with `numpy.savez`";
const MINDSPORE: &str = "a MindSpore checkpoint; convert it with `mindspore.ckpt_to_safetensors`";
const OLD_JOBLIB: &str = "from joblib before 0.10; load it and dump it again";
pub(super) const ORBAX: &str =
    "an Orbax checkpoint, or part of one; restore it with Orbax, and save the tree with `pickle.dump`";
const TENSORFLOW: &str = "a TensorFlow checkpoint or SavedModel, or part of one; read it with \
    `tf.train.load_checkpoint`, and save its arrays with `numpy.savez`";
#[cfg(feature = "archives")]
const TORCH_PACKAGE: &str = "a `torch.package` archive; load its model with `torch.package.PackageImporter`, and \
    save the `state_dict()`";

/// The offset and bytes of a magic number, and what it marks.
const MAGIC_NUMBERS: &[(usize, &[u8], &str)] = &[
    (4, b"ET12", EXECUTORCH),
    (0, b"lmgg", GGML),
    (0, b"fmgg", GGML),
    (0, b"tjgg", GGML),
    // A table or an object of Torch's, then its number, which is 1. The last is an object as text.
    (0, b"\x03\0\0\0\x01\0\0\0", LUA_TORCH),
    (0, b"\x04\0\0\0\x01\0\0\0", LUA_TORCH),
    (0, b"4\n1\n3\nV 1", LUA_TORCH),
    (0, b"MATLAB 5.0 MAT-file", MATLAB),
    (0, b"ZF0x", OLD_JOBLIB),
    // A manifest and a node of the database that Orbax keeps arrays in.
    (0, b"\x0c\xdb\x3a\x2a", ORBAX),
    (0, b"\x0c\xdb\x20\xde", ORBAX),
];

pub(super) fn refuse(what: &str) -> ErrorKind {
    ErrorKind::Unsupported(["this is ", what].concat())
}

/// The error for a file that starts with `head`, if it is one of these.
pub(super) fn file(head: &[u8], name: &str) -> Option<ErrorKind> {
    // A table whose first entry has no key, and the number of shards for its value.
    let is_tensorflow_index = name.ends_with(".index") && matches!(head, [0, 0, _, 0x08, ..]);
    let what = match MAGIC_NUMBERS.iter().find(|(offset, magic, _)| has(head, *offset, magic)) {
        _ if is_tensorflow_index || is_tensorflow(name) => TENSORFLOW,
        _ if signature::is_bincode(head) => BURN_BINCODE,
        _ if mindspore_type(head).is_some() => MINDSPORE,
        known => known?.2,
    };
    Some(refuse(what))
}

/// The element type of a MindSpore checkpoint's first tensor. The file is a protocol buffer: a list of entries, each
/// with a name and a tensor, which has its lengths and then its type as a word, such as `Float32`.
fn mindspore_type(head: &[u8]) -> Option<&[u8]> {
    let (_entry_len, entry) = field(head, 0x0a)?;
    let (name_len, name) = field(entry, 0x0a)?;
    let (_tensor_len, mut tensor) = field(name.get(name_len..)?, 0x12)?;
    while let Some((_axis_len, rest)) = field(tensor, 0x08) {
        tensor = rest;
    }
    let (type_len, rest) = field(tensor, 0x12)?;
    let (type_name, content) = rest.split_at_checked(type_len)?;
    let is_word = !type_name.is_empty() && type_name.iter().all(u8::is_ascii_alphanumeric);
    (is_word && content.starts_with(&[0x1a])).then_some(type_name)
}

/// The integer after `tag`, if a protocol buffer's `bytes` start with that, and the bytes that follow.
fn field(bytes: &[u8], tag: u8) -> Option<(usize, &[u8])> {
    let bytes = bytes.strip_prefix(&[tag])?;
    let (digits, rest) = bytes.split_at(bytes.iter().position(|&byte| byte < 0x80)? + 1);
    let number = digits.iter().rev().fold(0, |number, &digit| number << 7 | usize::from(digit & 0x7f));
    Some((number, rest))
}

/// Its tensors' files have no header, so only a name such as `model.ckpt.data-00000-of-00001` tells.
fn is_tensorflow(name: &str) -> bool {
    name.ends_with("saved_model.pb") || name.rsplit_once(".data-").is_some_and(|(_, shard)| shard.contains("-of-"))
}

/// Fails if a zip with these members is one of these.
#[cfg(feature = "archives")]
pub(super) fn check_members<'a>(mut names: impl Iterator<Item = &'a str>) -> Result<()> {
    if names.any(|name| name.ends_with("/.data/extern_modules")) {
        return Err(refuse(TORCH_PACKAGE).into());
    }
    Ok(())
}

/// Fails if a folder is one of these, or has them as its steps.
#[cfg(feature = "std")]
pub(super) fn check_folder(folder: &dyn Folder) -> Result<()> {
    /// Enough to meet a step among a run's other folders, and few enough requests to a server.
    const MOST_SUBFOLDERS: usize = 8;
    let mut names = folder.list()?;
    for subfolder in folder.subfolders()?.iter().take(MOST_SUBFOLDERS) {
        names.extend(folder.child(subfolder).and_then(|child| child.list()).unwrap_or_default());
    }
    if names.iter().any(|name| is_tensorflow(name)) {
        return Err(refuse(TENSORFLOW).into());
    }
    if names.iter().any(|name| ["_CHECKPOINT_METADATA", "_METADATA", "manifest.ocdbt"].contains(&name.as_str())) {
        return Err(refuse(ORBAX).into());
    }
    Ok(())
}
