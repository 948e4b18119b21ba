//! Macros that give a newtype of a vector its methods, each from one expression of intrinsics.
//!
//! Whoever uses them vouches that the processor has those instructions wherever the type is used, and gives them no
//! intrinsic that takes a pointer.

/// Binary operators.
macro_rules! operators {
    ($type:ty, |$a:ident, $b:ident: $operand:ty| $($trait:ident::$method:ident => $vector:expr,)*) => {$(
        impl std::ops::$trait<$operand> for $type {
            type Output = Self;

            #[inline(always)]
            fn $method(self, $b: $operand) -> Self {
                let $a = self;
                // SAFETY: see the module's comment.
                Self(unsafe { $vector })
            }
        }
    )*};
}

/// Methods that return such a newtype.
macro_rules! intrinsics {
    ($(fn $method:ident($($parameters:tt)*) -> $result:ident = $vector:expr;)*) => {$(
        #[inline(always)]
        fn $method($($parameters)*) -> $result {
            // SAFETY: see the module's comment.
            $result(unsafe { $vector })
        }
    )*};
}

pub(super) use {intrinsics, operators};
