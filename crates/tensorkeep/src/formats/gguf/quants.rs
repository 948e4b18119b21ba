//! The layout and arithmetic of each block type that is decoded.
//!
//! A value is a small integer code times a scale, with an offset in some types. The K types divide a block into groups,
//! whose own scales and offsets are codes in turn. Operations keep ggml's order, so that results agree to the bit.

use half::f16;

pub(super) fn q4_0(block: &[u8], values: &mut [f32]) {
    let (scale, codes) = (half(block, 0), unpack::<32, 4, 16>(&block[2..]));
    fill(values, &codes, |code| scale * (code - 8.0));
}

pub(super) fn q4_1(block: &[u8], values: &mut [f32]) {
    let (scale, offset, codes) = (half(block, 0), half(block, 2), unpack::<32, 4, 16>(&block[4..]));
    fill(values, &codes, |code| scale * code + offset);
}

pub(super) fn q5_0(block: &[u8], values: &mut [f32]) {
    let scale = half(block, 0);
    let codes = join(unpack::<32, 1, 1>(&block[2..]), unpack::<32, 4, 16>(&block[6..]), 4);
    fill(values, &codes, |code| scale * (code - 16.0));
}

pub(super) fn q5_1(block: &[u8], values: &mut [f32]) {
    let (scale, offset) = (half(block, 0), half(block, 2));
    let codes = join(unpack::<32, 1, 1>(&block[4..]), unpack::<32, 4, 16>(&block[8..]), 4);
    fill(values, &codes, |code| scale * code + offset);
}

pub(super) fn q8_0(block: &[u8], values: &mut [f32]) {
    let scale = half(block, 0);
    fill(values, bytemuck::cast_slice::<u8, i8>(&block[2..]), |code| scale * code);
}

pub(super) fn q2_k(block: &[u8], values: &mut [f32]) {
    let (codes, scale, offset) = (unpack::<256, 2, 32>(&block[16..]), half(block, 80), half(block, 82));
    for ((values, codes), pair) in groups(values, &codes, 16).zip(&block[..16]) {
        let (scale, offset) = (scale * f32::from(pair & 0xf), offset * f32::from(pair >> 4));
        fill(values, codes, |code| scale * code - offset);
    }
}

pub(super) fn q3_k(block: &[u8], values: &mut [f32]) {
    let codes = join(unpack::<256, 1, 32>(block), unpack::<256, 2, 32>(&block[32..]), 2);
    let group_scales = join(unpack::<16, 2, 4>(&block[104..]), unpack::<16, 4, 8>(&block[96..]), 4);
    let scale = half(block, 108);
    for ((values, codes), group_scale) in groups(values, &codes, 16).zip(group_scales) {
        let scale = scale * (f32::from(group_scale) - 32.0);
        fill(values, codes, |code| scale * (code - 4.0));
    }
}

pub(super) fn q4_k(block: &[u8], values: &mut [f32]) {
    fill_groups_of_32(block, &unpack::<256, 4, 32>(&block[16..]), values);
}

pub(super) fn q5_k(block: &[u8], values: &mut [f32]) {
    let codes = join(unpack::<256, 1, 32>(&block[16..]), unpack::<256, 4, 32>(&block[48..]), 4);
    fill_groups_of_32(block, &codes, values);
}

pub(super) fn q6_k(block: &[u8], values: &mut [f32]) {
    let codes = join(unpack::<256, 2, 32>(&block[128..]), unpack::<256, 4, 64>(block), 4);
    let scale = half(block, 208);
    for ((values, codes), &group_scale) in groups(values, &codes, 16).zip(&block[192..208]) {
        let scale = scale * f32::from(group_scale as i8);
        fill(values, codes, |code| scale * (code - 32.0));
    }
}

/// Q4_K and Q5_K start alike: a scale, an offset, and twelve bytes that hold six bits of each for eight groups.
fn fill_groups_of_32(block: &[u8], codes: &[u8; 256], values: &mut [f32]) {
    let (scale, offset, packed) = (half(block, 0), half(block, 2), &block[4..16]);
    for (group, (values, codes)) in groups(values, codes, 32).enumerate() {
        let (scale_byte, offset_byte, shared) = (packed[group % 4], packed[4 + group % 4], packed[8 + group % 4]);
        // The last four groups take their top two bits from what the first four leave over.
        let (group_scale, group_offset) = match group {
            0..4 => (scale_byte & 0x3f, offset_byte & 0x3f),
            _ => ((scale_byte >> 6 << 4) | (shared & 0xf), (offset_byte >> 6 << 4) | (shared >> 4)),
        };
        let (scale, offset) = (scale * f32::from(group_scale), offset * f32::from(group_offset));
        fill(values, codes, |code| scale * code - offset);
    }
}

fn half(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32()
}

/// `N` codes of `BITS` bits. Each `RUN` bytes hold `RUN` codes in their lowest bits, the next `RUN` above, and so on.
fn unpack<const N: usize, const BITS: usize, const RUN: usize>(packed: &[u8]) -> [u8; N] {
    let mut codes = [0; N];
    for (codes, run) in codes.chunks_exact_mut(RUN * 8 / BITS).zip(packed.chunks_exact(RUN)) {
        for (layer, codes) in codes.chunks_exact_mut(RUN).enumerate() {
            for (code, byte) in codes.iter_mut().zip(run) {
                *code = (byte >> (layer * BITS)) & ((1 << BITS) - 1);
            }
        }
    }
    codes
}

/// Codes whose high and low bits are stored apart.
fn join<const N: usize>(high: [u8; N], low: [u8; N], low_bits: u32) -> [u8; N] {
    std::array::from_fn(|index| (high[index] << low_bits) | low[index])
}

fn groups<'a>(values: &'a mut [f32], codes: &'a [u8], len: usize) -> impl Iterator<Item = (&'a mut [f32], &'a [u8])> {
    values.chunks_exact_mut(len).zip(codes.chunks_exact(len))
}

fn fill<Code: Copy + Into<f32>>(values: &mut [f32], codes: &[Code], value_of: impl Fn(f32) -> f32) {
    for (value, &code) in values.iter_mut().zip(codes) {
        *value = value_of(code.into());
    }
}
