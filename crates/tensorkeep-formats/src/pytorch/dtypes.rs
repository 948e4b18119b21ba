//! PyTorch's names for element types.

use tensorkeep_core::base::DType;

/// Each type's name, and the prefix of its storage and tensor classes if it has them.
const NAMES: &[(DType, &str, Option<&str>)] = &[
    (DType::F32, "float32", Some("Float")),
    (DType::BF16, "bfloat16", Some("BFloat16")),
    (DType::F16, "float16", Some("Half")),
    (DType::F64, "float64", Some("Double")),
    (DType::I64, "int64", Some("Long")),
    (DType::I32, "int32", Some("Int")),
    (DType::I16, "int16", Some("Short")),
    (DType::I8, "int8", Some("Char")),
    (DType::U8, "uint8", Some("Byte")),
    (DType::Bool, "bool", Some("Bool")),
    (DType::C64, "complex64", Some("ComplexFloat")),
    (DType::C128, "complex128", Some("ComplexDouble")),
    (DType::C32, "complex32", None),
    (DType::U16, "uint16", None),
    (DType::U32, "uint32", None),
    (DType::U64, "uint64", None),
    (DType::F8E4M3, "float8_e4m3fn", None),
    (DType::F8E4M3Fnuz, "float8_e4m3fnuz", None),
    (DType::F8E5M2, "float8_e5m2", None),
    (DType::F8E5M2Fnuz, "float8_e5m2fnuz", None),
    (DType::F8E8M0, "float8_e8m0fnu", None),
    (DType::F4, "float4_e2m1fn_x2", None),
    // These have no arithmetic of their own, and read as the integers that hold them.
    (DType::I8, "qint8", Some("QInt8")),
    (DType::U8, "quint8", Some("QUInt8")),
    (DType::I32, "qint32", Some("QInt32")),
    (DType::U8, "quint4x2", Some("QUInt4x2")),
    (DType::U8, "quint2x4", Some("QUInt2x4")),
    (DType::U8, "bits8", Some("Untyped")),
    (DType::U8, "bits1x8", Some("_Untyped")),
    (DType::U8, "bits2x4", None),
    (DType::U8, "bits4x2", None),
    (DType::U16, "bits16", None),
];

/// The type that a global such as `torch.float32` names.
pub(super) fn by_name(global: &str) -> Option<DType> {
    by_bare_name(global.strip_prefix("torch.")?)
}

pub(super) fn by_bare_name(name: &str) -> Option<DType> {
    NAMES.iter().find(|(_, known, _)| *known == name).map(|&(dtype, ..)| dtype)
}

/// The type that has this number in the schema of `torch.export`.
pub(super) fn by_export_number(number: u32) -> Option<DType> {
    use DType::*;
    const FROM_1: [DType; 13] = [U8, I8, I16, I32, I64, F16, F32, F64, C32, C64, C128, Bool, BF16];
    const FROM_28: [DType; 8] = [U16, F8E4M3, F8E5M2, F8E4M3Fnuz, F8E5M2Fnuz, F8E8M0, U32, U64];
    let mut types = (1..).zip(FROM_1).chain((28..).zip(FROM_28));
    types.find(|&(known, _)| known == number).map(|(_, dtype)| dtype)
}

/// The type of a class such as `torch.FloatStorage` or `torch.cuda.FloatTensor`, given its `suffix`.
pub(super) fn by_class(global: &str, suffix: &str) -> Option<DType> {
    let name = global.strip_prefix("torch.")?;
    let prefix = name.strip_prefix("cuda.").or(name.strip_prefix("storage.")).unwrap_or(name).strip_suffix(suffix)?;
    NAMES.iter().find(|(.., known)| *known == Some(prefix)).map(|&(dtype, ..)| dtype)
}

/// A type's name, and the prefix of its storage class if it has one.
pub(super) fn names(dtype: DType) -> Option<(&'static str, Option<&'static str>)> {
    NAMES.iter().find(|(known, ..)| *known == dtype).map(|&(_, name, class)| (name, class))
}
