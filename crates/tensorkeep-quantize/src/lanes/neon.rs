//! Lanes of NEON. The module is compiled only for targets that always have it.
#![allow(unsafe_code)]

use std::{arch::aarch64::*, mem::transmute};

use super::{
    Floats, Words,
    pair::Pair,
    portable::four,
    wrap::{intrinsics, operators},
};
use crate::{Kernel, encoders::encode_groups};

pub(super) const KERNEL: Kernel =
    Kernel { name: "NEON", lanes: Pair::<F32x4>::LANES, encode_groups: encode_groups::<Pair<F32x4>> };

#[derive(Clone, Copy)]
struct F32x4(float32x4_t);

#[derive(Clone, Copy)]
struct U32x4(uint32x4_t);

operators! { F32x4, |a, b: Self|
    Add::add => vaddq_f32(a.0, b.0),
    Sub::sub => vsubq_f32(a.0, b.0),
    Mul::mul => vmulq_f32(a.0, b.0),
    Div::div => vdivq_f32(a.0, b.0),
}

operators! { U32x4, |a, b: Self|
    BitAnd::bitand => vandq_u32(a.0, b.0),
    BitOr::bitor => vorrq_u32(a.0, b.0),
}

operators! { U32x4, |a, bits: u32|
    Shl::shl => vshlq_u32(a.0, vdupq_n_s32(bits.cast_signed())),
    Shr::shr => vshlq_u32(a.0, vdupq_n_s32(-bits.cast_signed())),
}

impl Floats for F32x4 {
    const LANES: usize = 4;
    type Words = U32x4;

    intrinsics! {
        fn splat(value: f32) -> Self = vdupq_n_f32(value);
        fn sqrt(self) -> Self = vsqrtq_f32(self.0);
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self =
            vbslq_f32(vcltq_f32(self.0, other.0), then.0, otherwise.0);
        fn clamp(self, low: Self, high: Self) -> Self = vminq_f32(vmaxq_f32(self.0, low.0), high.0);
        fn nearest(self) -> Self = vrndnq_f32(self.0);
        fn to_bits(self) -> U32x4 = vreinterpretq_u32_f32(self.0);
        fn from_bits(bits: U32x4) -> Self = vreinterpretq_f32_u32(bits.0);
        fn to_integer(self) -> U32x4 = vreinterpretq_u32_s32(vcvtq_s32_f32(self.0));
        fn from_integer(integer: U32x4) -> Self = vcvtq_f32_s32(vreinterpretq_s32_u32(integer.0));
        fn to_half(self) -> U32x4 = vmovl_u16(transmute::<float16x4_t, uint16x4_t>(vcvt_f16_f32(self.0)));
        fn from_half(half: U32x4) -> Self = vcvt_f32_f16(transmute::<uint16x4_t, float16x4_t>(vmovn_u32(half.0)));
    }

    #[inline(always)]
    fn all_less(self, other: Self) -> bool {
        // SAFETY: the target has NEON.
        unsafe { vminvq_u32(vcltq_f32(self.0, other.0)) != 0 }
    }

    #[inline(always)]
    fn columns<const N: usize>(rows: &[[f32; N]], first: usize) -> [Self; 4] {
        let square = [four(&rows[0], first), four(&rows[1], first), four(&rows[2], first), four(&rows[3], first)];
        // SAFETY: the target has NEON, and the two types are sixteen floats each.
        unsafe {
            let [a, b, c, d] = transmute::<[[f32; 4]; 4], [float32x4_t; 4]>(square);
            let (ac, bd) = (vzipq_f32(a, c), vzipq_f32(b, d));
            let (low, high) = (vzipq_f32(ac.0, bd.0), vzipq_f32(ac.1, bd.1));
            [Self(low.0), Self(low.1), Self(high.0), Self(high.1)]
        }
    }
}

impl Words for U32x4 {
    intrinsics! {
        fn splat(value: u32) -> Self = vdupq_n_u32(value);
    }

    #[inline(always)]
    fn store(self, output: &mut [u32]) {
        // SAFETY: both are four words.
        output[..4].copy_from_slice(&unsafe { transmute::<uint32x4_t, [u32; 4]>(self.0) });
    }
}
