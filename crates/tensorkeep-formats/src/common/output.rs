//! A file being written from front to back.

use alloc::{string::String, vec, vec::Vec};

use crc32fast::Hasher;
use tensorkeep_core::{
    base::{DType, Policy, Progress, Remedy, Result, Warning, unsupported},
    io::Sink,
    tensor::{
        Tensor,
        read::{self, Chunk, Coverage},
    },
};

use crate::{Contents, Format};

/// What writing one file did.
#[derive(Default)]
pub struct Written {
    pub bytes: u64,
    pub warnings: Vec<Warning>,
    /// How many finite values a cast was allowed to put out of range.
    pub overflows: u64,
    /// The quantized or sparse tensors that were written as their dense, dequantized values.
    pub decoded: Vec<String>,
    /// The length and CRC of the index at the start of the file.
    pub index: (u64, u32),
}

/// A moment in the writing of one tensor.
pub(crate) enum Edge {
    Before,
    After { crc: u32 },
}

pub struct Output<'a> {
    /// None in a dry run, which only counts.
    sink: Option<&'a mut dyn Sink>,
    /// A writer adds its warnings before its tensors, and they are checked against this before any is read.
    policy: Policy,
    report: &'a dyn Fn(Progress) -> Result<()>,
    pub written: Written,
}

impl<'a> Output<'a> {
    pub fn new(sink: Option<&'a mut dyn Sink>, policy: Policy, report: &'a dyn Fn(Progress) -> Result<()>) -> Self {
        Self { sink, policy, report, written: Written::default() }
    }

    pub(crate) fn position(&self) -> u64 {
        self.written.bytes
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.written.bytes += bytes.len() as u64;
        self.sink.as_mut().map_or(Ok(()), |sink| sink.append(bytes))
    }

    /// Writes zeros up to the next multiple of `alignment`, which is at most 256.
    fn pad_to(&mut self, alignment: u64) -> Result<()> {
        self.write(&[0; 256][..(self.written.bytes.next_multiple_of(alignment) - self.written.bytes) as usize])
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
        self.written.index = (index.len() as u64, crc32fast::hash(&index));
        sink.rewrite_start(&index)
    }

    /// Writes a whole file of `header` and the tensors' values, each padded to a multiple of `alignment`.
    pub fn write_padded(&mut self, header: &[u8], tensors: &[&Tensor], alignment: u64) -> Result<()> {
        self.write(header)?;
        self.write_framed(tensors, |output, _, _| output.pad_to(alignment))
    }

    /// Streams the tensors' values, and lets `frame` write before and after each, given its index.
    pub(crate) fn write_framed(
        &mut self,
        tensors: &[&Tensor],
        mut frame: impl FnMut(&mut Self, usize, Edge) -> Result<()>,
    ) -> Result<()> {
        self.policy.check(&self.written.warnings)?;
        let decoded = tensors.iter().filter(|tensor| tensor.is_decoded());
        self.written.decoded.extend(decoded.map(|tensor| tensor.name().into()));
        if self.sink.is_none() {
            return tensors.iter().enumerate().try_for_each(|(index, tensor)| {
                frame(self, index, Edge::Before)?;
                self.written.bytes += tensor.byte_len();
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
        self.written.overflows += losses.overflows();
        self.written.warnings.extend(losses.warnings());
        Ok(())
    }
}

/// Refuses, before anything is written, a tensor that has no data or whose type the format lacks. For such a type,
/// `holds` gives the one to cast to, if there is one.
pub(crate) fn check_dtypes(
    checkpoint: &Contents,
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
