//! Values between our types and candle's.

use candle_core::{self as candle, CpuStorage, Device, Storage, WithDType};
use tensorkeep::{DType, Element, Error, Result, TensorData, bf16, f16};

const SAME: [(DType, candle::DType); 14] = [
    (DType::U8, candle::DType::U8),
    (DType::U32, candle::DType::U32),
    (DType::I16, candle::DType::I16),
    (DType::I32, candle::DType::I32),
    (DType::I64, candle::DType::I64),
    (DType::BF16, candle::DType::BF16),
    (DType::F16, candle::DType::F16),
    (DType::F32, candle::DType::F32),
    (DType::F64, candle::DType::F64),
    (DType::F8E4M3, candle::DType::F8E4M3),
    (DType::F8E8M0, candle::DType::F8E8M0),
    (DType::F6E2M3, candle::DType::F6E2M3),
    (DType::F6E3M2, candle::DType::F6E3M2),
    (DType::F4, candle::DType::F4),
];

pub(crate) fn from_candle(dtype: candle::DType) -> Result<DType> {
    SAME.iter()
        .find(|pair| pair.1 == dtype)
        .map(|pair| pair.0)
        .ok_or_else(|| Error::custom(format!("{dtype:?} is unknown")))
}

pub(crate) fn to_candle(dtype: DType) -> Option<candle::DType> {
    SAME.iter().find(|pair| pair.0 == dtype).map(|pair| pair.1)
}

/// On the CPU, the buffer that the values were read into becomes the tensor's.
pub(crate) fn into_tensor(data: TensorData, device: &Device) -> Result<candle::Tensor> {
    fn adopt<T: Element + WithDType>(data: TensorData, device: &Device) -> Result<candle::Tensor> {
        let shape = data.shape().to_vec();
        candle::Tensor::from_vec(data.into_vec::<T>()?, shape, device).map_err(Error::custom)
    }
    match data.dtype() {
        DType::U8 => adopt::<u8>(data, device),
        DType::U32 => adopt::<u32>(data, device),
        DType::I16 => adopt::<i16>(data, device),
        DType::I32 => adopt::<i32>(data, device),
        DType::I64 => adopt::<i64>(data, device),
        DType::BF16 => adopt::<bf16>(data, device),
        DType::F16 => adopt::<f16>(data, device),
        DType::F32 => adopt::<f32>(data, device),
        DType::F64 => adopt::<f64>(data, device),
        other => {
            let dtype = to_candle(other).ok_or_else(|| Error::custom(format!("candle has no type for {other}")))?;
            candle::Tensor::from_raw_buffer(data.as_bytes(), dtype, data.shape(), device).map_err(Error::custom)
        }
    }
}

/// A copy, since a variable can change afterwards.
pub(crate) fn snapshot(tensor: &candle::Tensor) -> Result<TensorData> {
    let tensor = tensor.to_device(&Device::Cpu).and_then(|tensor| tensor.contiguous()).map_err(Error::custom)?;
    let (storage, layout) = tensor.storage_and_layout();
    let (range, shape) = (layout.start_offset()..layout.start_offset() + tensor.elem_count(), tensor.dims());
    macro_rules! copy {
        ($($variant:ident)*) => {
            match &*storage {
                $(Storage::Cpu(CpuStorage::$variant(values)) => TensorData::from_vec(values[range].to_vec(), shape),)*
                Storage::Cpu(CpuStorage::F8E4M3(values)) => {
                    TensorData::from_owner(values[range].iter().map(|value| value.to_bits()).collect::<Vec<_>>(), DType::F8E4M3, shape)
                }
                _ => Err(Error::custom(format!("variables of type {:?} can't be saved", tensor.dtype()))),
            }
        };
    }
    copy!(U8 U32 I16 I32 I64 BF16 F16 F32 F64)
}
