//! Memory that Python owns, as slices.
#![allow(unsafe_code)]

use std::slice;

use pyo3::{buffer::PyUntypedBuffer, exceptions::PyValueError, prelude::*};
use tensorkeep::MappedPages;

/// A contiguous buffer. It keeps its owner alive and its bytes in place.
pub(crate) struct Memory(PyUntypedBuffer);

impl Memory {
    pub(crate) fn of(owner: &Bound<'_, PyAny>) -> PyResult<Self> {
        let buffer = PyUntypedBuffer::get(owner)?;
        if !buffer.is_c_contiguous() {
            return Err(PyValueError::new_err("the buffer is not contiguous"));
        }
        Ok(Self(buffer))
    }
}

impl AsRef<[u8]> for Memory {
    fn as_ref(&self) -> &[u8] {
        if self.0.len_bytes() == 0 {
            return &[];
        }
        // SAFETY: the exporter keeps these bytes valid until the buffer is released. As with any library that lets go
        // of the GIL, the program must not write to them from another thread meanwhile.
        unsafe { slice::from_raw_parts(self.0.buf_ptr().cast(), self.0.len_bytes()) }
    }
}

/// A tensor's bytes in its file, mapped so that a write changes only this process's copy.
#[pyclass(frozen, module = "tensorkeep._native")]
pub(crate) struct Pages {
    #[pyo3(get)]
    address: usize,
    _pages: MappedPages,
}

impl From<MappedPages> for Pages {
    fn from(mut pages: MappedPages) -> Self {
        Self { address: pages.as_mut().as_mut_ptr().expose_provenance(), _pages: pages }
    }
}

/// A buffer that a read fills.
pub(crate) struct Target(Memory);

impl Target {
    /// Fails if one is read-only, or two of them overlap.
    pub(crate) fn disjoint<'a, 'py: 'a>(owners: impl Iterator<Item = &'a Bound<'py, PyAny>>) -> PyResult<Vec<Self>> {
        let buffers = owners.map(Memory::of).collect::<PyResult<Vec<_>>>()?;
        if buffers.iter().any(|buffer| buffer.0.readonly()) {
            return Err(PyValueError::new_err("the buffer is read-only"));
        }
        let filled = buffers.iter().map(AsRef::as_ref).filter(|bytes| !bytes.is_empty());
        let mut ranges: Vec<_> = filled.map(<[u8]>::as_ptr_range).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        if ranges.windows(2).any(|pair| pair[0].end > pair[1].start) {
            return Err(PyValueError::new_err("two of the tensors to fill overlap in memory"));
        }
        Ok(buffers.into_iter().map(Self).collect())
    }

    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        let Memory(buffer) = &self.0;
        if buffer.len_bytes() == 0 {
            return &mut [];
        }
        // SAFETY: as for reading. The buffer is writable, and no other target of this read overlaps it.
        unsafe { slice::from_raw_parts_mut(buffer.buf_ptr().cast(), buffer.len_bytes()) }
    }
}
