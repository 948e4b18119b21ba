//! One module a format: from bytes to a `Checkpoint`, and for some, back.
//!
//! To add a format, write its module and give it an entry at the end of the table below. `code` reads a
//! file, and `folder` finds a checkpoint that is several.

#[cfg(feature = "archives")]
mod archive;
mod burn;
pub(crate) mod common;
#[cfg(feature = "archives")]
pub(crate) mod containers;
mod detect;
mod entry;
#[cfg(feature = "flax")]
mod flax;
#[cfg(feature = "std")]
pub(crate) mod folder;
#[cfg(feature = "gguf")]
mod gguf;
#[cfg(feature = "hdf5")]
mod hdf5;
#[cfg(feature = "archives")]
mod numpy;
#[cfg(feature = "onnx")]
mod onnx;
#[cfg(feature = "std")]
mod path;
mod pieces;
#[cfg(feature = "pytorch")]
pub(crate) mod pytorch;
mod refusal;
mod safetensors;
mod signatures;
mod unnamed;
mod unread;

pub(crate) use common::opening::{Opening, ROOT_TENSOR, ReadAny};
#[cfg(feature = "std")]
pub(crate) use common::ordered::Ordered;
pub(crate) use common::output::{Edge, Output, check_dtypes};
pub use common::output::{Omission, Saved};

pub use crate::base::Progress;
pub(crate) use detect::read;
use entry::{Code, Sign, formats};
#[cfg(feature = "std")]
use folder::Search;
#[cfg(feature = "std")]
pub(crate) use path::{open, open_file, open_folder, open_preferred};
pub(crate) use pieces::warn_of_piece;
pub(crate) use unnamed::name_all_tensors;

// Where the signs of two entries fit one file, the later entry has it. So the more particular comes later.
formats! {
    /// What `torch.save` has written since PyTorch 1.6.
    PyTorchZip {
        name: "pytorch-zip",
        sign: Sign::Zip,
        extensions: ["pt", "pth", "bin", "ckpt"],
        feature: "pytorch",
        code: Code::zip(|_| true, pytorch::read_zip).written_by(pytorch::write_zip),
        folder: [Search::usual(pytorch::unpacked::find), Search::last(pytorch::unpacked::find_below)],
    }
    /// The stream of pickles and storages that `torch.save` wrote before that.
    PyTorchLegacy { name: "pytorch-legacy", sign: Sign::Inner, }
    /// The TAR archive of PyTorch before 0.1.10.
    PyTorchTar {
        name: "pytorch-tar",
        sign: Sign::Inner,
        feature: "pytorch",
        code: Code::file(pytorch::read_tar),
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
        code: Code::file(pytorch::read_stream),
    }
    /// Hugging Face's safetensors.
    Safetensors {
        name: "safetensors",
        sign: Sign::Start(safetensors::is_start),
        extensions: ["safetensors"],
        code: Code::file(safetensors::read).written_by(safetensors::write),
    }
    /// Burn's burnpack (.bpk).
    Burnpack {
        name: "burnpack",
        sign: Sign::Magic(b"NRUB"),
        extensions: ["bpk"],
        code: Code::file(burn::burnpack::read).written_by(burn::burnpack::write),
    }
    /// A MessagePack or JSON record of Burn up to 0.21.
    BurnRecord {
        name: "burn-record",
        sign: Sign::Start(burn::signature::is_record),
        feature: "burn-records",
        code: Code::file(burn::record::read),
    }
    /// A folder of shards with an index, as `transformers` writes. It is written with safetensors shards.
    Sharded {
        name: "sharded",
        sign: Sign::Folder,
        folder: [Search::usual(folder::shard_search::with_index), Search::last(folder::sharded::unindexed::find)],
    }
    /// A [`Checkpointer`](crate::Checkpointer)'s folder, or one step of it.
    Training {
        name: "training",
        sign: Sign::Folder,
        folder: [Search::first(folder::steps::find_step), Search::last(folder::steps::find_latest)],
    }
    /// One NumPy array (.npy).
    Npy {
        name: "npy",
        sign: Sign::Magic(b"\x93NUMPY"),
        feature: "numpy",
        code: Code::file(|file, opening| numpy::read_npy(file, opening, &|inner| Format::Pickle.read(inner, opening))),
    }
    /// A zip of NumPy arrays (.npz).
    Npz {
        name: "npz",
        sign: Sign::Zip,
        extensions: ["npz"],
        feature: "numpy",
        code: Code::zip(numpy::is_npz, |archive, opening| {
            numpy::read_npz(archive, opening, &|inner| Format::Pickle.read(inner, opening))
        })
        .written_by(numpy::write_npz),
    }
    /// llama.cpp's GGUF.
    Gguf {
        name: "gguf",
        sign: Sign::Magic(b"GGUF"),
        feature: "gguf",
        code: Code::file(gguf::read),
        folder: [Search::usual(folder::split_gguf::find_among_ggufs), Search::last(folder::split_gguf::find)],
    }
    /// What `joblib.dump` writes, once it holds an array.
    Joblib { name: "joblib", sign: Sign::Inner, }
    /// What `torch.export.save` writes (.pt2).
    PyTorchExport {
        name: "pytorch-export",
        sign: Sign::Zip,
        feature: "pytorch",
        code: Code::zip(pytorch::is_export, pytorch::read_export),
    }
    /// A folder with a `torch.save` from each rank, of `DTensor`s or `ShardedTensor`s.
    PyTorchRanks {
        name: "pytorch-ranks",
        sign: Sign::Folder,
        feature: "pytorch",
        folder: [Search::usual(folder::ranks::saved_apart::find)],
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
        code: Code::zip(archive::is_around_checkpoints, archive::read_zip),
    }
    /// A TAR archive around checkpoints, such as NeMo's `.nemo`.
    Tar {
        name: "tar",
        sign: Sign::Start(signatures::is_tar),
        feature: "archives",
        code: Code::file(archive::read_tar),
    }
    /// The initializers and constant weights of an ONNX model.
    Onnx {
        name: "onnx",
        sign: Sign::Start(signatures::is_onnx),
        feature: "onnx",
        code: Code::file(|file, opening| onnx::read(file, None, opening)),
    }
    /// HDF5, as Keras and h5py write it.
    Hdf5 {
        name: "hdf5",
        sign: Sign::Magic(signatures::HDF5),
        feature: "hdf5",
        code: Code::file(hdf5::read),
    }
    /// Flax's MessagePack.
    Flax {
        name: "flax",
        sign: Sign::Start(signatures::is_flax),
        feature: "flax",
        code: Code::file(flax::read),
    }
}
