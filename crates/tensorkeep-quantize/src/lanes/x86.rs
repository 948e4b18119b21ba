//! Lanes of AVX2 and AVX-512.
//!
//! The types are private, and only the two kernels name them. So no method runs unless its features were detected.
#![allow(unsafe_code)]

use std::{arch::x86_64::*, mem::transmute};

use super::{
    Floats, Words,
    pair::Pair,
    portable::four,
    wrap::{intrinsics, operators},
};
use crate::{BlockType, Kernel, encoders::encode_groups, meter::Squares};

pub(super) fn avx2() -> Option<Kernel> {
    #[target_feature(enable = "avx2,f16c")]
    fn enabled(block_type: BlockType, weights: &[f32], output: &mut [u8]) -> Squares {
        encode_groups::<Pair<F32x8>>(block_type, weights, output)
    }
    (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c")).then_some(Kernel {
        name: "AVX2",
        lanes: Pair::<F32x8>::LANES,
        // SAFETY: the kernel is handed out only if the processor has the features.
        encode_groups: |block_type, weights, output| unsafe { enabled(block_type, weights, output) },
    })
}

pub(super) fn avx512() -> Option<Kernel> {
    #[target_feature(enable = "avx512f")]
    fn enabled(block_type: BlockType, weights: &[f32], output: &mut [u8]) -> Squares {
        encode_groups::<Pair<F32x16>>(block_type, weights, output)
    }
    is_x86_feature_detected!("avx512f").then_some(Kernel {
        name: "AVX-512",
        lanes: Pair::<F32x16>::LANES,
        // SAFETY: the kernel is handed out only if the processor has the feature.
        encode_groups: |block_type, weights, output| unsafe { enabled(block_type, weights, output) },
    })
}

#[inline(always)]
fn load(row: &[f32], first: usize) -> __m128 {
    // SAFETY: both are four floats.
    unsafe { transmute(four(row, first)) }
}

/// Transposes the 4 by 4 matrix that each 128 bits of four vectors make.
macro_rules! transposed {
    ($rows:expr, $unpack_low:ident, $unpack_high:ident, $shuffle:ident) => {{
        let [a, b, c, d] = $rows;
        let (ab_low, ab_high) = ($unpack_low(a, b), $unpack_high(a, b));
        let (cd_low, cd_high) = ($unpack_low(c, d), $unpack_high(c, d));
        [
            Self($shuffle::<0x44>(ab_low, cd_low)),
            Self($shuffle::<0xee>(ab_low, cd_low)),
            Self($shuffle::<0x44>(ab_high, cd_high)),
            Self($shuffle::<0xee>(ab_high, cd_high)),
        ]
    }};
}

#[derive(Clone, Copy)]
struct F32x8(__m256);

#[derive(Clone, Copy)]
struct U32x8(__m256i);

operators! { F32x8, |a, b: Self|
    Add::add => _mm256_add_ps(a.0, b.0),
    Sub::sub => _mm256_sub_ps(a.0, b.0),
    Mul::mul => _mm256_mul_ps(a.0, b.0),
    Div::div => _mm256_div_ps(a.0, b.0),
}

operators! { U32x8, |a, b: Self|
    BitAnd::bitand => _mm256_and_si256(a.0, b.0),
    BitOr::bitor => _mm256_or_si256(a.0, b.0),
}

operators! { U32x8, |a, bits: u32|
    Shl::shl => _mm256_sllv_epi32(a.0, Self::splat(bits).0),
    Shr::shr => _mm256_srlv_epi32(a.0, Self::splat(bits).0),
}

impl Floats for F32x8 {
    const LANES: usize = 8;
    type Words = U32x8;

    intrinsics! {
        fn splat(value: f32) -> Self = _mm256_set1_ps(value);
        fn sqrt(self) -> Self = _mm256_sqrt_ps(self.0);
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self =
            _mm256_blendv_ps(otherwise.0, then.0, _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0));
        fn min(self, other: Self) -> Self = _mm256_min_ps(other.0, self.0);
        fn max(self, other: Self) -> Self = _mm256_max_ps(other.0, self.0);
        fn to_bits(self) -> U32x8 = _mm256_castps_si256(self.0);
        fn from_bits(bits: U32x8) -> Self = _mm256_castsi256_ps(bits.0);
        fn to_integer(self) -> U32x8 = _mm256_cvttps_epi32(self.0);
        fn from_integer(integer: U32x8) -> Self = _mm256_cvtepi32_ps(integer.0);
        fn to_half(self) -> U32x8 = _mm256_cvtepu16_epi32(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
        fn from_half(half: U32x8) -> Self =
            _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(half.0), _mm256_extracti128_si256::<1>(half.0)));
    }

    #[inline(always)]
    fn all_less(self, other: Self) -> bool {
        // SAFETY: see the module's comment.
        unsafe { _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0)) == 0xff }
    }

    #[inline(always)]
    fn columns<const N: usize>(rows: &[[f32; N]], first: usize) -> [Self; 4] {
        let mut stacked = [Self::zero().0; 4];
        // SAFETY: see the module's comment.
        unsafe {
            for row in 0..4 {
                stacked[row] = _mm256_setr_m128(load(&rows[row], first), load(&rows[row + 4], first));
            }
            transposed!(stacked, _mm256_unpacklo_ps, _mm256_unpackhi_ps, _mm256_shuffle_ps)
        }
    }
}

impl Words for U32x8 {
    intrinsics! {
        fn splat(value: u32) -> Self = _mm256_set1_epi32(value.cast_signed());
    }

    #[inline(always)]
    fn store(self, output: &mut [u32]) {
        // SAFETY: both are eight words.
        output[..8].copy_from_slice(&unsafe { transmute::<__m256i, [u32; 8]>(self.0) });
    }
}

#[derive(Clone, Copy)]
struct F32x16(__m512);

#[derive(Clone, Copy)]
struct U32x16(__m512i);

operators! { F32x16, |a, b: Self|
    Add::add => _mm512_add_ps(a.0, b.0),
    Sub::sub => _mm512_sub_ps(a.0, b.0),
    Mul::mul => _mm512_mul_ps(a.0, b.0),
    Div::div => _mm512_div_ps(a.0, b.0),
}

operators! { U32x16, |a, b: Self|
    BitAnd::bitand => _mm512_and_si512(a.0, b.0),
    BitOr::bitor => _mm512_or_si512(a.0, b.0),
}

operators! { U32x16, |a, bits: u32|
    Shl::shl => _mm512_sllv_epi32(a.0, Self::splat(bits).0),
    Shr::shr => _mm512_srlv_epi32(a.0, Self::splat(bits).0),
}

impl Floats for F32x16 {
    const LANES: usize = 16;
    type Words = U32x16;

    intrinsics! {
        fn splat(value: f32) -> Self = _mm512_set1_ps(value);
        fn sqrt(self) -> Self = _mm512_sqrt_ps(self.0);
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self =
            _mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0), otherwise.0, then.0);
        fn min(self, other: Self) -> Self = _mm512_min_ps(other.0, self.0);
        fn max(self, other: Self) -> Self = _mm512_max_ps(other.0, self.0);
        fn to_bits(self) -> U32x16 = _mm512_castps_si512(self.0);
        fn from_bits(bits: U32x16) -> Self = _mm512_castsi512_ps(bits.0);
        fn to_integer(self) -> U32x16 = _mm512_cvttps_epi32(self.0);
        fn from_integer(integer: U32x16) -> Self = _mm512_cvtepi32_ps(integer.0);
        fn to_half(self) -> U32x16 = _mm512_cvtepu16_epi32(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
        fn from_half(half: U32x16) -> Self = _mm512_cvtph_ps(_mm512_cvtepi32_epi16(half.0));
    }

    #[inline(always)]
    fn all_less(self, other: Self) -> bool {
        // SAFETY: see the module's comment.
        unsafe { _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0) == 0xffff }
    }

    #[inline(always)]
    fn columns<const N: usize>(rows: &[[f32; N]], first: usize) -> [Self; 4] {
        let mut stacked = [Self::zero().0; 4];
        // SAFETY: see the module's comment.
        unsafe {
            for row in 0..4 {
                let mut vector = _mm512_castps128_ps512(load(&rows[row], first));
                vector = _mm512_insertf32x4::<1>(vector, load(&rows[row + 4], first));
                vector = _mm512_insertf32x4::<2>(vector, load(&rows[row + 8], first));
                stacked[row] = _mm512_insertf32x4::<3>(vector, load(&rows[row + 12], first));
            }
            transposed!(stacked, _mm512_unpacklo_ps, _mm512_unpackhi_ps, _mm512_shuffle_ps)
        }
    }
}

impl Words for U32x16 {
    intrinsics! {
        fn splat(value: u32) -> Self = _mm512_set1_epi32(value.cast_signed());
    }

    #[inline(always)]
    fn store(self, output: &mut [u32]) {
        // SAFETY: both are sixteen words.
        output[..16].copy_from_slice(&unsafe { transmute::<__m512i, [u32; 16]>(self.0) });
    }
}
