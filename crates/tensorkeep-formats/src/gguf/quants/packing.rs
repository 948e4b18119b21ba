//! The ways in which blocks pack their numbers, and the loop that turns codes into values.

use half::f16;

use super::Single;

#[inline(always)]
pub(super) fn u16_at(block: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([block[at], block[at + 1]])
}

#[inline(always)]
pub(super) fn u32_at(block: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([block[at], block[at + 1], block[at + 2], block[at + 3]])
}

#[inline(always)]
pub(super) fn half_at(block: &[u8], at: usize) -> f32 {
    f16::from_bits(u16_at(block, at)).to_f32()
}

/// Code number `index` of those of `BITS` bits that fill `packed` from its lowest bit on.
#[inline(always)]
pub(super) fn bits_at<const BITS: usize>(packed: &[u8], index: usize) -> u8 {
    let first_bit = index * BITS;
    (packed[first_bit / 8] >> (first_bit % 8)) & ((1 << BITS) - 1)
}

/// `N` codes of `BITS` bits. Each `RUN` bytes hold `RUN` codes in their lowest bits, the next `RUN` above, and so on.
#[inline(always)]
pub(super) fn unpack<const N: usize, const BITS: usize, const RUN: usize>(packed: &[u8]) -> [u8; N] {
    let mut codes = [0; N];
    let layers = 8 / BITS;
    for run in 0..N / (RUN * layers) {
        for layer in 0..layers {
            for index in 0..RUN {
                let byte = packed[run * RUN + index];
                codes[(run * layers + layer) * RUN + index] = (byte >> (layer * BITS)) & ((1 << BITS) - 1);
            }
        }
    }
    codes
}

/// Eight bytes, each 0 or 1 as the bit of its number is.
#[inline(always)]
pub(super) fn spread_bits(bits: u8) -> u64 {
    const ALL: [u64; 256] = {
        let mut all = [0; 256];
        let mut bits = 1;
        while bits < 256 {
            all[bits] = (all[bits / 2] << 8) | (bits as u64 % 2);
            bits += 1;
        }
        all
    };
    ALL[usize::from(bits)]
}

/// Codes whose high and low bits are stored apart.
#[inline(always)]
pub(super) fn join<const N: usize>(high: [u8; N], low: [u8; N], low_bits: u32) -> [u8; N] {
    let mut codes = low;
    for index in 0..N {
        codes[index] |= high[index] << low_bits;
    }
    codes
}

/// The values, divided into groups of `LEN`, each with its number.
#[inline(always)]
pub(super) fn groups<const LEN: usize>(values: &mut [Single]) -> impl Iterator<Item = (usize, &mut [Single; LEN])> {
    values.as_chunks_mut().0.iter_mut().enumerate()
}

/// Gives each value from the code in the same place.
#[inline(always)]
pub(super) fn fill<const N: usize>(values: &mut [Single; N], codes: &[u8], value_of: impl Fn(u8) -> f32) {
    let codes = &codes[..N];
    for index in 0..N {
        values[index] = value_of(codes[index]).to_le_bytes();
    }
}
