//! NEON loops, for the work that the compiler doesn't vectorize by itself. Every 64-bit Arm processor has NEON.
#![allow(unsafe_code)]

use core::{arch::aarch64::*, array, mem::transmute};

use bytemuck::cast;

use crate::base::DType;

/// Casts whole vectors between `F16` and `F32`. Returns the elements done, and how many overflowed.
pub(super) fn cast_halves(from: DType, to: DType, input: &[u8], output: &mut [u8]) -> (usize, u64) {
    let done = input.len() / from.width() / 4 * 4;
    // SAFETY: this module is compiled only for targets with NEON.
    unsafe {
        match (from, to) {
            (DType::F16, DType::F32) => (done, widen(input, output)),
            (DType::F32, DType::F16) => (done, narrow(input, output)),
            _ => (0, 0),
        }
    }
}

#[target_feature(enable = "neon")]
fn widen(input: &[u8], output: &mut [u8]) -> u64 {
    for (&halves, singles) in input.as_chunks::<8>().0.iter().zip(output.as_chunks_mut::<16>().0) {
        // SAFETY: any 8 bytes are four halves. The safe intrinsic for this asks for `fp16`, which converting doesn't.
        *singles = cast(vcvt_f32_f16(unsafe { transmute::<[u8; 8], float16x4_t>(halves) }));
    }
    0
}

#[target_feature(enable = "neon")]
fn narrow(input: &[u8], output: &mut [u8]) -> u64 {
    /// The least magnitude that rounds to infinity.
    const TOO_LARGE: f32 = 65520.0;
    let mut overflows = vdupq_n_u32(0);
    for (&singles, halves) in input.as_chunks::<16>().0.iter().zip(output.as_chunks_mut::<8>().0) {
        let singles = cast(singles);
        // SAFETY: four halves are 8 bytes.
        *halves = unsafe { transmute::<float16x4_t, [u8; 8]>(vcvt_f16_f32(singles)) };
        let large = vcageq_f32(singles, vdupq_n_f32(TOO_LARGE));
        let finite = vcaltq_f32(singles, vdupq_n_f32(f32::INFINITY));
        overflows = vsubq_u32(overflows, vandq_u32(large, finite));
    }
    vaddlvq_u32(overflows)
}

/// The transpose of an 8 by 8 tile of 4-byte elements: that of each quarter, with two of them swapped.
#[inline]
#[target_feature(enable = "neon")]
pub(super) fn transpose_words(rows: [[[u8; 4]; 8]; 8]) -> [[[u8; 4]; 8]; 8] {
    let rows: [[uint32x4_t; 2]; 8] = cast(rows);
    // Interleaving rows that lie half the height apart, as often as the height halves, transposes.
    let zip = |[a, b, c, d]: [uint32x4_t; 4]| [vzip1q_u32(a, c), vzip2q_u32(a, c), vzip1q_u32(b, d), vzip2q_u32(b, d)];
    let quarter = |top: usize, side: usize| zip(zip(array::from_fn(|row| rows[top + row][side])));
    let quarters = [[quarter(0, 0), quarter(4, 0)], [quarter(0, 1), quarter(4, 1)]];
    let lines: [[uint32x4_t; 2]; 8] = array::from_fn(|line| quarters[line / 4].map(|quarter| quarter[line % 4]));
    cast(lines)
}

/// The transpose of an 8 by 8 tile of 2-byte elements.
#[inline]
#[target_feature(enable = "neon")]
pub(super) fn transpose_halves(rows: [[[u8; 2]; 8]; 8]) -> [[[u8; 2]; 8]; 8] {
    let zip = |rows: [uint16x8_t; 8]| -> [uint16x8_t; 8] {
        array::from_fn(|line| {
            let (upper, lower) = (rows[line / 2], rows[line / 2 + 4]);
            if line % 2 == 0 { vzip1q_u16(upper, lower) } else { vzip2q_u16(upper, lower) }
        })
    };
    cast(zip(zip(zip(cast(rows)))))
}
