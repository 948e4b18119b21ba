//! Changes to elements in place that keep their type.

use crate::dtype::DType;

const SIGN: u8 = 0x80;

/// The two halves of a complex number swap separately.
pub(crate) fn swap_bytes(dtype: DType, bytes: &mut [u8]) {
    fn reverse_each<const WIDTH: usize>(bytes: &mut [u8]) {
        bytes.as_chunks_mut::<WIDTH>().0.iter_mut().for_each(|element| element.reverse());
    }
    match dtype.component().width() {
        2 => reverse_each::<2>(bytes),
        4 => reverse_each::<4>(bytes),
        8 => reverse_each::<8>(bytes),
        _ => {}
    }
}

pub(crate) fn conjugate(dtype: DType, bytes: &mut [u8]) {
    if dtype.is_complex() {
        flip_signs(dtype.width(), bytes);
    }
}

pub(crate) fn negate(dtype: DType, bytes: &mut [u8]) {
    let width = dtype.component().width();
    if dtype.component().is_float() {
        return flip_signs(width, bytes);
    }
    for element in bytes.chunks_exact_mut(width) {
        let mut wide = [0; 8];
        wide[..width].copy_from_slice(element);
        element.copy_from_slice(&u64::from_le_bytes(wide).wrapping_neg().to_le_bytes()[..width]);
    }
}

fn flip_signs(width: usize, bytes: &mut [u8]) {
    bytes.iter_mut().skip(width - 1).step_by(width).for_each(|last| *last ^= SIGN);
}
