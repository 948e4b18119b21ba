//! Bounds on what a file may make the library allocate or do.

use crate::base::{ErrorKind, Result};

/// How much a file may ask for before it is refused. The defaults are well above real use.
///
/// ```
/// let mut limits = tensorkeep::Limits::default();
/// limits.index_bytes = 4 << 30;
/// let options = tensorkeep::OpenOptions::new().limits(limits);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The size of the index (the header or pickle), as stored and as parsed. 1 GiB.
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
pub(crate) const NESTING_CEILING: u64 = 200;

impl Limits {
    pub(crate) fn check_nesting(&self, depth: usize) -> Result<()> {
        Budget::new("nesting", self.nesting.min(NESTING_CEILING)).spend(depth as u64)
    }
}

/// What is left of one limit.
#[derive(Clone)]
pub(crate) struct Budget {
    name: &'static str,
    limit: u64,
    spent: u64,
}

impl Budget {
    pub(crate) fn new(name: &'static str, limit: u64) -> Self {
        Self { name, limit, spent: 0 }
    }

    pub(crate) fn remaining(&self) -> u64 {
        self.limit.saturating_sub(self.spent)
    }

    pub(crate) fn spend(&mut self, amount: u64) -> Result<()> {
        self.spent = self.spent.saturating_add(amount);
        match self.spent <= self.limit {
            true => Ok(()),
            false => Err(ErrorKind::Limit { name: self.name, limit: self.limit }.into()),
        }
    }
}

/// The budget for one field of a [`Limits`], which names that field when it runs out.
macro_rules! budget {
    ($limits:expr, $field:ident) => {
        $crate::base::Budget::new(stringify!($field), $limits.$field)
    };
}

pub(crate) use budget;
