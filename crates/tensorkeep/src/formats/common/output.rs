//! A file being written from front to back.

use alloc::{string::String, vec, vec::Vec};
use core::fmt;

use crc32fast::Hasher;

use crate::{
    base::{DType, Escaped, Progress, Remedy, Result, unsupported},
    checkpoint::{Checkpoint, Warning},
    formats::Format,
    io::Sink,
    tensor::{
        Tensor,
        read::{self, Chunk, Coverage},
    },
};

/// What a save did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Saved {
    /// The size of the result.
    pub bytes: u64,
    /// The top-level keys of the values that were written with the tensors. Check them before you publish the result.
    pub values: Vec<String>,
    /// Reasons to doubt that the result is what you want. Show them to your user.
    pub warnings: Vec<Warning>,
    /// The tensors that a cast turned mostly to zero.
    pub(crate) zeroed: Vec<String>,
    /// What the format couldn't carry. Named tensors are never among them.
    pub omitted: Vec<Omission>,
    /// The quantized or sparse tensors that were written as their dense, dequantized values.
    pub decoded: Vec<String>,
    /// How many finite values a cast put out of its type's range.
    pub overflows: u64,
    /// The files that were copied beside the weights of a [model](crate::SaveOptions::save_model).
    pub side_files: Vec<String>,
    /// The files that were not, such as other weights and training state. A subfolder's name ends with `/`.
    pub left_behind: Vec<String>,
    /// The other [parts](crate::SaveOptions::part) in the folder that are of another checkpoint. It gets no index until
    /// they are saved again.
    pub foreign_parts: Vec<usize>,
    /// The length and CRC of the index at the start of the file.
    pub(crate) index: (u64, u32),
}

impl Saved {
    /// Counts another file as part of this save.
    pub(crate) fn add(&mut self, part: Self) {
        self.bytes += part.bytes;
        self.overflows += part.overflows;
        self.values.extend(part.values);
        self.zeroed.extend(part.zeroed);
        self.omitted.extend(part.omitted);
        self.decoded.extend(part.decoded);
        self.side_files.extend(part.side_files);
        self.left_behind.extend(part.left_behind);
        self.warnings.extend(part.warnings);
        self.foreign_parts.extend(part.foreign_parts);
    }
}

/// Something that a save left behind.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Omission {
    /// The tensor at this path in the tree of values, which has no name.
    /// To keep it, [`insert`](Checkpoint::insert) it under one.
    UnnamedTensor(String),
    /// The value at this path, which is too large for a header.
    LargeValue(String),
    /// The whole tree of values.
    Values,
    /// The tree of values, as far as PyTorch is concerned: it sees one flat dict of tensors. We read the values back.
    ValuesForPyTorch,
    /// The text metadata.
    Metadata,
    /// The parameter ids.
    Ids,
    /// The values that lie outside the branch that [`Rules::subtree`](crate::Rules::subtree) kept.
    ValuesOutsideSubtree,
}

impl fmt::Display for Omission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnnamedTensor(path) => {
                write!(f, "`{}`, a tensor that `state_dict()` leaves out", Escaped(path))?;
                // As with a warning, the alternate form leaves the cure to a program that has its own words for it.
                f.write_str(if f.alternate() { "" } else { "; to keep it, use `OpenOptions::all_tensors(true)`" })
            }
            Self::Values => f.write_str("the values that are not tensors"),
            Self::ValuesForPyTorch => {
                f.write_str("the other values, for PyTorch, which will see one flat dict of tensors")
            }
            Self::ValuesOutsideSubtree => f.write_str("the values outside the subtree"),
            Self::Metadata => f.write_str("the metadata"),
            Self::Ids => f.write_str("the parameter ids"),
            Self::LargeValue(path) => write!(f, "`{}`, a value too large for the header", Escaped(path)),
        }
    }
}

/// A moment in the writing of one tensor.
pub(crate) enum Edge {
    Before,
    After { crc: u32 },
}

pub(crate) struct Output<'a> {
    /// None in a dry run, which only counts.
    sink: Option<&'a mut dyn Sink>,
    report: &'a dyn Fn(Progress) -> Result<()>,
    pub(crate) saved: Saved,
}

impl<'a> Output<'a> {
    pub(crate) fn new(sink: Option<&'a mut dyn Sink>, report: &'a dyn Fn(Progress) -> Result<()>) -> Self {
        Self { sink, report, saved: Saved::default() }
    }

    pub(crate) fn position(&self) -> u64 {
        self.saved.bytes
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.saved.bytes += bytes.len() as u64;
        self.sink.as_mut().map_or(Ok(()), |sink| sink.append(bytes))
    }

    /// Writes zeros up to the next multiple of `alignment`, which is at most 256.
    fn pad_to(&mut self, alignment: u64) -> Result<()> {
        self.write(&[0; 256][..(self.saved.bytes.next_multiple_of(alignment) - self.saved.bytes) as usize])
    }

    /// Writes a whole file: the index, then the tensors' values, each from a multiple of `alignment`.
    ///
    /// `index` is given each tensor's CRC: zeros at first, and the real ones once the tensors have gone by.
    pub(crate) fn write_indexed(
        &mut self,
        tensors: &[&Tensor],
        alignment: u64,
        mut index: impl FnMut(&[u32]) -> Result<Vec<u8>>,
    ) -> Result<()> {
        let mut crcs = vec![0; tensors.len()];
        self.write(&index(&crcs)?)?;
        self.write_framed(tensors, |output, number, edge| match edge {
            Edge::Before => output.pad_to(alignment),
            Edge::After { crc } => {
                crcs[number] = crc;
                Ok(())
            }
        })?;
        let Some(sink) = &mut self.sink else { return Ok(()) };
        let index = index(&crcs)?;
        self.saved.index = (index.len() as u64, crc32fast::hash(&index));
        sink.rewrite_start(&index)
    }

    /// Streams the tensors' values, and lets `frame` write before and after each, given its index.
    pub(crate) fn write_framed(
        &mut self,
        tensors: &[&Tensor],
        mut frame: impl FnMut(&mut Self, usize, Edge) -> Result<()>,
    ) -> Result<()> {
        self.saved
            .decoded
            .extend(tensors.iter().filter(|tensor| tensor.is_decoded()).map(|tensor| tensor.name().into()));
        if self.sink.is_none() {
            return tensors.iter().enumerate().try_for_each(|(index, tensor)| {
                frame(self, index, Edge::Before)?;
                self.saved.bytes += tensor.byte_len();
                frame(self, index, Edge::After { crc: 0 })
            });
        }
        let mut progress = Progress { done: 0, total: tensors.iter().map(|tensor| tensor.byte_len()).sum() };
        let mut crc = Hasher::new();
        let losses = read::stream(tensors, Coverage::WholeStorages, |Chunk { index, start, bytes }| {
            if start == 0 {
                frame(self, index, Edge::Before)?;
            }
            self.write(bytes)?;
            crc.update(bytes);
            if start + bytes.len() as u64 == tensors[index].byte_len() {
                frame(self, index, Edge::After { crc: core::mem::take(&mut crc).finalize() })?;
            }
            progress.done += bytes.len() as u64;
            (self.report)(progress)
        })?;
        self.saved.overflows += losses.overflows;
        self.saved.zeroed.extend(losses.zeroed());
        Ok(())
    }
}

/// Refuses, before anything is written, a tensor that has no data or whose type the format lacks. For such a type,
/// `holds` gives the one to cast to, if there is one.
pub(crate) fn check_dtypes(
    checkpoint: &Checkpoint,
    format: Format,
    holds: impl Fn(DType) -> Result<(), Option<DType>>,
) -> Result<()> {
    for tensor in checkpoint.tensors() {
        tensor.check_readable().map_err(|error| checkpoint.blame(error))?;
        let dtype = tensor.dtype;
        let refusal = match holds(dtype) {
            Ok(()) => continue,
            Err(Some(instead)) => {
                unsupported!("{format} can't hold {dtype} values").with_remedy(Remedy::Cast(dtype, instead))
            }
            Err(None) => {
                unsupported!("{format} can't hold {dtype} values; leave the tensor out, or choose another format")
            }
        };
        return Err(refusal.at_tensor(&tensor.name));
    }
    Ok(())
}
