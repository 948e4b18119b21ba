//! A dataset's elements as a tensor, wherever they lie.

use std::sync::Arc;

use tensorkeep_core::{
    base::{Axes, DType, Result, shape, unsupported},
    io::Window,
    tensor::{Body, Step, Storage, Tensor},
};

use super::{
    chunk_cache::Cache,
    chunk_index::ChunkIndex,
    chunked::Chunked,
    datatype::{Class, Dataspace, Datatype, Number},
    file::{damaged, too_new},
    filters::Filters,
    object::{Kind, Object},
};

/// The type and the shape of a dataset or an attribute.
pub(super) struct Array {
    pub(super) datatype: Datatype,
    pub(super) space: Dataspace,
}

impl Array {
    /// An element that is no number is taken as its bytes, along one more axis.
    pub(super) fn dtype_and_shape(&self) -> (DType, Axes<usize>) {
        match self.datatype.class {
            Class::Number(number) => (number.dtype, self.space.shape.as_slice().into()),
            _ => (DType::U8, [&self.space.shape[..], &[self.datatype.size]].concat().into()),
        }
    }

    /// The array whose elements lie in `bytes`, in order.
    pub(super) fn stored_in(&self, bytes: Window) -> Result<Tensor> {
        let (dtype, shape) = self.dtype_and_shape();
        Ok(self.in_native_order(Tensor::dense(Storage::stored(bytes, None), dtype, shape)?))
    }

    fn in_native_order(&self, tensor: Tensor) -> Tensor {
        match self.datatype.class {
            Class::Number(Number { is_big_endian: true, .. }) => tensor.then(Step::SwapBytes),
            _ => tensor,
        }
    }

    fn unreadable(&self, reason: &str) -> Result<Tensor> {
        let (dtype, shape) = self.dtype_and_shape();
        shape::byte_len(dtype, &shape)?;
        let error = unsupported!("{reason}; copy it into a plain dataset with h5py");
        Ok(Tensor::new(dtype, shape, Body::Unreadable(error)))
    }

    /// The elements of `dataset`, which has this type and shape.
    pub(super) fn elements_of(&self, dataset: &Object<'_>, cache: &Arc<Cache>) -> Result<Tensor> {
        let file = dataset.file;
        let mut layout = dataset.find(Kind::Layout)?.ok_or_else(|| damaged("dataset"))?;
        let [version, class] = layout.array()?;
        if !(3..=5).contains(&version) {
            return Err(too_new("data layout", version));
        }
        match class {
            _ if dataset.has(Kind::ExternalFiles) => self.unreadable("its data is in other files"),
            0 => {
                let len = layout.u16()?;
                self.stored_in(layout.skip(len.into())?)
            }
            1 => match layout.optional_address()? {
                Some(address) => self.stored_in(file.window.slice(address, layout.length()?)?),
                None => Ok(self.in_native_order(self.unwritten(dataset)?)),
            },
            2 => {
                let filters = Filters::of(dataset)?;
                if let Some(name) = filters.first_unknown() {
                    return self.unreadable(&format!("it is stored through the HDF5 filter {name}"));
                }
                let index = ChunkIndex::read(file, &mut layout, version, self)?;
                let chunked = Chunked::new(file, index, filters, self.unwritten(dataset)?, cache);
                Ok(self.in_native_order(chunked.tensor()?))
            }
            _ => self.unreadable("it is a virtual dataset, made of others"),
        }
    }

    /// What the dataset is where nothing was written: its fill value, or else zeros.
    fn unwritten(&self, dataset: &Object<'_>) -> Result<Tensor> {
        let size = self.datatype.size as u64;
        let mut element = None;
        if let Some(mut fill) = dataset.find(Kind::FillValue)? {
            let is_given = match fill.array()? {
                [3, flags] => flags & 0x20 != 0,
                _ => fill.array::<2>()?[1] != 0,
            };
            if is_given && u64::from(fill.u32()?) == size {
                element = Some(fill.skip(size)?);
            }
        }
        let (dtype, shape) = self.dtype_and_shape();
        let mut strides = vec![0; shape.len()];
        if element.is_some() && shape.len() > self.space.shape.len() {
            strides[shape.len() - 1] = 1;
        }
        let element = element.unwrap_or_else(|| Window::memory([0; DType::C128.width()]));
        Tensor::view(Storage::stored(element, None), dtype, shape, 0, strides.into())
    }
}
