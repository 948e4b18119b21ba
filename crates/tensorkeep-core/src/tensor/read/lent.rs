//! Values that are used where they lie, in memory or in a mapped file, and so are only checked.

#[cfg(feature = "std")]
use alloc::vec::Vec;

use super::{fill::TASK, paced::OnRead, tally::Tally};
#[cfg(feature = "std")]
use crate::io::{MappedPages, Wanted, map_all};
use crate::{
    base::Result,
    tensor::{Body, Tensor, View},
};

/// Bytes between reports of progress.
const STEP: usize = 64 << 20;

/// A tensor that is [stored plainly](Tensor::stored_plainly), and its bytes.
pub(super) type Lent<'a> = (&'a Tensor, &'a [u8]);

impl Tensor {
    /// Whether it could be used where it lies, if only it were aligned there.
    #[doc(hidden)]
    pub fn is_misaligned(&self) -> bool {
        let Some(window) = self.stored_plainly().filter(|window| window.len() > 0) else { return false };
        #[cfg(feature = "std")]
        if let Ok(Some((_, start))) = window.mappable() {
            return !start.is_multiple_of(self.map_alignment());
        }
        window.as_bytes().is_some_and(|bytes| !bytes.as_ptr().addr().is_multiple_of(self.dtype.component().width()))
    }

    /// Whether it is stored plainly in a file that was opened with `mmap`.
    #[cfg(feature = "std")]
    #[doc(hidden)]
    pub fn may_be_mapped(&self) -> bool {
        self.stored_plainly().is_some_and(|window| window.map_permit().is_some())
    }

    /// PyTorch wants a complex number aligned as a whole.
    #[cfg(feature = "std")]
    fn map_alignment(&self) -> u64 {
        self.dtype.width() as u64
    }
}

/// The pages of each tensor that can be mapped, not yet checked.
#[cfg(feature = "std")]
pub(super) fn map(tensors: &[&Tensor]) -> Result<Vec<Option<MappedPages>>> {
    let mut wanted = Vec::new();
    for (place, tensor) in tensors.iter().enumerate() {
        if let Some(window) = tensor.stored_plainly().filter(|window| window.map_permit().is_some()) {
            wanted.push(Wanted { place, window, alignment: tensor.map_alignment() });
        }
    }
    let mut pages: Vec<_> = tensors.iter().map(|_| None).collect();
    map_all(wanted, &mut pages)?;
    Ok(pages)
}

/// Counts the bytes towards their checksums, on every core. Those that have none are not touched.
pub(super) fn check(mut lent: &[Lent<'_>], tally: &mut Tally, on_read: OnRead<'_>) -> Result<()> {
    while !lent.is_empty() {
        let (mut count, mut bytes) = (0, 0);
        while count < lent.len() && bytes < STEP {
            bytes += lent[count].1.len();
            count += 1;
        }
        let (step, rest) = lent.split_at(count);
        tally.merge(tally_of(step)?)?;
        on_read(bytes as u64)?;
        lent = rest;
    }
    Ok(())
}

fn tally_of(lent: &[Lent<'_>]) -> Result<Tally> {
    if lent.len() > 1 && lent.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() > TASK {
        let (front, back) = lent.split_at(lent.len() / 2);
        return Tally::of_both(|| tally_of(front), || tally_of(back));
    }
    let mut tally = Tally::default();
    for &(tensor, bytes) in lent {
        if let Body::View(view) = &tensor.unpacked().body {
            tally.merge(tally_of_part(tensor, view, view.offset, bytes)?)?;
        }
        if tensor.is_share {
            tally.forget(&tensor.name);
        }
    }
    Ok(tally)
}

fn tally_of_part(tensor: &Tensor, view: &View, offset: u64, bytes: &[u8]) -> Result<Tally> {
    if bytes.len() > TASK && tensor.has_checksum() {
        let (front, back) = bytes.split_at(bytes.len() / 2);
        let back_offset = offset + front.len() as u64;
        return Tally::of_both(
            || tally_of_part(tensor, view, offset, front),
            || tally_of_part(tensor, view, back_offset, back),
        );
    }
    let mut tally = Tally::default();
    tally.record(&view.storage, &tensor.name, offset, bytes)?;
    Ok(tally)
}
