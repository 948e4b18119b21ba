//! One chunk of a distributed checkpoint, which is a PyTorch zip inside a larger file.

use std::sync::Arc;

use once_cell::race::OnceBox;
use tensorkeep_core::{
    base::{Axes, DType, Limits, Result, malformed},
    io::Window,
    tensor::{Content, Deferred, Storage, Tensor},
};

use crate::{Contents, Opening, common::cost, containers::zip::Archive, pytorch};

pub(super) fn open(file: &Window, opening: &Opening) -> Result<Contents> {
    let chunk = Archive::open(file, opening).and_then(|archive| pytorch::read_zip(&archive, opening));
    chunk.map_err(|error| error.in_file(file.name()))
}

/// The tensor that the metadata says `file` holds.
pub(super) fn tensor(file: &Window, dtype: DType, shape: Axes<usize>, opening: &Opening) -> Result<Tensor> {
    opening.index.spend(size_of::<Chunk>() as u64 + cost::STORAGE)?;
    let chunk = Chunk {
        file: file.clone(),
        limits: opening.limits,
        checksums: opening.checksums,
        lenient: opening.lenient,
        dtype,
        shape: shape.clone(),
        opened: OnceBox::new(),
    };
    Tensor::dense(Storage::new(Content::Deferred(Arc::new(chunk))), dtype, shape)
}

/// A chunk's own zip is opened only when its values are read.
struct Chunk {
    file: Window,
    limits: Limits,
    checksums: bool,
    lenient: bool,
    dtype: DType,
    shape: Axes<usize>,
    opened: OnceBox<Tensor>,
}

impl Deferred for Chunk {
    fn byte_len(&self) -> u64 {
        self.shape.iter().product::<usize>() as u64 * self.dtype.width() as u64
    }

    fn announce(&self) {
        self.file.will_read(0, self.file.len());
    }

    fn tensor(&self) -> Result<&Tensor> {
        /// A chunk's index describes one tensor. Every chunk keeps its own, so none may take more than this.
        const LARGEST_INDEX: u64 = 64 << 10;
        self.opened.get_or_try_init(|| {
            let opening = Opening::new(self.limits, self.checksums, self.lenient);
            let chunk = open(&self.file, &opening)?;
            let is_expected = |tensor: &Tensor| tensor.dtype == self.dtype && tensor.shape == self.shape;
            match chunk.tensors() {
                [tensor] if is_expected(tensor) && opening.index.spent() <= LARGEST_INDEX => Ok(tensor.clone().into()),
                _ => Err(malformed!("a chunk is not what `.metadata` says it is").in_file(self.file.name())),
            }
        })
    }
}
