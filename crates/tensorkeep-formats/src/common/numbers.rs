//! Small arrays that belong among the values, such as a scalar or an attribute.

use tensorkeep_core::{
    base::{DType, Result},
    tensor::Tensor,
};

use crate::Value;

/// Reads the elements, in row-major order. A complex number is a list of its two parts.
pub(crate) fn as_values(array: Tensor) -> Result<Vec<Value>> {
    let widest = match array.dtype() {
        dtype if dtype.is_complex() => DType::C128,
        dtype if dtype.is_float() => DType::F64,
        dtype @ (DType::Bool | DType::U64) => dtype,
        _ => DType::I64,
    };
    let data = array.cast(widest)?.read()?;
    let words = data.as_bytes().as_chunks::<8>().0;
    let float = |word: &[u8; 8]| Value::Float(f64::from_le_bytes(*word));
    Ok(match widest {
        DType::Bool => data.as_bytes().iter().map(|&byte| Value::Bool(byte != 0)).collect(),
        DType::U64 => words.iter().map(|&word| Value::Int(u64::from_le_bytes(word).into())).collect(),
        DType::I64 => words.iter().map(|&word| Value::Int(i64::from_le_bytes(word).into())).collect(),
        DType::F64 => words.iter().map(float).collect(),
        _ => words.chunks(2).map(|parts| Value::List(parts.iter().map(float).collect())).collect(),
    })
}
