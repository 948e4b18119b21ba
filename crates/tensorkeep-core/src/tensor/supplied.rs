//! Tensors whose values another crate supplies when they are read.

#[cfg(feature = "std")]
use super::on_demand::OnDemand;
use super::{
    data::TensorData,
    describe::{Content, Storage, Tensor},
};
use crate::{
    base::{DType, Result, invalid, shape},
    io::{Source, Window},
};

impl TensorData {
    /// A tensor that views these values without a copy, from the first on. Its `strides` count elements, and it must
    /// reach no further than they do.
    pub fn view(self, shape: impl AsRef<[usize]>, strides: impl AsRef<[usize]>) -> Result<Tensor> {
        let (dtype, shape, strides) = (self.dtype(), shape.as_ref(), strides.as_ref());
        if dtype.is_packed() || shape.len() != strides.len() {
            return Err(invalid!("{dtype} {shape:?} can't have the strides {strides:?}"));
        }
        let strides = strides.iter().map(|&stride| (stride as u64).saturating_mul(dtype.width() as u64));
        Tensor::view(Storage::new(Content::Memory(self)), dtype, shape.into(), 0, strides.collect())
    }
}

impl Tensor {
    /// A tensor whose row-major, little-endian values are the bytes of `source`, asked for a block at a time.
    ///
    /// It can be larger than memory. Fails unless the source's size fits `dtype` and `shape`.
    ///
    /// ```
    /// # use tensorkeep::{DType, Result, Source, Tensor};
    /// /// A terabyte of bytes that count up.
    /// struct Ramp;
    /// impl Source for Ramp {
    ///     fn size(&self) -> u64 {
    ///         1 << 40
    ///     }
    ///     fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
    ///         for (byte, position) in buffer.iter_mut().zip(offset..) {
    ///             *byte = position as u8;
    ///         }
    ///         Ok(())
    ///     }
    /// }
    ///
    /// let ramp = Tensor::from_source(Ramp, DType::U8, [1 << 20, 1 << 20])?;
    /// let mut part = [0; 3];
    /// tensorkeep::TensorReader::new().read_part_into(&ramp, 1 << 39, &mut part)?;
    /// assert_eq!(part, [0, 1, 2]);
    /// # Ok::<(), tensorkeep::Error>(())
    /// ```
    pub fn from_source(source: impl Source, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        let shape = shape.as_ref();
        let needed = shape::byte_len(dtype, shape)? as u64;
        if source.size() != needed {
            return Err(invalid!("{dtype} {shape:?} needs {needed} bytes, but the source has {}", source.size()));
        }
        Self::dense(Storage::stored(Window::new(source), None), dtype, shape.into())
    }

    /// A tensor whose values `produce` makes when they are read, such as by a copy from a GPU.
    ///
    /// They are let go once they have all been read, so a save holds a few tensors at a time, however many there are.
    /// `produce` may be called again, from any thread, and must then give the same values.
    ///
    /// ```
    /// # use tensorkeep::{Checkpoint, DType, Tensor, TensorData};
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("model.safetensors");
    /// let mut checkpoint = Checkpoint::new();
    /// for layer in 0..4 {
    ///     let download = move || TensorData::from_vec(vec![layer as f32; 6], [2, 3]);
    ///     checkpoint.insert(&format!("layers.{layer}.weight"), Tensor::on_demand(download, DType::F32, [2, 3])?)?;
    /// }
    /// checkpoint.save(&path)?; // only now is each one made
    ///
    /// let saved = Checkpoint::open(&path)?.tensor("layers.3.weight")?.read()?;
    /// assert_eq!(saved.as_slice::<f32>()?, [3.0; 6]);
    /// # Ok::<(), tensorkeep::Error>(())
    /// ```
    #[cfg(feature = "std")]
    pub fn on_demand(
        produce: impl Fn() -> Result<TensorData> + Send + Sync + 'static,
        dtype: DType,
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        Self::from_source(OnDemand::new(produce, dtype, shape.as_ref())?, dtype, shape)
    }
}
