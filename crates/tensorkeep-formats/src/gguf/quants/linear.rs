//! Types in which a value is a small integer code times a scale, with an offset in some.
//!
//! The K types divide a block into groups, whose own scales and offsets are codes in turn.

use super::{
    Single,
    packing::{fill, groups, half_at, join, spread_bits, unpack},
};

#[inline(always)]
pub(crate) fn q4_0(block: &[u8; 18], values: &mut [Single; 32]) {
    let scale = half_at(block, 0);
    fill(values, &unpack::<32, 4, 16>(&block[2..]), |code| scale * (f32::from(code) - 8.0));
}

#[inline(always)]
pub(crate) fn q4_1(block: &[u8; 20], values: &mut [Single; 32]) {
    let (scale, offset) = (half_at(block, 0), half_at(block, 2));
    fill(values, &unpack::<32, 4, 16>(&block[4..]), |code| scale * f32::from(code) + offset);
}

#[inline(always)]
pub(crate) fn q5_0(block: &[u8; 22], values: &mut [Single; 32]) {
    let scale = half_at(block, 0);
    fill(values, &five_bit_codes(&block[2..]), |code| scale * (f32::from(code) - 16.0));
}

#[inline(always)]
pub(crate) fn q5_1(block: &[u8; 24], values: &mut [Single; 32]) {
    let (scale, offset) = (half_at(block, 0), half_at(block, 2));
    fill(values, &five_bit_codes(&block[4..]), |code| scale * f32::from(code) + offset);
}

/// A word of the codes' top bits, then their low four.
#[inline(always)]
fn five_bit_codes(packed: &[u8]) -> [u8; 32] {
    let top_bits = [packed[0], packed[1], packed[2], packed[3]].map(|bits| spread_bits(bits).to_le_bytes());
    join(bytemuck::cast(top_bits), unpack::<32, 4, 16>(&packed[4..]), 4)
}

#[inline(always)]
pub(crate) fn q8_0(block: &[u8; 34], values: &mut [Single; 32]) {
    let scale = half_at(block, 0);
    fill(values, &block[2..], |code| scale * f32::from(code.cast_signed()));
}

#[inline(always)]
pub(crate) fn q2_k(block: &[u8; 84], values: &mut [Single; 256]) {
    let codes = unpack::<256, 2, 32>(&block[16..]);
    let (scale, offset) = (half_at(block, 80), half_at(block, 82));
    let scales_then_offsets = unpack::<32, 4, 16>(block).map(f32::from);
    for (group, values) in groups::<16>(values) {
        let (scale, offset) = (scale * scales_then_offsets[group], offset * scales_then_offsets[16 + group]);
        fill(values, &codes[16 * group..], |code| scale * f32::from(code) - offset);
    }
}

#[inline(always)]
pub(crate) fn q3_k(block: &[u8; 110], values: &mut [Single; 256]) {
    let codes = join(unpack::<256, 1, 32>(block), unpack::<256, 2, 32>(&block[32..]), 2);
    let group_scales = join(unpack::<16, 2, 4>(&block[104..]), unpack::<16, 4, 8>(&block[96..]), 4);
    let scale = half_at(block, 108);
    for (group, values) in groups::<16>(values) {
        let scale = scale * (f32::from(group_scales[group]) - 32.0);
        fill(values, &codes[16 * group..], |code| scale * (f32::from(code) - 4.0));
    }
}

#[inline(always)]
pub(crate) fn q4_k(block: &[u8; 144], values: &mut [Single; 256]) {
    fill_groups_of_32(block, &unpack::<256, 4, 32>(&block[16..]), values);
}

#[inline(always)]
pub(crate) fn q5_k(block: &[u8; 176], values: &mut [Single; 256]) {
    let codes = join(unpack::<256, 1, 32>(&block[16..]), unpack::<256, 4, 32>(&block[48..]), 4);
    fill_groups_of_32(block, &codes, values);
}

/// Q4_K and Q5_K start alike: a scale, an offset, and twelve bytes that hold six bits of each for eight groups.
#[inline(always)]
fn fill_groups_of_32(block: &[u8], codes: &[u8; 256], values: &mut [Single; 256]) {
    let (scale, offset, packed) = (half_at(block, 0), half_at(block, 2), &block[4..16]);
    for (group, values) in groups::<32>(values) {
        let (scale_byte, offset_byte, shared) = (packed[group % 4], packed[4 + group % 4], packed[8 + group % 4]);
        // The last four groups take their top two bits from what the first four leave over.
        let (group_scale, group_offset) = match group {
            0..4 => (scale_byte & 0x3f, offset_byte & 0x3f),
            _ => ((scale_byte >> 6 << 4) | (shared & 0xf), (offset_byte >> 6 << 4) | (shared >> 4)),
        };
        let (scale, offset) = (scale * f32::from(group_scale), offset * f32::from(group_offset));
        fill(values, &codes[32 * group..], |code| scale * f32::from(code) - offset);
    }
}

#[inline(always)]
pub(crate) fn q6_k(block: &[u8; 210], values: &mut [Single; 256]) {
    let codes = join(unpack::<256, 2, 32>(&block[128..]), unpack::<256, 4, 64>(block), 4);
    let scale = half_at(block, 208);
    for (group, values) in groups::<16>(values) {
        let scale = scale * f32::from(block[192 + group].cast_signed());
        fill(values, &codes[16 * group..], |code| scale * (f32::from(code) - 32.0));
    }
}

#[inline(always)]
pub(crate) fn tq1_0(block: &[u8; 54], values: &mut [Single; 256]) {
    let mut codes = [0; 256];
    unpack_ternary::<32>(&block[..32], &mut codes[..160]);
    unpack_ternary::<16>(&block[32..48], &mut codes[160..240]);
    unpack_ternary::<4>(&block[48..52], &mut codes[240..]);
    let scale = half_at(block, 52);
    fill(values, &codes, |code| scale * (f32::from(code) - 1.0));
}

/// Each byte is a fraction of 256, whose digits in base 3 are codes. All the first digits come before the second.
#[inline(always)]
fn unpack_ternary<const RUN: usize>(packed: &[u8], codes: &mut [u8]) {
    for (layer, weight) in codes.as_chunks_mut::<RUN>().0.iter_mut().zip([1u8, 3, 9, 27, 81]) {
        for index in 0..RUN {
            let fraction = packed[index].wrapping_mul(weight);
            layer[index] = ((u16::from(fraction) * 3) >> 8) as u8;
        }
    }
}

#[inline(always)]
pub(crate) fn tq2_0(block: &[u8; 66], values: &mut [Single; 256]) {
    let scale = half_at(block, 64);
    fill(values, &unpack::<256, 2, 32>(block), |code| scale * (f32::from(code) - 1.0));
}
