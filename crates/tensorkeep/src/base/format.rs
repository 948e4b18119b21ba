//! The names of formats and of layout conventions.

use core::fmt;

/// A checkpoint's file format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// What `torch.save` has written since PyTorch 1.6.
    PyTorchZip,
    /// The stream of pickles and storages that `torch.save` wrote before that.
    PyTorchLegacy,
    /// The TAR archive of PyTorch before 0.1.10.
    PyTorchTar,
    /// What `torch.jit.save` writes.
    TorchScript,
    /// A folder that `torch.distributed.checkpoint` wrote.
    PyTorchDistributed,
    /// What `pickle.dump` writes.
    Pickle,
    /// Hugging Face's safetensors.
    Safetensors,
    /// Burn's burnpack (.bpk).
    Burnpack,
    /// A MessagePack or JSON record of Burn up to 0.21.
    BurnRecord,
    /// A folder of shards with an index, as `transformers` writes. It is written with safetensors shards.
    Sharded,
    /// A [`Checkpointer`](crate::Checkpointer)'s folder, or one step of it.
    Training,
    /// One NumPy array (.npy).
    Npy,
    /// A zip of NumPy arrays (.npz).
    Npz,
    /// llama.cpp's GGUF.
    Gguf,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::PyTorchZip => "pytorch-zip",
            Self::PyTorchLegacy => "pytorch-legacy",
            Self::PyTorchTar => "pytorch-tar",
            Self::TorchScript => "torchscript",
            Self::PyTorchDistributed => "pytorch-distributed",
            Self::BurnRecord => "burn-record",
            Self::Sharded => "sharded",
            Self::Training => "training",
            Self::Npy => "npy",
            Self::Npz => "npz",
            Self::Gguf => "gguf",
            Self::Pickle => "pickle",
            Self::Safetensors => "safetensors",
            Self::Burnpack => "burnpack",
        })
    }
}
