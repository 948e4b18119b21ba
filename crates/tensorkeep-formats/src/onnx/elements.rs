//! ONNX's numbered element types.

use tensorkeep_core::base::DType;

pub(super) const STRING: u64 = 8;

pub(super) fn dtype(number: u64) -> Option<DType> {
    Some(match number {
        1 => DType::F32,
        2 => DType::U8,
        3 => DType::I8,
        4 => DType::U16,
        5 => DType::I16,
        6 => DType::I32,
        7 => DType::I64,
        9 => DType::Bool,
        10 => DType::F16,
        11 => DType::F64,
        12 => DType::U32,
        13 => DType::U64,
        14 => DType::C64,
        15 => DType::C128,
        16 => DType::BF16,
        17 => DType::F8E4M3,
        18 => DType::F8E4M3Fnuz,
        19 => DType::F8E5M2,
        20 => DType::F8E5M2Fnuz,
        23 => DType::F4,
        24 => DType::F8E8M0,
        _ => return None,
    })
}

/// What to call a type that has no [`DType`].
pub(super) fn name(number: u64) -> String {
    match number {
        21 => "UINT4".into(),
        22 => "INT4".into(),
        25 => "UINT2".into(),
        26 => "INT2".into(),
        27 => "FLOAT6E2M3".into(),
        28 => "FLOAT6E3M2".into(),
        _ => format!("unknown ONNX type {number}"),
    }
}
