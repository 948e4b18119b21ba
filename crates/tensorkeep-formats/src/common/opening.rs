//! What every format's reader is given.

use alloc::vec::Vec;

use tensorkeep_core::{
    base::{Budget, DType, Limits, Result, budget},
    io::{Source, Window},
    tensor::{Body, Encoding, Tensor},
};

use super::cost;
use crate::{Contents, Value};

/// How many times over a file's tensors may view its bytes before [`Limits::expanded_bytes`] starts to count.
const FREE_EXPANSION: u64 = 16;

/// The name of a tensor that is the whole file.
pub(crate) const ROOT_TENSOR: &str = "tensor";

/// One opening of a checkpoint: the caller's choices, and the budgets that all of its files spend from.
#[derive(Clone)]
pub struct Opening {
    pub(crate) limits: Limits,
    pub(crate) checksums: bool,
    /// Whether a tensor that is not all there is listed, as an error to read, and doesn't stop the rest from opening.
    pub(crate) lenient: bool,
    /// How many archives the file at hand lies in.
    #[cfg(feature = "archives")]
    pub(crate) archives_around: usize,
    /// For all that is read at opening, and all that it is parsed to.
    pub(crate) index: Budget,
    /// For what is made again because several paths reach one thing.
    #[cfg(feature = "pytorch")]
    pub(crate) repeated: Budget,
    #[cfg(feature = "archives")]
    pub(crate) decompressed: Budget,
    /// For what sparse tensors come to when dense.
    #[cfg(feature = "pytorch")]
    pub(crate) densified: Budget,
    expanded: Budget,
}

/// Opens a file of any format that lies inside another, such as a shard.
pub(crate) type ReadAny<'a> = &'a dyn Fn(&Window) -> Result<Contents>;

impl Default for Opening {
    fn default() -> Self {
        Self::new(Limits::default(), true, false)
    }
}

impl Opening {
    pub fn new(limits: Limits, checksums: bool, lenient: bool) -> Self {
        Self {
            limits,
            checksums,
            lenient,
            #[cfg(feature = "archives")]
            archives_around: 0,
            index: budget!(limits, index_bytes),
            #[cfg(feature = "pytorch")]
            repeated: budget!(limits, repeated_bytes),
            #[cfg(feature = "archives")]
            decompressed: budget!(limits, decompressed_bytes),
            #[cfg(feature = "pytorch")]
            densified: budget!(limits, expanded_bytes),
            expanded: budget!(limits, expanded_bytes),
        }
    }

    /// The bytes of a header or other index. The caller spends what it parses them to.
    pub fn read_index(&self, index: &Window) -> Result<Vec<u8>> {
        self.index.spend(index.len())?;
        index.to_vec()
    }

    /// The bytes of an index in JSON, with what they parse to already spent.
    #[cfg(feature = "std")]
    pub(crate) fn read_json(&self, index: &Window) -> Result<Vec<u8>> {
        let json = self.read_index(index)?;
        self.index.spend(cost::json(&json))?;
        Ok(json)
    }

    /// The file, proven to have its first `len` bytes. If lenient, those that it lacks are an error only when read.
    pub(crate) fn reach(&self, file: &Window, len: u64) -> Result<Window> {
        match file.require(len) {
            Err(_) if self.lenient => Ok(Window::new(CutOff { file: file.clone(), len })),
            present => present.map(|()| file.clone()),
        }
    }

    /// If lenient, turns damage into a tensor that gives that error when read.
    pub(crate) fn tolerate(&self, tensor: Result<Tensor>) -> Result<Tensor> {
        match tensor {
            Err(error) if self.lenient && error.is_damage() => {
                Ok(Tensor::new(DType::U8, [1].into(), Body::Unreadable(error)))
            }
            tensor => tensor,
        }
    }

    /// Lets a save keep the structure of `file`, which `checkpoint` has just been read from.
    #[cfg(feature = "pytorch")]
    pub(crate) fn remember(&self, mut checkpoint: Contents, file: &Window) -> Contents {
        if !self.lenient {
            checkpoint.remember_original(file, self.limits, self.checksums, None);
        }
        checkpoint
    }

    /// Adds a tensor, within the limits.
    pub(crate) fn add(&self, checkpoint: &mut Contents, tensor: Tensor) -> Result<()> {
        self.limits.check_tensors(checkpoint.tensors().len() as u64 + 1)?;
        self.index.spend(cost::tensor(&tensor))?;
        checkpoint.push(tensor)
    }

    /// Keeps a zip's member, with its CRC-32, for `verify` to read. It is for those that no tensor's checksum covers.
    #[cfg(feature = "archives")]
    pub(crate) fn keep_member(
        &self,
        checkpoint: &mut Contents,
        name: &str,
        member: Result<(Window, Option<u32>)>,
    ) -> Result<()> {
        let bytes = match member {
            Ok((bytes, crc)) => Tensor::bytes_of(tensorkeep_core::tensor::Storage::stored(bytes, crc))?,
            Err(error) => Tensor::new(DType::U8, [1].into(), Body::Unreadable(error)),
        };
        let bytes = bytes.named(name);
        self.index.spend(cost::tensor(&bytes))?;
        checkpoint.origin.other_members.push(bytes);
        Ok(())
    }

    /// Adds the tensors of `inner` under `name`, and returns its other values.
    pub(crate) fn absorb(&self, checkpoint: &mut Contents, name: &str, inner: Contents) -> Result<Value> {
        let is_bare = inner.tensors().len() == 1 && inner.contains(ROOT_TENSOR) && inner.values.is_empty();
        for tensor in inner.tensors() {
            let path = if is_bare { name.into() } else { [name, tensor.name()].join(".") };
            self.add(checkpoint, tensor.clone().named(path))?;
        }
        checkpoint.origin.add_classes(&inner.origin);
        checkpoint.origin.other_members.extend(inner.origin.other_members);
        Ok(inner.values)
    }

    /// Refuses tensors that are far larger than the `stored` bytes that they come from. An encoding
    /// bounds its own expansion.
    pub(crate) fn check_expansion<'a>(&self, tensors: impl IntoIterator<Item = &'a Tensor>, stored: u64) -> Result<()> {
        let size = |tensor: &Tensor| tensor.encoding().map_or(tensor.byte_len(), Encoding::stored_bytes);
        let sizes = tensors.into_iter().filter(|tensor| tensor.has_data()).map(size);
        let excess = sizes.fold(0, u64::saturating_add).saturating_sub(stored.saturating_mul(FREE_EXPANSION));
        self.expanded.spend(excess)
    }
}

/// A file as long as its index says.
struct CutOff {
    file: Window,
    len: u64,
}

impl Source for CutOff {
    fn size(&self) -> u64 {
        self.len
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.file.require(offset + buffer.len() as u64).and_then(|()| self.file.read_at(offset, buffer))
    }

    fn name(&self) -> Option<&str> {
        self.file.name()
    }
}
