//! Two vectors as one of twice the lanes.
//!
//! Sums must be made in order, so each addition waits for the last. A second vector gives the processor work meanwhile.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Shl, Shr, Sub};

use super::{Floats, Words};

#[derive(Clone, Copy)]
pub(super) struct Pair<T>(T, T);

macro_rules! on_both {
    ($($trait:ident::$method:ident),*; shifts: $($shift:ident::$shift_method:ident),*) => {
        $(impl<T: $trait<Output = T>> $trait for Pair<T> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0), self.1.$method(other.1))
            }
        })*
        $(impl<T: $shift<u32, Output = T>> $shift<u32> for Pair<T> {
            type Output = Self;

            #[inline(always)]
            fn $shift_method(self, bits: u32) -> Self {
                Self(self.0.$shift_method(bits), self.1.$shift_method(bits))
            }
        })*
    };
}

on_both!(Add::add, Sub::sub, Mul::mul, Div::div, BitAnd::bitand, BitOr::bitor; shifts: Shl::shl, Shr::shr);

/// Methods that are those of `F`, on each half of every argument.
macro_rules! by_halves {
    ($(fn $method:ident($($argument:ident $(: $type:ty)?),*) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $method($($argument $(: $type)?),*) -> $result {
            Pair(F::$method($($argument.0),*), F::$method($($argument.1),*))
        }
    )*};
}

impl<F: Floats> Floats for Pair<F> {
    const LANES: usize = 2 * F::LANES;
    type Words = Pair<F::Words>;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self(F::splat(value), F::splat(value))
    }

    #[inline(always)]
    fn columns<const N: usize>(rows: &[[f32; N]], first: usize) -> [Self; 4] {
        let (a, b) = (F::columns(rows, first), F::columns(&rows[F::LANES..], first));
        [Self(a[0], b[0]), Self(a[1], b[1]), Self(a[2], b[2]), Self(a[3], b[3])]
    }

    #[inline(always)]
    fn all_less(self, other: Self) -> bool {
        self.0.all_less(other.0) & self.1.all_less(other.1)
    }

    by_halves! {
        fn sqrt(self) -> Self;
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self;
        fn min(self, other: Self) -> Self;
        fn max(self, other: Self) -> Self;
        fn clamp(self, low: Self, high: Self) -> Self;
        fn nearest(self) -> Self;
        fn to_bits(self) -> Self::Words;
        fn from_bits(bits: Self::Words) -> Self;
        fn to_integer(self) -> Self::Words;
        fn from_integer(integer: Self::Words) -> Self;
        fn to_half(self) -> Self::Words;
        fn from_half(half: Self::Words) -> Self;
    }
}

impl<W: Words> Words for Pair<W> {
    #[inline(always)]
    fn splat(value: u32) -> Self {
        Self(W::splat(value), W::splat(value))
    }

    #[inline(always)]
    fn store(self, output: &mut [u32]) {
        self.0.store(output);
        self.1.store(&mut output[size_of::<W>() / size_of::<u32>()..]);
    }
}
