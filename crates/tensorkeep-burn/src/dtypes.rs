//! Values between our types and Burn's, without a copy.

use burn_core::tensor::{self as burn, AllocationProperty, BoolStore, Bytes};
use tensorkeep::{DType, Error, Result, TensorData};

const SAME: [(DType, burn::DType); 13] = [
    (DType::F64, burn::DType::F64),
    (DType::F32, burn::DType::F32),
    (DType::F16, burn::DType::F16),
    (DType::BF16, burn::DType::BF16),
    (DType::I64, burn::DType::I64),
    (DType::I32, burn::DType::I32),
    (DType::I16, burn::DType::I16),
    (DType::I8, burn::DType::I8),
    (DType::U64, burn::DType::U64),
    (DType::U32, burn::DType::U32),
    (DType::U16, burn::DType::U16),
    (DType::U8, burn::DType::U8),
    (DType::Bool, burn::DType::Bool(BoolStore::Native)),
];

pub(crate) fn to_burn(dtype: DType) -> Option<burn::DType> {
    SAME.iter().find(|pair| pair.0 == dtype).map(|pair| pair.1)
}

/// `Flex32` holds plain `f32`, and a quantized tensor stands for them.
pub(crate) fn from_burn(dtype: burn::DType) -> DType {
    match dtype {
        burn::DType::Bool(_) => DType::Bool,
        _ => SAME.iter().find(|pair| pair.1 == dtype).map_or(DType::F32, |pair| pair.0),
    }
}

pub(crate) fn require_burn(dtype: DType) -> Result<burn::DType> {
    to_burn(dtype).ok_or_else(|| Error::custom(format!("Burn has no type for {dtype}")))
}

pub(crate) fn into_burn_data(data: TensorData) -> Result<burn::TensorData> {
    let (dtype, shape) = (require_burn(data.dtype())?, data.shape().to_vec());
    burn::TensorData::try_from_bytes(into_burn_bytes(data), shape, dtype).map_err(Error::custom)
}

/// Burn keeps the buffer, or the map, that the values are in, and copies only if it writes to them.
pub(crate) fn into_burn_bytes(data: TensorData) -> Bytes {
    match data.as_bytes() {
        // An empty slice may not be aligned.
        [] => Bytes::from_elems(Vec::<u64>::new()),
        _ => Bytes::from_shared(bytes::Bytes::from_owner(data), AllocationProperty::Other),
    }
}

pub(crate) fn from_burn_data(data: burn::TensorData) -> Result<TensorData> {
    struct Owner(burn::TensorData);
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            self.0.as_bytes()
        }
    }
    let dtype = from_burn(data.dtype());
    let data = if dtype == DType::Bool { data.convert_dtype(burn::DType::Bool(BoolStore::Native)) } else { data };
    let shape = data.shape().to_vec();
    TensorData::from_owner(Owner(data), dtype, &shape)
}
