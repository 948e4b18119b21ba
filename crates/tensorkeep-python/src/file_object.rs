//! A Python file object as a writer.

use std::io::{self, Seek, SeekFrom, Write};

use pyo3::{prelude::*, types::PyBytes};

pub(crate) struct FileObject {
    file: Py<PyAny>,
    /// What it raised, which the caller should get as it is. It is not called again after that.
    pub(crate) raised: Option<PyErr>,
}

impl FileObject {
    pub(crate) fn new(file: Py<PyAny>) -> Self {
        Self { file, raised: None }
    }

    fn call<T>(&mut self, method: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> io::Result<T> {
        if self.raised.is_none() {
            match Python::attach(|py| method(self.file.bind(py))) {
                Ok(result) => return Ok(result),
                Err(error) => self.raised = Some(error),
            }
        }
        Err(io::Error::other("the file object raised an error"))
    }
}

impl Write for FileObject {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.call(|file| {
            // A raw file may take only some, and many other objects return no count.
            let count = file.call_method1("write", (PyBytes::new(file.py(), bytes),))?;
            Ok(count.extract().unwrap_or(usize::MAX).min(bytes.len()))
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.call(|file| if file.hasattr("flush")? { file.call_method0("flush").map(drop) } else { Ok(()) })
    }
}

impl Seek for FileObject {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.call(|file| {
            match to {
                SeekFrom::Start(offset) => file.call_method1("seek", (offset, 0)),
                SeekFrom::Current(offset) => file.call_method1("seek", (offset, 1)),
                SeekFrom::End(offset) => file.call_method1("seek", (offset, 2)),
            }?;
            file.call_method0("tell")?.extract()
        })
    }
}
