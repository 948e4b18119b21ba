//! How a pickle refers to the storages that lie outside it.

use std::sync::Arc;

use tensorkeep_core::{
    base::{DType, Error, ErrorKind, Result, malformed, unsupported},
    tensor::{Step, Storage, Tensor},
};

use super::dtypes;
use crate::containers::pickle::{Id, Node, Pickle};

/// The container's side of persistent ids.
pub(super) trait Storages {
    /// What the persistent id `key` stands for: a storage as a tensor of one axis or, in a TAR, any tensor.
    fn resolve(&mut self, pickle: &Pickle, key: Id) -> Result<Tensor>;
}

/// The persistent id `('storage', class, key, device, element count[, view])`.
pub(super) struct StorageId<'a> {
    pub(super) key: &'a str,
    /// Bytes, if the class is unknown.
    pub(super) dtype: DType,
    pub(super) unknown_class: Option<&'a str>,
    pub(super) count: usize,
    /// The first element and the count of a part, from when storages could view each other.
    part: Option<(u64, usize)>,
}

impl<'a> StorageId<'a> {
    pub(super) fn parse(pickle: &'a Pickle, id: Id) -> Result<Self> {
        let bad = || malformed!("a reference to a storage is not well formed");
        let Some(&[tag, class, key, _device, count, ref view @ ..]) = pickle.tuple(id) else { return Err(bad()) };
        let class = pickle.global(class).filter(|_| pickle.text(tag) == Some("storage")).ok_or_else(bad)?;
        let part = match view.first().and_then(|&view| pickle.tuple(view)) {
            Some(&[_key, first, count]) => Some(pickle.size(first).zip(pickle.size(count)).ok_or_else(bad)?),
            _ => None,
        };
        let (key, count) = pickle.word(key).zip(pickle.size(count)).ok_or_else(bad)?;
        let dtype = dtypes::by_class(class, "Storage");
        Ok(Self {
            key,
            dtype: dtype.unwrap_or(DType::U8),
            unknown_class: dtype.is_none().then_some(class),
            count,
            part,
        })
    }

    /// The tensor of one axis over `storage`, which is what the container holds under this key.
    pub(super) fn over(&self, storage: Option<Arc<Storage>>, big_endian: bool) -> Result<Tensor> {
        let storage = storage.ok_or_else(|| missing(self.key))?;
        if let Some(class) = self.unknown_class {
            return Tensor::of_unknown_type(class, Tensor::bytes_of(storage)?, [self.count].into());
        }
        let (first, count) = self.part.unwrap_or((0, self.count));
        let tensor = elements(storage, self.dtype, first, count)?;
        Ok(if big_endian { tensor.then(Step::SwapBytes) } else { tensor })
    }
}

pub(super) fn storage_dtype(class: &str) -> Result<DType> {
    dtypes::by_class(class, "Storage").ok_or_else(|| unknown_class(class))
}

pub(super) fn unknown_class(class: &str) -> Error {
    unsupported!("the storage class `{class}` is unknown")
}

pub(super) fn missing(key: &str) -> Error {
    ErrorKind::MissingStorage { key: key.into() }.into()
}

/// `count` consecutive elements of a storage.
pub(super) fn elements(storage: Arc<Storage>, dtype: DType, first: u64, count: usize) -> Result<Tensor> {
    let width = dtype.width() as u64;
    Tensor::view(storage, dtype, [count].into(), first.saturating_mul(width), [width].into())
}

/// The name of a class. Old files wrap a module's class in a persistent id, along with its source code.
pub(super) fn class_name(pickle: &Pickle, class: Id) -> Option<&str> {
    let Node::Persistent(key) = pickle[class] else { return pickle.global(class) };
    match *pickle.tuple(key)? {
        [tag, class, _file, _source] if pickle.text(tag) == Some("module") => pickle.global(class),
        [class, _file, _source] => pickle.global(class),
        _ => None,
    }
}
