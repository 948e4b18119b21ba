//! Element types.

use alloc::{format, string::String};
use core::{fmt, str::FromStr};

use crate::base::{Error, unsupported};

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Bool,
    Int,
    Float,
    Complex,
}

macro_rules! dtypes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal, $bits:literal, $class:ident;)*) => {
        /// The type of a tensor's elements. It prints and parses as safetensors spells it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $($(#[$doc])* $variant,)*
        }

        impl DType {
            const ALL: &[Self] = &[$(Self::$variant,)*];

            const fn facts(self) -> (&'static str, usize, Class) {
                match self {
                    $(Self::$variant => ($name, $bits, Class::$class),)*
                }
            }
        }
    };
}

dtypes! {
    /// One byte a value, zero for false.
    Bool = "BOOL", 8, Bool;
    /// `u8`.
    U8 = "U8", 8, Int;
    /// `i8`.
    I8 = "I8", 8, Int;
    /// `u16`.
    U16 = "U16", 16, Int;
    /// `i16`.
    I16 = "I16", 16, Int;
    /// `u32`.
    U32 = "U32", 32, Int;
    /// `i32`.
    I32 = "I32", 32, Int;
    /// `u64`.
    U64 = "U64", 64, Int;
    /// `i64`.
    I64 = "I64", 64, Int;
    /// 4-bit E2M1 floats, two to a byte. A shape counts values, not bytes.
    F4 = "F4", 4, Float;
    /// Packed 6-bit floats with two exponent bits.
    F6E2M3 = "F6_E2M3", 6, Float;
    /// Packed 6-bit floats with three exponent bits.
    F6E3M2 = "F6_E3M2", 6, Float;
    /// PyTorch's `float8_e4m3fn`.
    F8E4M3 = "F8_E4M3", 8, Float;
    /// PyTorch's `float8_e4m3fnuz`.
    F8E4M3Fnuz = "F8_E4M3FNUZ", 8, Float;
    /// PyTorch's `float8_e5m2`.
    F8E5M2 = "F8_E5M2", 8, Float;
    /// PyTorch's `float8_e5m2fnuz`.
    F8E5M2Fnuz = "F8_E5M2FNUZ", 8, Float;
    /// PyTorch's `float8_e8m0fnu`: a power of two.
    F8E8M0 = "F8_E8M0", 8, Float;
    /// IEEE half precision.
    F16 = "F16", 16, Float;
    /// The upper half of an `f32`.
    BF16 = "BF16", 16, Float;
    /// `f32`.
    F32 = "F32", 32, Float;
    /// `f64`.
    F64 = "F64", 64, Float;
    /// A complex number of two `F16`.
    C32 = "C32", 32, Complex;
    /// A complex number of two `F32`.
    C64 = "C64", 64, Complex;
    /// A complex number of two `F64`.
    C128 = "C128", 128, Complex;
}

impl DType {
    /// The size of one element in bits.
    pub const fn bits(self) -> usize {
        self.facts().1
    }

    /// Whether this is a real floating-point type.
    pub fn is_float(self) -> bool {
        self.facts().2 == Class::Float
    }

    /// Whether this is a signed or unsigned integer type.
    pub fn is_int(self) -> bool {
        self.facts().2 == Class::Int
    }

    /// Whether this is a complex type.
    pub fn is_complex(self) -> bool {
        self.facts().2 == Class::Complex
    }

    /// Whether several elements share a byte.
    #[doc(hidden)]
    pub const fn is_packed(self) -> bool {
        self.bits() < 8
    }

    /// Bytes an element; one for a packed type, whose unit of reading is the byte.
    #[doc(hidden)]
    pub const fn width(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// The type of each half of a complex number; any other type is its own component.
    #[doc(hidden)]
    pub const fn component(self) -> Self {
        match self {
            Self::C32 => Self::F16,
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            real => real,
        }
    }
}

impl DType {
    /// The names of PyTorch, NumPy and everyday speech. `float`, `int` and `fp8` each mean several types, and so none.
    fn from_common_name(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        Some(match name.strip_prefix("torch.").unwrap_or(&name) {
            "bool" => Self::Bool,
            "uint8" => Self::U8,
            "int8" => Self::I8,
            "uint16" => Self::U16,
            "int16" => Self::I16,
            "uint32" => Self::U32,
            "int32" => Self::I32,
            "uint64" => Self::U64,
            "int64" | "long" => Self::I64,
            "float8_e4m3fn" | "fp8_e4m3" => Self::F8E4M3,
            "float8_e4m3fnuz" => Self::F8E4M3Fnuz,
            "float8_e5m2" | "fp8_e5m2" => Self::F8E5M2,
            "float8_e5m2fnuz" => Self::F8E5M2Fnuz,
            "float8_e8m0fnu" => Self::F8E8M0,
            "float16" | "fp16" | "half" => Self::F16,
            "bfloat16" => Self::BF16,
            "float32" | "fp32" => Self::F32,
            "float64" | "fp64" | "double" => Self::F64,
            "complex32" => Self::C32,
            "complex64" => Self::C64,
            "complex128" => Self::C128,
            _ => return None,
        })
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.facts().0)
    }
}

impl serde::Serialize for DType {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for DType {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl FromStr for DType {
    type Err = Error;

    /// Parses the printed name or a common one, such as `bfloat16`, `fp16` or `torch.float32`, in either case.
    fn from_str(name: &str) -> Result<Self, Error> {
        let printed = Self::ALL.iter().copied().find(|dtype| dtype.facts().0.eq_ignore_ascii_case(name));
        printed.or_else(|| Self::from_common_name(name)).ok_or_else(|| {
            let known: String = Self::ALL.iter().map(|dtype| format!(" {dtype}")).collect();
            unsupported!("the element type `{name}` is unknown; the types are{known}")
        })
    }
}
