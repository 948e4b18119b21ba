//! Values that are made whole at their first read, and let go after their last.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::data::TensorData;
use crate::{
    base::{DType, Result, invalid, shape},
    io::Source,
};

pub(super) struct OnDemand<F> {
    produce: F,
    dtype: DType,
    shape: Vec<usize>,
    byte_len: usize,
    held: Mutex<Option<Held>>,
}

struct Held {
    data: TensorData,
    unread: usize,
}

impl<F: Fn() -> Result<TensorData>> OnDemand<F> {
    pub(super) fn new(produce: F, dtype: DType, shape: &[usize]) -> Result<Self> {
        let byte_len = shape::byte_len(dtype, shape)?;
        Ok(Self { produce, dtype, shape: shape.into(), byte_len, held: Mutex::default() })
    }

    fn held(&self) -> MutexGuard<'_, Option<Held>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// No lock is held while `produce` runs: if it uses the thread pool, this thread may be given another read of us.
    fn values(&self) -> Result<TensorData> {
        if let Some(held) = &*self.held() {
            return Ok(held.data.clone());
        }
        let data = (self.produce)()?;
        if data.dtype() != self.dtype || data.shape() != self.shape {
            let (dtype, shape) = (self.dtype, &self.shape);
            return Err(invalid!(
                "it was declared as {dtype} {shape:?}, but made as {} {:?}",
                data.dtype(),
                data.shape()
            ));
        }
        Ok(self.held().get_or_insert(Held { data, unread: self.byte_len }).data.clone())
    }
}

impl<F: Fn() -> Result<TensorData> + Send + Sync + 'static> Source for OnDemand<F> {
    fn size(&self) -> u64 {
        self.byte_len as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        buffer.copy_from_slice(&self.values()?.as_bytes()[offset as usize..][..buffer.len()]);
        self.held().take_if(|held| {
            held.unread = held.unread.saturating_sub(buffer.len());
            held.unread == 0
        });
        Ok(())
    }

    /// Keeps a read on one thread, so that the values are made once.
    fn is_sequential(&self) -> bool {
        true
    }
}
