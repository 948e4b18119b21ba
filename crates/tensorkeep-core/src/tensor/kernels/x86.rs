//! AVX2 and F16C loops, for the work that the compiler doesn't vectorize by itself.
#![allow(unsafe_code)]

use core::{arch::x86_64::*, array};

use bytemuck::cast;

use crate::base::DType;

pub(super) const CACHE_LINE: usize = 64;

/// Proof that this processor has AVX2 and F16C.
#[derive(Clone, Copy)]
pub(super) struct Avx2(());

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c")).then_some(Self(()))
    }

    /// Runs `work`, compiled for AVX2 as far as it is inlined.
    #[inline(always)]
    pub(super) fn run<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,f16c")]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` proves the features.
        unsafe { enabled(work) }
    }

    /// Casts whole vectors to, from or by way of `F16`. Returns the elements done, and how many overflowed.
    pub(super) fn cast_halves(self, from: DType, to: DType, input: &[u8], output: &mut [u8]) -> (usize, u64) {
        let done = input.len() / from.width() / 8 * 8;
        // SAFETY: `self` proves the features.
        unsafe {
            match (from, to) {
                (DType::F16, DType::F32) => (done, widen(input, output)),
                (DType::F8E4M3, DType::F32) => (done, widen_e4m3(input, output)),
                (DType::F32, DType::F16) => (done, narrow(input, output)),
                _ => (0, 0),
            }
        }
    }
}

#[target_feature(enable = "avx2,f16c")]
fn widen(input: &[u8], output: &mut [u8]) -> u64 {
    for (&halves, singles) in input.as_chunks::<16>().0.iter().zip(output.as_chunks_mut::<32>().0) {
        *singles = cast(_mm256_cvtph_ps(cast(halves)));
    }
    0
}

/// Moved under an `F16`'s sign, a code's other bits are that number divided by 256, unless they are all ones: NaN.
#[target_feature(enable = "avx2,f16c")]
fn widen_e4m3(input: &[u8], output: &mut [u8]) -> u64 {
    const MAGNITUDE: i16 = 0x3f80;
    const NAN: i16 = 0x7e00;
    for (&codes, singles) in input.as_chunks::<8>().0.iter().zip(output.as_chunks_mut::<32>().0) {
        let codes = _mm_cvtepi8_epi16(_mm_cvtsi64_si128(i64::from_le_bytes(codes)));
        let halves = _mm_and_si128(_mm_slli_epi16::<7>(codes), _mm_set1_epi16(i16::MIN | MAGNITUDE));
        let is_nan = _mm_cmpeq_epi16(_mm_and_si128(halves, _mm_set1_epi16(MAGNITUDE)), _mm_set1_epi16(MAGNITUDE));
        let halves = _mm_xor_si128(halves, _mm_and_si128(is_nan, _mm_set1_epi16(MAGNITUDE ^ NAN)));
        *singles = cast(_mm256_mul_ps(_mm256_cvtph_ps(halves), _mm256_set1_ps(256.0)));
    }
    0
}

#[target_feature(enable = "avx2,f16c")]
fn narrow(input: &[u8], output: &mut [u8]) -> u64 {
    /// The least magnitude that rounds to infinity.
    const TOO_LARGE: f32 = 65520.0;
    let mut overflows = _mm256_setzero_si256();
    for (&singles, halves) in input.as_chunks::<32>().0.iter().zip(output.as_chunks_mut::<16>().0) {
        let singles = cast(singles);
        *halves = cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(singles));
        let magnitude = _mm256_andnot_ps(_mm256_set1_ps(-0.0), singles);
        let large = _mm256_cmp_ps::<_CMP_GE_OQ>(magnitude, _mm256_set1_ps(TOO_LARGE));
        let finite = _mm256_cmp_ps::<_CMP_LT_OQ>(magnitude, _mm256_set1_ps(f32::INFINITY));
        overflows = _mm256_sub_epi32(overflows, cast(_mm256_and_ps(large, finite)));
    }
    cast::<_, [u32; 8]>(overflows).into_iter().map(u64::from).sum()
}

/// The transpose of an 8 by 8 tile of 4-byte elements.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn transpose_words(rows: [[[u8; 4]; 8]; 8]) -> [[[u8; 4]; 8]; 8] {
    let [a, b, c, d, e, f, g, h]: [__m256; 8] = cast(rows);
    let quarters = |a, b, c, d| {
        let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
        let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
        [
            _mm256_shuffle_ps::<0x44>(ab_low, cd_low),
            _mm256_shuffle_ps::<0xee>(ab_low, cd_low),
            _mm256_shuffle_ps::<0x44>(ab_high, cd_high),
            _mm256_shuffle_ps::<0xee>(ab_high, cd_high),
        ]
    };
    let (top, bottom) = (quarters(a, b, c, d), quarters(e, f, g, h));
    let left = |i: usize| _mm256_permute2f128_ps::<0x20>(top[i], bottom[i]);
    let right = |i: usize| _mm256_permute2f128_ps::<0x31>(top[i], bottom[i]);
    cast([left(0), left(1), left(2), left(3), right(0), right(1), right(2), right(3)])
}

/// The transpose of an 8 by 8 tile of 2-byte elements.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn transpose_halves(rows: [[[u8; 2]; 8]; 8]) -> [[[u8; 2]; 8]; 8] {
    // Interleaving rows that lie half the height apart, as often as the height halves, transposes.
    let zip = |rows: [__m128i; 8]| -> [__m128i; 8] {
        array::from_fn(|line| {
            let (upper, lower) = (rows[line / 2], rows[line / 2 + 4]);
            if line % 2 == 0 { _mm_unpacklo_epi16(upper, lower) } else { _mm_unpackhi_epi16(upper, lower) }
        })
    };
    cast(zip(zip(zip(cast(rows)))))
}

/// Copies `bytes` without fetching the cache lines that they fill. Those that they only share have to be fetched, so it
/// asks now for the ones of the write that will come `ahead` bytes further on.
///
/// # Safety
///
/// `to` must be writable for as many bytes, and [`finish_writing`] be called before they are used.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) unsafe fn write_past_cache(bytes: &[u8], to: *mut u8, ahead: usize) {
    _mm_prefetch::<_MM_HINT_T1>(to.wrapping_add(ahead).cast());
    _mm_prefetch::<_MM_HINT_T1>(to.wrapping_add(ahead + bytes.len() - 1).cast());
    let (head, rest) = bytes.split_at((to.addr().wrapping_neg() % CACHE_LINE).min(bytes.len()));
    let (lines, tail) = rest.as_chunks::<CACHE_LINE>();
    // SAFETY: the three parts are the caller's bytes, and the head ends where a cache line starts.
    unsafe {
        to.copy_from_nonoverlapping(head.as_ptr(), head.len());
        for (index, &vector) in lines.as_flattened().as_chunks::<32>().0.iter().enumerate() {
            _mm256_stream_si256(to.add(head.len()).cast::<__m256i>().add(index), cast(vector));
        }
        to.add(bytes.len() - tail.len()).copy_from_nonoverlapping(tail.as_ptr(), tail.len());
    }
}

/// Makes the writes that went past the cache visible to all.
pub(super) fn finish_writing() {
    // SAFETY: every x86-64 processor has SSE.
    unsafe { _mm_sfence() }
}
