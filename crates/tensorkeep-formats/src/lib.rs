//! The file formats of [tensorkeep](https://docs.rs/tensorkeep), one module each: from bytes to a file's `Contents`,
//! and for some, back. Depend on `tensorkeep`: this crate can change in any release.
//!
//! To add a format, write its module and give it an entry in the table in `lib.rs`. `reader` reads a file, `writer`
//! writes one, and `folder` finds a checkpoint that is several.
#![cfg_attr(not(feature = "std"), no_std)]
// Helpers that only some formats use are checked in the build that has every format.
#![cfg_attr(
    not(all(feature = "burn-records", feature = "gguf", feature = "numpy", feature = "pytorch", feature = "save")),
    allow(dead_code, unused_imports, unused_macros)
)]

extern crate alloc;

#[cfg(feature = "std")]
#[doc(hidden)]
pub mod adapters;
#[cfg(feature = "archives")]
mod archive;
mod burn;
#[doc(hidden)]
mod common;
#[cfg(feature = "archives")]
mod containers;
#[doc(hidden)]
mod contents;
mod detect;
mod entry;
#[cfg(feature = "flax")]
mod flax;
#[cfg(feature = "std")]
#[doc(hidden)]
pub mod folder;
#[cfg(feature = "gguf")]
mod gguf;
#[cfg(feature = "hdf5")]
mod hdf5;
#[cfg(feature = "archives")]
mod numpy;
#[cfg(feature = "onnx")]
mod onnx;
#[cfg(feature = "std")]
#[doc(hidden)]
mod open;
mod pieces;
#[cfg(feature = "pytorch")]
mod pytorch;
mod refusal;
mod safetensors;
mod signatures;
mod unnamed;
mod unread;
mod value;

#[cfg(feature = "std")]
use self::folder::Search;
#[cfg(feature = "gguf")]
pub use self::gguf::apply_companions;
#[cfg(feature = "std")]
#[doc(hidden)]
pub use self::open::{open_file, open_folder};
#[cfg(all(feature = "pytorch", feature = "save"))]
pub use self::pytorch::{Call, Object, Objects};
#[cfg(all(feature = "pytorch", feature = "save"))]
#[doc(hidden)]
pub use self::pytorch::{Edits, write_structure};
pub use self::value::Value;
#[doc(hidden)]
pub use self::{
    common::{
        carried::to_json,
        json_value::Json,
        opening::Opening,
        ordered::Ordered,
        output::{Output, Written},
    },
    contents::{Contents, dedupe, dedupe_by},
    detect::read,
    pieces::warn_of_piece,
    unnamed::name_all_tensors,
};
use self::{
    common::{
        opening::{ROOT_TENSOR, ReadAny},
        output::{Edge, check_dtypes},
    },
    entry::{Reader, Sign, formats},
};

// Where the signs of two entries fit one file, the later entry has it. So the more particular comes later.
formats! {
    /// What `torch.save` has written since PyTorch 1.6.
    PyTorchZip {
        name: "pytorch-zip",
        sign: Sign::Zip,
        extensions: ["pt", "pth", "bin", "ckpt"],
        feature: "pytorch",
        reader: Reader::zip(|_| true, pytorch::read_zip),
        writer: pytorch::write_zip,
        folder: [Search::usual(pytorch::unpacked::find), Search::last(pytorch::unpacked::find_below)],
    }
    /// The stream of pickles and storages that `torch.save` wrote before that.
    PyTorchLegacy { name: "pytorch-legacy", sign: Sign::Inner, }
    /// The TAR archive of PyTorch before 0.1.10.
    PyTorchTar {
        name: "pytorch-tar",
        sign: Sign::Inner,
        feature: "pytorch",
        reader: Reader::file(pytorch::read_tar),
    }
    /// What `torch.jit.save` writes.
    TorchScript { name: "torchscript", sign: Sign::Inner, }
    /// A folder that `torch.distributed.checkpoint` wrote.
    PyTorchDistributed {
        name: "pytorch-distributed",
        sign: Sign::Folder,
        feature: "pytorch",
        folder: [
            Search::usual(folder::distributed::find),
            Search::usual(folder::ranks::unconsolidated::find),
            Search::last(folder::ranks::megatron::find_latest),
        ],
    }
    /// What `pickle.dump` writes.
    Pickle {
        name: "pickle",
        sign: Sign::Start(signatures::is_pickle),
        feature: "pytorch",
        reader: Reader::file(pytorch::read_stream),
    }
    /// Hugging Face's safetensors.
    Safetensors {
        name: "safetensors",
        sign: Sign::Start(safetensors::is_start),
        extensions: ["safetensors"],
        reader: Reader::file(safetensors::read),
        writer: safetensors::write,
    }
    /// Burn's burnpack (.bpk).
    Burnpack {
        name: "burnpack",
        sign: Sign::Magic(b"NRUB"),
        extensions: ["bpk"],
        reader: Reader::file(burn::burnpack::read),
        writer: burn::burnpack::write,
    }
    /// A MessagePack or JSON record of Burn up to 0.21.
    BurnRecord {
        name: "burn-record",
        sign: Sign::Start(burn::signature::is_record),
        feature: "burn-records",
        reader: Reader::file(burn::record::read),
    }
    /// A folder of shards with an index, as `transformers` writes. It is written with safetensors shards.
    Sharded {
        name: "sharded",
        sign: Sign::Folder,
        folder: [Search::usual(folder::shard_search::with_index), Search::last(folder::sharded::unindexed::find)],
    }
    /// A `Checkpointer`'s folder, or one step of it.
    Training {
        name: "training",
        sign: Sign::Folder,
        folder: [Search::first(folder::steps::find_step), Search::last(folder::steps::find_latest)],
    }
    /// One NumPy array (.npy).
    Npy {
        name: "npy",
        sign: Sign::Magic(b"\x93NUMPY"),
        extensions: ["npy"],
        feature: "numpy",
        reader: Reader::file(|file, opening| numpy::read_npy(file, opening, &|inner| Format::Pickle.read(inner, opening))),
        writer: numpy::write_npy,
    }
    /// A zip of NumPy arrays (.npz).
    Npz {
        name: "npz",
        sign: Sign::Zip,
        extensions: ["npz"],
        feature: "numpy",
        reader: Reader::zip(numpy::is_npz, |archive, opening| {
            numpy::read_npz(archive, opening, &|inner| Format::Pickle.read(inner, opening))
        }),
        writer: numpy::write_npz,
    }
    /// llama.cpp's GGUF.
    Gguf {
        name: "gguf",
        sign: Sign::Magic(b"GGUF"),
        extensions: ["gguf"],
        feature: "gguf",
        reader: Reader::file(gguf::read),
        folder: [Search::usual(folder::split_gguf::find_among_ggufs), Search::last(folder::split_gguf::find)],
    }
    /// What `joblib.dump` writes, once it holds an array.
    Joblib { name: "joblib", sign: Sign::Inner, }
    /// What `torch.export.save` writes (.pt2).
    PyTorchExport {
        name: "pytorch-export",
        sign: Sign::Zip,
        feature: "pytorch",
        reader: Reader::zip(pytorch::is_export, pytorch::read_export),
    }
    /// A folder with a `torch.save` from each rank, of `DTensor`s or `ShardedTensor`s, or as Meta publishes Llama.
    PyTorchRanks {
        name: "pytorch-ranks",
        sign: Sign::Folder,
        feature: "pytorch",
        folder: [Search::usual(folder::ranks::saved_apart::find), Search::usual(folder::ranks::consolidated::find)],
    }
    /// A folder that DeepSpeed saved with ZeRO.
    DeepSpeed {
        name: "deepspeed",
        sign: Sign::Folder,
        feature: "pytorch",
        folder: [Search::usual(folder::ranks::deepspeed::find), Search::last(folder::ranks::deepspeed::find_latest)],
    }
    /// A zip archive around checkpoints, such as Keras's `.keras` or an agent of stable-baselines3.
    Zip {
        name: "zip",
        sign: Sign::Zip,
        feature: "archives",
        reader: Reader::zip(archive::is_around_checkpoints, archive::read_zip),
    }
    /// A TAR archive around checkpoints, such as NeMo's `.nemo`.
    Tar {
        name: "tar",
        sign: Sign::Start(signatures::is_tar),
        feature: "archives",
        reader: Reader::file(archive::read_tar),
    }
    /// The initializers and constant weights of an ONNX model.
    Onnx {
        name: "onnx",
        sign: Sign::Start(signatures::is_onnx),
        feature: "onnx",
        reader: Reader::file(|file, opening| onnx::read(file, None, opening)),
    }
    /// HDF5, as Keras and h5py write it.
    Hdf5 {
        name: "hdf5",
        sign: Sign::Magic(signatures::HDF5),
        feature: "hdf5",
        reader: Reader::file(hdf5::read),
    }
    /// Flax's MessagePack.
    Flax {
        name: "flax",
        sign: Sign::Start(signatures::is_flax),
        feature: "flax",
        reader: Reader::file(flax::read),
    }
}
