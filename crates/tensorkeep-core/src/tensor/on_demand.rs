//! Values that are made whole at their first read, and let go after their last.

use super::{data::TensorData, lingering::Lingering};
use crate::{
    base::{DType, Result, invalid, shape},
    io::Source,
};

pub(super) struct OnDemand<F> {
    produce: F,
    dtype: DType,
    shape: Vec<usize>,
    byte_len: usize,
    values: Lingering<TensorData>,
}

impl<F: Fn() -> Result<TensorData>> OnDemand<F> {
    pub(super) fn new(produce: F, dtype: DType, shape: &[usize]) -> Result<Self> {
        let byte_len = shape::byte_len(dtype, shape)?;
        Ok(Self { produce, dtype, shape: shape.into(), byte_len, values: Lingering::new(byte_len) })
    }

    fn produce_as_declared(&self) -> Result<TensorData> {
        let data = (self.produce)()?;
        if data.dtype() != self.dtype || data.shape() != self.shape {
            let (dtype, shape) = (self.dtype, &self.shape);
            return Err(invalid!(
                "it was declared as {dtype} {shape:?}, but was produced as {} {:?}",
                data.dtype(),
                data.shape()
            ));
        }
        Ok(data)
    }
}

impl<F: Fn() -> Result<TensorData> + Send + Sync + 'static> Source for OnDemand<F> {
    fn size(&self) -> u64 {
        self.byte_len as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let values = self.values.get_or_make(|| self.produce_as_declared())?;
        buffer.copy_from_slice(&values.as_bytes()[offset as usize..][..buffer.len()]);
        self.values.count_read(buffer.len());
        Ok(())
    }

    /// Keeps a read on one thread, so that the values are made once.
    fn is_sequential(&self) -> bool {
        true
    }
}
