//! PyTorch files put together opcode by opcode: those that are too large to store, or that PyTorch wouldn't write.

use std::io::Write;

use flate2::{Compression, write::DeflateEncoder};
use rawzip::{CompressionMethod, ZipArchiveWriter};

/// Opcodes that leave one object on the pickle machine's stack.
pub(crate) type Object = Vec<u8>;

pub(crate) fn int(value: usize) -> Object {
    [&b"\x8a\x08"[..], &(value as u64).to_le_bytes()].concat()
}

pub(crate) fn text(value: &str) -> Object {
    [&b"X"[..], &(value.len() as u32).to_le_bytes(), value.as_bytes()].concat()
}

pub(crate) fn tuple(items: &[Object]) -> Object {
    [&b"("[..], &items.concat(), b"t"].concat()
}

pub(crate) fn dict(entries: &[(&str, Object)]) -> Object {
    let entries = entries.iter().flat_map(|(key, value)| [text(key), value.clone()]);
    [&b"}("[..], &entries.collect::<Vec<_>>().concat(), b"u"].concat()
}

pub(crate) fn global(path: &str) -> Object {
    let (module, name) = path.rsplit_once('.').unwrap();
    format!("c{module}\n{name}\n").into()
}

pub(crate) fn call(function: &str, arguments: &[Object]) -> Object {
    [global(function), tuple(arguments), b"R".into()].concat()
}

/// A reference to the storage `0`, which holds `len` elements of a `kind` such as `Float`.
pub(crate) fn storage(kind: &str, len: usize) -> Object {
    let id = [text("storage"), global(&format!("torch.{kind}Storage")), text("0"), text("cpu"), int(len)];
    [tuple(&id), b"Q".into()].concat()
}

pub(crate) fn tensor(storage: Object, offset: usize, shape: &[usize], strides: &[usize]) -> Object {
    let ints = |values: &[usize]| tuple(&values.iter().copied().map(int).collect::<Vec<_>>());
    let (requires_grad, hooks) = (b"\x89".into(), call("collections.OrderedDict", &[]));
    call("torch._utils._rebuild_tensor_v2", &[storage, int(offset), ints(shape), ints(strides), requires_grad, hooks])
}

/// A tensor that is the whole of a storage of `len` bytes.
pub(crate) fn byte_tensor(len: usize) -> Object {
    tensor(storage("Byte", len), 0, &[len], &[1])
}

pub(crate) fn pickle(root: &[u8]) -> Vec<u8> {
    [b"\x80\x02", root, b"."].concat()
}

pub(crate) fn zip_file(root: &[u8], storage: &[u8]) -> Vec<u8> {
    zip(&[("model/data.pkl", &pickle(root)), ("model/data/0", storage)], false)
}

pub(crate) fn deflated_file(root: &[u8], storage: &[u8]) -> Vec<u8> {
    zip(&[("model/data.pkl", &pickle(root)), ("model/data/0", storage)], true)
}

pub(crate) fn zip(members: &[(&str, &[u8])], deflate: bool) -> Vec<u8> {
    let mut archive = ZipArchiveWriter::new(Vec::new());
    let method = if deflate { CompressionMethod::DEFLATE } else { CompressionMethod::STORE };
    for &(name, bytes) in members {
        let (mut entry, config) = archive.new_file(name).compression_method(method).start().unwrap();
        let mut writer = config.wrap::<Box<dyn Write>>(match deflate {
            true => Box::new(DeflateEncoder::new(&mut entry, Compression::fast())),
            false => Box::new(&mut entry),
        });
        writer.write_all(bytes).unwrap();
        let descriptor = writer.finish().unwrap().1;
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap()
}

/// A legacy stream whose one storage holds bytes.
pub(crate) fn legacy_file(root: &[u8], storage: &[u8]) -> Vec<u8> {
    let (magic, keys) = (b"L119547037146038801333356L\n", [&b"]"[..], &text("0"), b"a"].concat());
    let pickles = [&magic[..], &int(1001), b"}", root, &keys].map(pickle).concat();
    [&pickles[..], &(storage.len() as u64).to_le_bytes(), storage].concat()
}

/// An early TAR with one tensor of bytes, named `w`.
pub(crate) fn tar_file(storage: &[u8]) -> Vec<u8> {
    let numbers = |values: &[usize]| values.iter().flat_map(|&value| (value as u64).to_le_bytes()).collect();
    let storage_header = pickle(&tuple(&[int(1), text("cpu"), global("torch.ByteStorage")]));
    let tensor_header = pickle(&tuple(&[int(2), int(1), global("torch.ByteTensor")]));
    let members = [
        ("sys_info", pickle(&dict(&[("little_endian", b"\x88".into())]))),
        ("pickle", pickle(&dict(&[("w", [text("2"), b"Q".into()].concat())]))),
        ("tensors", [pickle(&int(1)), tensor_header, numbers(&[1, storage.len(), 1, 0])].concat()),
        (
            "storages",
            [pickle(&int(1)), storage_header, numbers(&[storage.len()]), storage.into(), pickle(b"]")].concat(),
        ),
    ];
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in members {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    archive.into_inner().unwrap()
}
