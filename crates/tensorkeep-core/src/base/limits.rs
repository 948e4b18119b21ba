//! Bounds on what a file may make the library allocate or do.

use alloc::{sync::Arc, vec::Vec};
#[cfg(not(target_has_atomic = "64"))]
use core::sync::atomic::AtomicU32 as Counter;
#[cfg(target_has_atomic = "64")]
use core::sync::atomic::AtomicU64 as Counter;
use core::sync::atomic::Ordering::Relaxed;

use crate::base::{Error, ErrorKind, Result};

/// How much a file may ask for before it is refused. The defaults are well above real use.
///
/// All the files of a folder count together.
///
/// ```
/// let mut limits = tensorkeep::Limits::default();
/// limits.index_bytes = 4 << 30;
/// let options = tensorkeep::OpenOptions::new().limits(limits);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The size of the index (headers, pickles and metadata) as stored, plus all that it is parsed to. 1 GiB.
    pub index_bytes: u64,
    /// The number of tensors. 5 million.
    pub tensors: u64,
    /// How deep containers may nest. 100; it counts as 200 at most, which fits a default thread stack.
    pub nesting: u64,
    /// The total that compressed data may unpack to. 256 GiB.
    pub decompressed_bytes: u64,
    /// How far the tensors' total size may exceed 16 times what is stored, as it can through stride 0 and ties. 4 GiB.
    pub expanded_bytes: u64,
    /// How much the index may grow because one container is reached by several paths. 128 MiB.
    pub repeated_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            index_bytes: 1 << 30,
            tensors: 5_000_000,
            nesting: 100,
            decompressed_bytes: 256 << 30,
            expanded_bytes: 4 << 30,
            repeated_bytes: 128 << 20,
        }
    }
}

/// The deepest recursion that any walk over values makes, whatever [`Limits::nesting`] says.
pub const NESTING_CEILING: u64 = 200;

impl Limits {
    #[doc(hidden)]
    pub fn check_nesting(&self, depth: usize) -> Result<()> {
        check("nesting", self.nesting.min(NESTING_CEILING), depth as u64)
    }

    #[doc(hidden)]
    pub fn check_tensors(&self, count: u64) -> Result<()> {
        check("tensors", self.tensors, count)
    }
}

fn check(name: &'static str, limit: u64, amount: u64) -> Result<()> {
    if amount > limit {
        return Err(ErrorKind::Limit { name, limit }.into());
    }
    Ok(())
}

/// What is left of one limit. Its clones spend from the same amount.
///
/// What is freed is not given back, bar a [`refund`](Self::refund), so it bounds the time that parsing takes too.
#[derive(Clone)]
pub struct Budget {
    name: &'static str,
    limit: u64,
    spent: Arc<Counter>,
}

#[allow(clippy::useless_conversion, reason = "the counter has 32 bits on some targets")]
impl Budget {
    pub fn new(name: &'static str, limit: u64) -> Self {
        Self { name, limit, spent: Arc::default() }
    }

    pub fn spent(&self) -> u64 {
        self.spent.load(Relaxed).into()
    }

    pub fn remaining(&self) -> u64 {
        self.limit - self.spent()
    }

    /// Spends `amount`, or fails and spends nothing.
    pub fn spend(&self, amount: u64) -> Result<()> {
        let add = |spent| u64::from(spent).checked_add(amount).filter(|&total| total <= self.limit)?.try_into().ok();
        self.spent.try_update(Relaxed, Relaxed, add).map(drop).map_err(|_| self.exceeded())
    }

    /// Gives back what is freed. So that time stays bounded, `amount` must be in proportion to bytes that are stored.
    pub fn refund(&self, amount: u64) {
        let subtract = |spent| u64::from(spent).saturating_sub(amount).try_into().ok();
        self.spent.try_update(Relaxed, Relaxed, subtract).ok();
    }

    /// Fails unless `amount` could be spent. It is for memory that is freed at once.
    pub fn check(&self, amount: u64) -> Result<()> {
        check(self.name, self.limit, self.spent().saturating_add(amount))
    }

    /// Spends what an allocation of `len` bytes takes.
    pub fn spend_allocation(&self, len: u64) -> Result<()> {
        self.spend(allocation(len))
    }

    /// An empty list with room for `count` items, which is spent.
    pub fn reserve<T>(&self, count: usize) -> Result<Vec<T>> {
        let (mut list, bytes) = (Vec::new(), count.saturating_mul(size_of::<T>()));
        self.spend_allocation(bytes as u64)?;
        list.try_reserve_exact(count).map_err(|_| ErrorKind::OutOfMemory { bytes })?;
        Ok(list)
    }

    /// Adds to a list whose final length is unknown, and spends what it grows by.
    pub fn push<T>(&self, list: &mut Vec<T>, item: T) -> Result<()> {
        if list.len() == list.capacity() {
            let more = list.len().div_ceil(2).max(1);
            let bytes = more * size_of::<T>();
            self.spend_allocation(bytes as u64)?;
            list.try_reserve_exact(more).map_err(|_| ErrorKind::OutOfMemory { bytes })?;
        }
        list.push(item);
        Ok(())
    }

    pub fn exceeded(&self) -> Error {
        ErrorKind::Limit { name: self.name, limit: self.limit }.into()
    }
}

/// About how much memory an allocation of `len` bytes takes. Allocators add a header, and have a smallest size.
pub fn allocation(len: u64) -> u64 {
    if len == 0 { 0 } else { len.saturating_add(16).max(32) }
}

/// A new budget for one field of a [`Limits`], which names that field when it runs out.
#[doc(hidden)]
#[macro_export]
macro_rules! budget {
    ($limits:expr, $field:ident) => {
        $crate::base::Budget::new(stringify!($field), $limits.$field)
    };
}

pub use budget;
