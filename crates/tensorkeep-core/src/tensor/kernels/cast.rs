//! Casts, by the fastest loop that there is for each pair of types.

use super::{float8, number, vectorized};
use crate::base::DType::{self, BF16, F16, F32, F64};

/// Elements cast at a time through an `f32` copy on the stack.
const TILE: usize = 1024;

/// Casts between types of whole bytes, both real or both complex. Returns how many finite values overflowed.
pub fn cast(from: DType, to: DType, input: &[u8], output: &mut [u8]) -> u64 {
    let (from, to) = (from.component(), to.component());
    // Going through `f32` would round an `f64` twice.
    if !(from.is_float() && to.is_float()) || (from == F64 && to != F32) {
        return number::cast(from, to, input, output);
    }
    if from == F32 || to == F32 {
        return with_f32(from, to, input, output);
    }
    let mut singles = [0; 4 * TILE];
    let tiles = input.chunks(TILE * from.width()).zip(output.chunks_mut(TILE * to.width()));
    tiles
        .map(|(input, output)| {
            let singles = &mut singles[..input.len() / from.width() * 4];
            with_f32(from, F32, input, singles) + with_f32(F32, to, singles, output)
        })
        .sum()
}

fn with_f32(from: DType, to: DType, input: &[u8], output: &mut [u8]) -> u64 {
    #[cfg(all(feature = "std", target_arch = "x86_64"))]
    if let Some(avx2) = super::x86::Avx2::detect()
        && matches!((from, to), (F16 | DType::F8E4M3, F32) | (F32, F16))
    {
        let (done, overflows) = avx2.cast_halves(from, to, input, output);
        return overflows + portable(from, to, &input[done * from.width()..], &mut output[done * to.width()..]);
    }
    #[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
    if matches!((from, to), (F16, F32) | (F32, F16)) {
        let (done, overflows) = super::neon::cast_halves(from, to, input, output);
        return overflows + portable(from, to, &input[done * from.width()..], &mut output[done * to.width()..]);
    }
    vectorized(
        #[inline(always)]
        || portable(from, to, input, output),
    )
}

/// Branch-free loops, which the compiler vectorizes for whatever processor features its caller enables.
#[inline(always)]
fn portable(from: DType, to: DType, input: &[u8], output: &mut [u8]) -> u64 {
    match (from, to, float8::values(from)) {
        (_, F32, Some(values)) => map(input, output, |[code]| (values[usize::from(code)].to_le_bytes(), false)),
        (BF16, F32, _) => map(input, output, |half| ((u32::from(u16::from_le_bytes(half)) << 16).to_le_bytes(), false)),
        (F16, F32, _) => map(input, output, |half| (half::f16::from_le_bytes(half).to_f32().to_le_bytes(), false)),
        (F32, F64, _) => map(input, output, |single| (f64::from(f32::from_le_bytes(single)).to_le_bytes(), false)),
        (F64, F32, _) => map(input, output, |double| {
            let double = f64::from_le_bytes(double);
            ((double as f32).to_le_bytes(), (double as f32).is_infinite() & double.is_finite())
        }),
        (F32, F16, _) => map(input, output, |single| {
            let single = f32::from_le_bytes(single);
            let half = half::f16::from_f32(single);
            (half.to_le_bytes(), half.is_infinite() & single.is_finite())
        }),
        (F32, BF16, _) => map(input, output, |single| {
            const INFINITY: u32 = 0x7f80_0000;
            let bits = u32::from_le_bytes(single);
            let (magnitude, to_even) = (bits & !(1 << 31), 0x7fff + (bits >> 16 & 1));
            let rounded = if magnitude > INFINITY { bits | 1 << 22 } else { bits.wrapping_add(to_even) };
            (((rounded >> 16) as u16).to_le_bytes(), (INFINITY - 0x8000..INFINITY).contains(&magnitude))
        }),
        _ => number::cast(from, to, input, output),
    }
}

#[inline(always)]
fn map<const IN: usize, const OUT: usize>(
    input: &[u8],
    output: &mut [u8],
    convert: impl Fn([u8; IN]) -> ([u8; OUT], bool),
) -> u64 {
    // A narrow counter keeps the vector lanes narrow. Callers pass blocks far below its range.
    let mut overflows = 0u32;
    for (&input, output) in input.as_chunks().0.iter().zip(output.as_chunks_mut().0) {
        let (converted, overflowed) = convert(input);
        *output = converted;
        overflows += u32::from(overflowed);
    }
    overflows.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use alloc::{vec, vec::Vec};

    const FLOATS: [DType; 9] =
        [F64, F32, F16, BF16, DType::F8E4M3, DType::F8E5M2, DType::F8E4M3Fnuz, DType::F8E5M2Fnuz, DType::F8E8M0];

    /// Every pattern of the top 16 bits, over low bits that make ties and near ties.
    fn samples(dtype: DType) -> Vec<u8> {
        let tails = [0u64, 1 << 47, (1 << 47) - 1, 1 << 44, (1 << 44) + (1 << 32)];
        let patterns = (0..=0xffff_u64).map(|top| (top << 48 | tails[top as usize % 5]).to_le_bytes());
        // An odd count leaves a remainder after the last whole vector.
        patterns.skip(3).flat_map(|bytes| bytes.into_iter().skip(8 - dtype.width())).collect()
    }

    /// The values as `f64` bits, with every NaN made the same.
    fn exact(dtype: DType, bytes: &[u8]) -> Vec<u64> {
        let mut doubles = vec![0; bytes.len() / dtype.width() * 8];
        number::cast(dtype, F64, bytes, &mut doubles);
        let doubles = doubles.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes));
        doubles.map(|value| if value.is_nan() { u64::MAX } else { value.to_bits() }).collect()
    }

    #[test]
    fn fast_loops_agree_with_the_plain_cast() {
        for from in FLOATS {
            let input = samples(from);
            for to in [F32, F16, BF16, F64].into_iter().filter(|&to| to != from) {
                let run = |cast: fn(DType, DType, &[u8], &mut [u8]) -> u64| {
                    let mut output = vec![0; input.len() / from.width() * to.width()];
                    (cast(from, to, &input, &mut output), exact(to, &output))
                };
                let expected = run(number::cast);
                assert!(run(cast) == expected, "{from} to {to}");
                assert!((from != F32 && to != F32) || run(portable) == expected, "portable {from} to {to}");
            }
        }
    }
}
