//! The public ways to read tensors.

use alloc::vec::Vec;
use core::fmt;

use super::{
    announce::announce,
    fill::{self, Job},
    owned::{Ownership, read_many},
    paced::OnRead,
    tally::{Coverage, ReadRange, Tally},
};
use crate::{
    base::{Result, invalid},
    tensor::{Tensor, TensorData},
};

impl Tensor {
    /// Reads the values, and no bytes that the tensor doesn't view, bar gaps of under a page between its elements.
    ///
    /// A checksum covers a whole storage, so it is checked if the tensor views all of its storage, as most do.
    /// `Checkpoint::read_all` and a [`TensorReader`] check the others too.
    pub fn read(&self) -> Result<TensorData> {
        let mut reader = TensorReader::new();
        let data = reader.read(&[self])?.remove(0);
        reader.tally.settle(self.coverage_alone())?;
        Ok(data)
    }

    /// Like [`read`](Self::read), into memory of your own, such as a pinned buffer.
    ///
    /// `output` must be [`byte_len`](Self::byte_len) long, and need not be aligned. After an error it holds anything.
    pub fn read_into(&self, output: &mut [u8]) -> Result<()> {
        let mut reader = TensorReader::new();
        reader.read_into(self, output)?;
        reader.tally.settle(self.coverage_alone()).map(drop)
    }

    /// A formula may read its inputs in strips or more than once, which doesn't add up to their checksums.
    fn coverage_alone(&self) -> Coverage {
        if self.is_wholly_computed() { Coverage::WholeStorages } else { Coverage::ViewedBytes }
    }
}

/// Reads tensors over several calls that check their checksums together.
///
/// One checksum can cover many tensors, as when a whole model views one storage. The reader adds up what each call has
/// seen of it, so that no byte is read twice. Trust the values only once [`finish`](Self::finish) returns `Ok`.
///
/// ```
/// # use tensorkeep::{Checkpoint, Format, TensorData, TensorReader};
/// # let mut checkpoint = Checkpoint::new();
/// # checkpoint.insert("weight", TensorData::from_vec(vec![7u8; 1000], [10, 100])?)?;
/// # let checkpoint = Checkpoint::from_bytes(checkpoint.to_bytes(Format::Safetensors)?)?;
/// let mut staging = [0; 256]; // stands for a pinned buffer
/// let mut device = Vec::new();
///
/// let mut reader = TensorReader::new();
/// for tensor in checkpoint.tensors() {
///     for start in (0..tensor.byte_len()).step_by(staging.len()) {
///         let len = staging.len().min((tensor.byte_len() - start) as usize);
///         reader.read_part_into(tensor, start, &mut staging[..len])?;
///         device.extend_from_slice(&staging[..len]);
///     }
/// }
/// reader.finish()?;
/// assert_eq!(device, [7; 1000]);
/// # Ok::<(), tensorkeep::Error>(())
/// ```
#[derive(Default)]
#[must_use = "some checksums are checked only by `finish`"]
pub struct TensorReader {
    tally: Tally,
    ownership: Ownership,
}

impl TensorReader {
    /// A reader that has read nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// A reader whose values never point into a source that is in memory or mapped.
    #[doc(hidden)]
    pub fn never_borrowing() -> Self {
        Self { ownership: Ownership::Owned, ..Self::default() }
    }

    /// Reads the values of several tensors at once, on every core. Tied tensors share their memory.
    pub fn read(&mut self, tensors: &[&Tensor]) -> Result<Vec<TensorData>> {
        read_many(tensors, self.ownership, &mut self.tally, None)
    }

    /// Like [`read`](Self::read), in steps that `on_read` hears of.
    #[doc(hidden)]
    pub fn read_paced(&mut self, tensors: &[&Tensor], on_read: OnRead<'_>) -> Result<Vec<TensorData>> {
        read_many(tensors, self.ownership, &mut self.tally, Some(on_read))
    }

    /// For a framework that writes to its weights: maps the tensors that [`read`](Self::read) would, as private pages.
    ///
    /// The others get `None`, as all do unless they were opened with `OpenOptions::mmap`. No two share any memory.
    #[cfg(feature = "std")]
    pub fn map(&mut self, tensors: &[&Tensor]) -> Result<Vec<Option<crate::io::MappedPages>>> {
        let pages = super::lent::map(tensors)?;
        let mapped = tensors.iter().zip(&pages).filter_map(|(&tensor, pages)| Some((tensor, pages.as_ref()?.as_ref())));
        super::lent::check(&mapped.collect::<Vec<_>>(), &mut self.tally, &mut |_| Ok(()))?;
        Ok(pages)
    }

    /// Fills `output`, which must be [`Tensor::byte_len`] long, with the tensor's row-major, little-endian values.
    pub fn read_into(&mut self, tensor: &Tensor, output: &mut [u8]) -> Result<()> {
        if output.len() as u64 != tensor.byte_len() {
            let misfit = invalid!("it has {} bytes, and the buffer {}", tensor.byte_len(), output.len());
            return Err(misfit.at_tensor(tensor.name()));
        }
        self.read_part_into(tensor, 0, output)
    }

    /// Fills `output` from byte `start` of the tensor's values. The part must be whole elements inside the tensor.
    ///
    /// A remote tensor is fetched ahead from the moment that its first part is read.
    pub fn read_part_into(&mut self, tensor: &Tensor, start: u64, output: &mut [u8]) -> Result<()> {
        self.read_parts_into([(tensor, start, output)])
    }

    /// Like [`read_part_into`](Self::read_part_into) for several at once, which keeps every core busy.
    pub fn read_parts_into<'a>(
        &mut self,
        parts: impl IntoIterator<Item = (&'a Tensor, u64, &'a mut [u8])>,
    ) -> Result<()> {
        let mut jobs = Vec::new();
        for (tensor, start, output) in parts {
            let end = start.saturating_add(output.len() as u64);
            let width = tensor.dtype().width() as u64;
            if end > tensor.byte_len() || !start.is_multiple_of(width) || !end.is_multiple_of(width) {
                let misfit = invalid!("bytes {start}..{end} are not whole elements of its {} bytes", tensor.byte_len());
                return Err(misfit.at_tensor(tensor.name()));
            }
            if start == 0 {
                announce(tensor);
            }
            jobs.push(Job { tensor, start, output, is_fresh: false });
        }
        self.tally.merge(fill::run(&mut jobs)?)
    }

    /// For processes that each read a share of the same tensors, to [`adopt`](Self::adopt) from each other.
    #[doc(hidden)]
    pub fn ranges(&self) -> Vec<ReadRange> {
        self.tally.ranges()
    }

    /// Takes the checksums of what others have read, so that [`finish`](Self::finish) need not read it again.
    #[doc(hidden)]
    pub fn adopt(&mut self, ranges: &[ReadRange]) {
        self.tally.adopt(ranges);
    }

    /// Like [`finish`](Self::finish), but reads no more, and so checks only the storages that were read whole.
    pub fn finish_viewed(self) -> Result<u64> {
        Ok(self.tally.settle(Coverage::ViewedBytes)?.overflows())
    }

    /// Checks every storage that was read from, and reads for that whatever no call has read of it.
    ///
    /// A cast that overflowed or turned most of a tensor to zero is an error, unless the tensor's checkpoint allows
    /// it. Then this returns how many values overflowed.
    pub fn finish(self) -> Result<u64> {
        Ok(self.settle()?.overflows())
    }

    /// Like [`finish`](Self::finish), with all that the casts lost.
    #[doc(hidden)]
    pub fn settle(self) -> Result<super::losses::CastLosses> {
        self.tally.settle(Coverage::WholeStorages)
    }
}

impl fmt::Debug for TensorReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TensorReader").finish_non_exhaustive()
    }
}
