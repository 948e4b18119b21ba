//! The IQ types of one to three bits, in which an index chooses several values at once from a code book.
//!
//! A block is 32 runs of eight values. The code books of IQ2 and IQ3 hold magnitudes, and a run has its own signs.

use half::f16;

use super::{
    Single, code_books,
    packing::{bits_at, fill, groups, half_at, spread_bits, u16_at, u32_at},
};

/// How far IQ1 moves all the values of a run, up or down, from the code book's -1, 0 and 1.
const IQ1_SHIFT: f32 = 0.125;

#[inline(always)]
pub(crate) fn iq2_xxs(block: &[u8; 66], values: &mut [Single; 256]) {
    let scale = half_at(block, 0);
    for (group, values) in groups::<32>(values) {
        let (indexes, signs_and_scale) = (&block[2 + 8 * group..], u32_at(block, 6 + 8 * group));
        let scale = scale * (0.5 + (signs_and_scale >> 28) as f32) * 0.25;
        for (run, values) in groups::<8>(values) {
            let magnitudes = code_books::IQ2_XXS[usize::from(indexes[run])];
            fill_signed(values, magnitudes, even_signs(signs_and_scale >> (7 * run)), scale);
        }
    }
}

#[inline(always)]
pub(crate) fn iq2_xs(block: &[u8; 74], values: &mut [Single; 256]) {
    let scale = half_at(block, 0);
    for (run, values) in groups::<8>(values) {
        let scale = scale * (0.5 + f32::from(bits_at::<4>(&block[66..], run / 2))) * 0.25;
        let signs_and_index = u16_at(block, 2 + 2 * run);
        let magnitudes = code_books::IQ2_XS[usize::from(signs_and_index & 0x1ff)];
        fill_signed(values, magnitudes, even_signs(u32::from(signs_and_index >> 9)), scale);
    }
}

#[inline(always)]
pub(crate) fn iq2_s(block: &[u8; 82], values: &mut [Single; 256]) {
    let scale = half_at(block, 0);
    for (run, values) in groups::<8>(values) {
        let scale = scale * (0.5 + f32::from(bits_at::<4>(&block[74..], run / 2))) * 0.25;
        let index = wide_index(bits_at::<2>(&block[66..], run), block[2 + run]);
        fill_signed(values, code_books::IQ2_S[index], block[34 + run], scale);
    }
}

#[inline(always)]
pub(crate) fn iq3_xxs(block: &[u8; 98], values: &mut [Single; 256]) {
    let scale = half_at(block, 0);
    let entry = |number: usize| code_books::IQ3_XXS[usize::from(block[2 + number])];
    for (group, values) in groups::<32>(values) {
        let signs_and_scale = u32_at(block, 66 + 4 * group);
        let scale = scale * (0.5 + (signs_and_scale >> 28) as f32) * 0.5;
        for (run, values) in groups::<8>(values) {
            let first = 8 * group + 2 * run;
            let magnitudes = bytemuck::cast([entry(first), entry(first + 1)]);
            fill_signed(values, magnitudes, even_signs(signs_and_scale >> (7 * run)), scale);
        }
    }
}

#[inline(always)]
pub(crate) fn iq3_s(block: &[u8; 110], values: &mut [Single; 256]) {
    let scale = half_at(block, 0);
    let entry = |number| code_books::IQ3_S[wide_index(bits_at::<1>(&block[66..], number), block[2 + number])];
    for (run, values) in groups::<8>(values) {
        let scale = scale * f32::from(2 * bits_at::<4>(&block[106..], run / 4) + 1);
        let magnitudes = bytemuck::cast([entry(2 * run), entry(2 * run + 1)]);
        fill_signed(values, magnitudes, block[74 + run], scale);
    }
}

#[inline(always)]
pub(crate) fn iq1_s(block: &[u8; 50], values: &mut [Single; 256]) {
    let scale = half_at(block, 0);
    for (group, values) in groups::<32>(values) {
        // From the lowest bit: three more bits of each of four indexes, three of scale, and the shift's sign.
        let fields = u16_at(block, 34 + 2 * group);
        let scale = scale * f32::from(2 * ((fields >> 12) & 7) + 1);
        for (run, values) in groups::<8>(values) {
            let index = wide_index((fields >> (3 * run)) as u8 & 7, block[2 + 4 * group + run]);
            fill_shifted(values, index, fields >> 15 == 1, scale);
        }
    }
}

#[inline(always)]
pub(crate) fn iq1_m(block: &[u8; 56], values: &mut [Single; 256]) {
    // Each of four words holds four 3-bit scales, and above them a quarter of the block's own scale.
    let word = |number: usize| u16_at(block, 48 + 2 * number);
    let mut scale_bits = 0;
    for number in 0..4 {
        scale_bits |= (word(number) >> 12) << (4 * number);
    }
    let scale = f16::from_bits(scale_bits).to_f32();
    for (run, values) in groups::<8>(values) {
        let group_scale = (word(run / 8) >> (3 * (run / 2 % 4))) & 7;
        let sign_and_index = bits_at::<4>(&block[32..], run);
        let index = wide_index(sign_and_index & 7, block[run]);
        fill_shifted(values, index, sign_and_index >> 3 == 1, scale * f32::from(2 * group_scale + 1));
    }
}

#[inline(always)]
fn wide_index(high: u8, low: u8) -> usize {
    usize::from(u16::from_le_bytes([low, high]))
}

/// Eight signs from the low seven bits: the last one makes the number of negative values even.
#[inline(always)]
fn even_signs(bits: u32) -> u8 {
    const ALL: [u8; 128] = {
        let mut all = [0; 128];
        let mut stored = 0u8;
        while stored < 128 {
            all[stored as usize] = stored | ((stored.count_ones() as u8 % 2) << 7);
            stored += 1;
        }
        all
    };
    ALL[bits as usize % 128]
}

/// A set bit in `signs` makes its value negative.
#[inline(always)]
fn fill_signed(values: &mut [Single; 8], magnitudes: [u8; 8], signs: u8, scale: f32) {
    // Two's complement, of all eight bytes at once. No magnitude is zero, so nothing carries into the next byte.
    let is_negative = spread_bits(signs);
    let levels = (u64::from_le_bytes(magnitudes) ^ (is_negative * 0xff)) + is_negative;
    fill(values, &levels.to_le_bytes(), |level| scale * f32::from(level.cast_signed()));
}

#[inline(always)]
fn fill_shifted(values: &mut [Single; 8], index: usize, is_down: bool, scale: f32) {
    let shift = f32::from_bits(IQ1_SHIFT.to_bits() | (u32::from(is_down) << 31));
    fill(values, &code_books::IQ1[index], |level| scale * (f32::from(level.cast_signed()) + shift));
}
