//! Telling a slow source which ranges are about to be read, so that it can fetch them ahead and together.

use alloc::vec::Vec;
use core::{cmp::Reverse, ops::Range};

use super::fill::BRIDGED_GAP;
use crate::{
    base::shape,
    io::Window,
    tensor::{Body, Computation, Content, Tensor},
};

pub(super) fn announce(tensor: &Tensor) {
    let tensor = tensor.unpacked();
    let view = match &tensor.body {
        _ if tensor.element_count() == 0 => return,
        Body::View(view) => view,
        Body::Tiles(tiles) => return tiles.iter().for_each(|tile| announce(&tile.tensor)),
        Body::Packed(_) | Body::Unreadable(_) => return,
    };
    let width = view.stored.width();
    let span = shape::span(&tensor.shape, &view.strides, width);
    let is_whole = span == view.storage.len() && tensor.element_count() as u64 * width as u64 >= span;
    // The rows that it touches, of a tensor that this one is read through.
    let share = |inner: &Tensor| {
        let row = (view.storage.len() / inner.shape.first().map_or(1, |&rows| rows as u64)).max(1);
        let rows = (view.offset / row) as usize..(view.offset + span).div_ceil(row) as usize;
        announce(&inner.slice(0, rows).unwrap_or_else(|_| inner.clone()));
    };
    match &view.storage.content {
        Content::Stored { window, .. } if window.will_read(view.offset, 0) => {
            let mut axes: Vec<_> =
                tensor.shape.iter().zip(&view.strides).filter(|&(&len, &stride)| len > 1 && stride > 0).collect();
            axes.sort_by_key(|&(_, &stride)| Reverse(stride));
            let (lens, strides): (Vec<usize>, Vec<u64>) = axes.into_iter().unzip();
            runs(window, view.offset, &lens, &strides, width);
        }
        Content::Values(inner) => share(inner),
        Content::Decoded(encoding) if is_whole => encoding.parts().iter().for_each(announce),
        Content::Computed(computation) => announce_inputs(computation, view.offset..view.offset + span),
        Content::Deferred(deferred) if is_whole => deferred.announce(),
        Content::Deferred(deferred) => deferred.tensor().into_iter().for_each(share),
        _ => {}
    }
}

/// What a formula reads to make these bytes of its result.
///
/// A streamed input's rows are taken to be in step with the result. They are announced a band at a time, taking turns
/// with the other inputs, since that is the order in which they are read.
fn announce_inputs(computation: &Computation, bytes: Range<u64>) {
    const BAND: u64 = 8 << 20;
    let inputs = || computation.inputs.iter().zip(&computation.is_held);
    inputs().filter(|(_, is_held)| **is_held).for_each(|(input, _)| announce(input));

    for start in bytes.clone().step_by(BAND as usize) {
        let end = bytes.end.min(start + BAND);
        for (input, _) in inputs().filter(|(_, is_held)| !**is_held) {
            let Some(&rows) = input.shape.first() else { continue };
            let rows_before = |byte: u64| u128::from(byte) * rows as u128;
            let whole = u128::from(computation.byte_len);
            let first_row =
                if start == bytes.start { rows_before(start) / whole } else { rows_before(start).div_ceil(whole) };
            if let Ok(band) = input.slice(0, first_row as usize..rows_before(end).div_ceil(whole) as usize) {
                announce(&band);
            }
        }
    }
}

fn runs(window: &Window, offset: u64, lens: &[usize], strides: &[u64], width: usize) {
    let gap = |axis: usize| strides[axis].saturating_sub(shape::span(&lens[axis + 1..], &strides[axis + 1..], width));
    if (0..lens.len()).all(|axis| gap(axis) <= BRIDGED_GAP) {
        window.will_read(offset, shape::span(lens, strides, width));
    } else {
        (0..lens[0] as u64)
            .for_each(|index| runs(window, offset + index * strides[0], &lens[1..], &strides[1..], width));
    }
}
