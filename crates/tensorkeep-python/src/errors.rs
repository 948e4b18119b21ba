//! The library's errors as Python's exceptions.

use std::{error::Error as _, io};

use pyo3::{
    exceptions::{
        PyConnectionError, PyFileExistsError, PyFileNotFoundError, PyMemoryError, PyOSError, PyPermissionError,
    },
    import_exception,
    prelude::*,
};
use tensorkeep::{Error, ErrorKind, RecordError};

use crate::wording;

import_exception!(tensorkeep._errors, CheckpointError);
import_exception!(tensorkeep._errors, DamagedError);
import_exception!(tensorkeep._errors, LimitError);
import_exception!(tensorkeep._errors, LockedError);
import_exception!(tensorkeep._errors, RefusedError);
import_exception!(tensorkeep._errors, UnknownNameError);

/// Neither type is ours, so `?` can't convert between them.
pub(crate) trait Raise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> Raise<T> for Result<T, Error> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| exception(&error))
    }
}

impl<T> Raise<T> for Result<T, RecordError> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(|error| match error {
            RecordError::Io(error) => exception(&error),
            other => CheckpointError::new_err(other.to_string()),
        })
    }
}

fn exception(error: &Error) -> PyErr {
    if let Some(raised) = error.source().and_then(|source| source.downcast_ref::<PyErr>()) {
        return Python::attach(|py| raised.clone_ref(py));
    }
    let message = wording::error(error);
    match error.kind() {
        ErrorKind::Io(cause) => match cause.raw_os_error() {
            // Python picks the subclass by the number, which on Windows is of another kind.
            Some(number) if cfg!(unix) => PyOSError::new_err((number, message)),
            _ => io::Error::new(cause.kind(), message).into(),
        },
        ErrorKind::NotFound => PyFileNotFoundError::new_err(message),
        ErrorKind::AlreadyExists => PyFileExistsError::new_err(message),
        ErrorKind::Denied { .. } => PyPermissionError::new_err(message),
        ErrorKind::Network(_) => PyConnectionError::new_err(message),
        ErrorKind::OutOfMemory { .. } => PyMemoryError::new_err(message),
        ErrorKind::UnknownName { .. } => UnknownNameError::new_err(message),
        ErrorKind::Limit { .. } => LimitError::new_err(message),
        ErrorKind::Refused(_) => RefusedError::new_err(message),
        ErrorKind::Locked => LockedError::new_err(message),
        _ if error.is_damage() => DamagedError::new_err(message),
        _ => CheckpointError::new_err(message),
    }
}
