//! Types in which four bits choose one of sixteen unevenly spaced levels, which a scale then multiplies.

use super::{
    Single,
    packing::{bits_at, groups, half_at},
};

type Levels = [i8; 16];

const NON_LINEAR: Levels = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// Twice the values of a 4-bit float. ggml keeps them as integers, so there is no negative zero.
const DOUBLED_E2M1: Levels = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

#[inline(always)]
pub(crate) fn iq4_nl(block: &[u8; 18], values: &mut [Single; 32]) {
    fill_levels(values, &block[2..], &NON_LINEAR, half_at(block, 0));
}

#[inline(always)]
pub(crate) fn iq4_xs(block: &[u8; 136], values: &mut [Single; 256]) {
    let scale = half_at(block, 0);
    for (group, values) in groups::<32>(values) {
        let group_scale = (bits_at::<2>(&block[2..], group) << 4) | bits_at::<4>(&block[4..], group);
        fill_levels(values, &block[8 + 16 * group..], &NON_LINEAR, scale * (f32::from(group_scale) - 32.0));
    }
}

#[inline(always)]
pub(crate) fn mxfp4(block: &[u8; 17], values: &mut [Single; 32]) {
    fill_levels(values, &block[1..], &DOUBLED_E2M1, half_of_e8m0(block[0]));
}

#[inline(always)]
pub(crate) fn nvfp4(block: &[u8; 36], values: &mut [Single; 64]) {
    for (group, values) in groups::<16>(values) {
        fill_levels(values, &block[4 + 8 * group..], &DOUBLED_E2M1, half_of_unsigned_e4m3(block[group]));
    }
}

/// The low codes of the first `N / 2` bytes give the first half of the values, and their high codes the second.
#[inline(always)]
fn fill_levels<const N: usize>(values: &mut [Single; N], packed: &[u8], levels: &Levels, scale: f32) {
    let scaled = levels.map(|level| (scale * f32::from(level)).to_le_bytes());
    for (index, byte) in packed[..N / 2].iter().enumerate() {
        values[index] = scaled[usize::from(byte & 0xf)];
        values[N / 2 + index] = scaled[usize::from(byte >> 4)];
    }
}

/// 2 to the power of `code - 128`. ggml has no NaN among these.
#[inline(always)]
fn half_of_e8m0(code: u8) -> f32 {
    let bits = match code {
        0 | 1 => 1 << (21 + code),
        _ => u32::from(code - 1) << 23,
    };
    f32::from_bits(bits)
}

/// ggml ignores the sign bit, and takes the code of NaN for zero.
#[inline(always)]
fn half_of_unsigned_e4m3(code: u8) -> f32 {
    let (exponent, mantissa) = (u32::from((code >> 3) & 0xf), code & 7);
    if code == 0x7f {
        0.0
    } else if exponent == 0 {
        f32::from(mantissa) / 1024.0
    } else {
        f32::from_bits(((exponent + 127 - 8) << 23) | (u32::from(mantissa) << 20))
    }
}
