//! The one error type.

use alloc::{
    boxed::Box,
    string::{String, ToString},
    sync::Arc,
    vec::Vec,
};
use core::fmt::{self, Display};

use crate::base::{Escaped, Quoted, Remedy, Warning};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// What went wrong, in which file and at which tensor. It prints as one line that is safe for a terminal.
///
/// The line ends with the [`remedies`](Self::remedies). The alternate form, `{:#}`, leaves those out.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    file: Option<String>,
    tensor: Option<String>,
    remedy: Option<Remedy>,
    /// A server's own word for what went wrong, such as `NoSuchBucket`.
    server_code: Option<String>,
    source: Option<Arc<dyn core::error::Error + Send + Sync>>,
}

/// The cause of an [`Error`].
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operating system refused a read or a write.
    #[cfg(feature = "std")]
    #[error("{0}")]
    Io(Arc<std::io::Error>),

    /// The file has no bytes.
    #[error("the file is empty (0 bytes); download or save it again")]
    Empty,

    /// The file is the stub that Git leaves in place of a large file.
    #[error("this is a Git LFS pointer, not the weights; fetch them with `git lfs pull`")]
    LfsPointer,

    /// The file is what a web server sent in place of the download.
    #[error(
        "this is an HTML or XML page, not a checkpoint; download it again from the direct link, signed in if need be"
    )]
    WebPage,

    /// The file is in no checkpoint format.
    #[error("not a checkpoint: {}", match .looks_like {
        Some(kind) => alloc::format!("it looks like {kind}"),
        None => "its format is not recognized".into(),
    })]
    NotACheckpoint {
        /// What it seems to be.
        looks_like: Option<&'static str>,
    },

    /// The file ends early.
    #[error("the file is truncated{}; download or copy it again", match .missing {
        Some(1) => ": 1 byte is missing".into(),
        Some(bytes) => alloc::format!(": {bytes} bytes are missing"),
        None => String::from(", and its index is incomplete"),
    })]
    Truncated {
        /// How many bytes are missing, when the index says.
        missing: Option<u64>,
    },

    /// The file breaks the rules of its format.
    #[error("the file is damaged: {0}")]
    Malformed(String),

    /// A tensor views a storage that the file doesn't hold.
    #[error("its storage `{key}` is missing from the file")]
    MissingStorage {
        /// The storage's name in the file.
        key: String,
    },

    /// A tensor reaches past the end of its storage.
    #[error("its storage is too short: it holds {available} bytes and needs {needed}")]
    ShortStorage {
        /// The bytes that the tensor reaches.
        needed: u64,
        /// The bytes that the storage holds.
        available: u64,
    },

    /// Data doesn't match its checksum.
    #[error(
        "checksum mismatch (CRC-32 {actual:08x}, recorded {expected:08x}): the data is damaged, or was \
         changed by a tool that kept the old checksum"
    )]
    Checksum {
        /// The CRC-32 that the file records.
        expected: u32,
        /// The CRC-32 of the bytes read.
        actual: u32,
    },

    /// Data doesn't match its checksum, in a file that another program has written anew with our metadata in it.
    #[error("another tool changed its values, and kept the checksum of the old ones")]
    StaleChecksum,

    /// An index names a file that its folder doesn't have.
    #[error("`{name}` is missing from the folder; download or copy it again")]
    MissingFile {
        /// The file's path in the folder.
        name: String,
    },

    /// A folder lacks the file of one of the processes that saved it.
    #[error("rank {rank} is missing: the folder has no `{name}`; copy it from the machine that saved it")]
    MissingRank {
        /// Counted from 0.
        rank: usize,
        /// The name that its file would have.
        name: String,
    },

    /// A folder holds more than one checkpoint.
    #[error("the folder holds several checkpoints, so name one of them: {}", Quoted(.names))]
    SeveralCheckpoints {
        /// Their files' names.
        names: Vec<String>,
    },

    /// Two tensors have one name.
    #[error("two tensors have the same name")]
    DuplicateName,

    /// Rules gave two tensors one name.
    #[error("the rules give this name to both `{first}` and `{second}`; make the rename narrower, or drop one")]
    NameClash {
        /// The first tensor's name before the rules.
        first: String,
        /// The second tensor's name before the rules.
        second: String,
    },

    /// A rule is not well formed, or doesn't fit a tensor that it matches.
    #[error("{}{problem}", .line.map(|line| alloc::format!("line {line}: ")).unwrap_or_default())]
    Rule {
        /// The line in the rules file, counted from 1.
        line: Option<usize>,
        /// What is wrong.
        problem: String,
    },

    /// No tensor or value has the name asked for.
    #[error("nothing is named `{name}`{}", match .nearest.as_slice() {
        [] => String::new(),
        names => alloc::format!("; the nearest names are {}", Quoted(names)),
    })]
    UnknownName {
        /// The name asked for.
        name: String,
        /// Similar names that do exist, best first.
        nearest: Vec<String>,
    },

    /// The tensor was saved from PyTorch's meta device.
    #[error("it is a meta tensor, saved with a shape but no data")]
    NoData,

    /// The file was written to after it was opened.
    #[error("the file changed while it was open; open it again")]
    Changed,

    /// The file needs more than one of the `Limits` allows.
    #[error("the file needs more than the limit `{name}` allows ({limit})")]
    Limit {
        /// The field of `Limits`.
        name: &'static str,
        /// Its value.
        limit: u64,
    },

    /// An allocation failed.
    #[error("not enough memory for {bytes} bytes")]
    OutOfMemory {
        /// The size asked for.
        bytes: usize,
    },

    /// A save would replace a file, and was told not to.
    #[error("it already exists")]
    AlreadyExists,

    /// The result would be partial, guessed at or ruined, and that was not allowed.
    #[error("{0:#}")]
    Refused(Warning),

    /// A save would replace its own input, and lose a part of it that nobody asked to remove.
    #[error("it is also the input, and overwriting it would lose {lost}; choose another name for the output")]
    WouldLoseInput {
        /// What would be lost, in words.
        lost: String,
    },

    /// A save would change one file of a whole that has checksums or an index over it.
    #[error("it is part of {whole}, which this change would leave damaged; {instead}")]
    PartOfWhole {
        /// Such as "a folder of shards".
        whole: &'static str,
        /// What to do, in words.
        instead: &'static str,
    },

    /// A learning rate was changed that the saved scheduler computes anew at its next step.
    #[error("the saved scheduler would undo the change to `{path}` at its next step; set {also} too")]
    UndoneByScheduler {
        /// The path of the learning rate.
        path: String,
        /// The value that the scheduler computes it from.
        also: String,
    },

    /// A server has nothing at that place.
    #[error("no checkpoint is there (404); check the URL and the revision, and if it is a folder, name the file in it")]
    NotFound,

    /// A server refused access.
    #[error("access is denied ({status}); {credentials}")]
    Denied {
        /// 401 or 403.
        status: u16,
        /// What to check.
        credentials: &'static str,
    },

    /// A request failed, and so did its retries.
    #[error("the request failed: {0}")]
    Network(String),

    /// Another save or checkpointer is writing to the folder.
    #[error("another save or checkpointer is writing here; wait for it or stop it, or choose another folder")]
    Locked,

    /// A save or a load was cancelled, and changed nothing.
    #[error("it was cancelled, and nothing was written or loaded")]
    Cancelled,

    /// The input is valid, but asks for something that the library or the target format can't do.
    #[error("{0}")]
    Unsupported(String),

    /// The caller's request doesn't fit the data: a wrong element type, shape or value.
    #[error("{0}")]
    Invalid(String),

    /// An error made by [`Error::custom`].
    #[error("{0}")]
    Custom(String),
}

impl Error {
    /// An error of your own, such as one from your `Source`. It may be a text, and stays the
    /// [`source`](core::error::Error::source).
    ///
    /// ```
    /// # use std::error::Error as _;
    /// # use tensorkeep::{Error, OpenOptions, Result, Source};
    /// #[derive(Debug, thiserror::Error)]
    /// #[error("the card was pulled out")]
    /// struct Unplugged;
    ///
    /// struct Card;
    /// impl Source for Card {
    ///     fn size(&self) -> u64 {
    ///         4096
    ///     }
    ///     fn read_at(&self, _offset: u64, _buffer: &mut [u8]) -> Result<()> {
    ///         Err(Error::custom(Unplugged))
    ///     }
    /// }
    ///
    /// let error = OpenOptions::new().open_source(Card).unwrap_err();
    /// assert!(error.source().is_some_and(|source| source.is::<Unplugged>()));
    /// ```
    pub fn custom(error: impl Into<Box<dyn core::error::Error + Send + Sync>>) -> Self {
        let source = error.into();
        let mut error = Self::from(ErrorKind::Custom(source.to_string()));
        error.0.source = Some(source.into());
        error
    }

    /// What went wrong.
    pub fn kind(&self) -> &ErrorKind {
        &self.0.kind
    }

    /// The file concerned, if the bytes came from one.
    pub fn file(&self) -> Option<&str> {
        self.0.file.as_deref()
    }

    /// The tensor concerned, if there is one.
    pub fn tensor(&self) -> Option<&str> {
        self.0.tensor.as_deref()
    }

    /// The best setting or rule that gets past this error, if there is one.
    pub fn remedy(&self) -> Option<Remedy> {
        self.remedies().next()
    }

    /// Each setting or rule that gets past this error, the best first.
    pub fn remedies(&self) -> impl Iterator<Item = Remedy> {
        let of_kind = match self.kind() {
            ErrorKind::Checksum { .. } | ErrorKind::StaleChecksum => [Some(Remedy::SkipChecksums), None],
            ErrorKind::Limit { name, .. } => [Some(Remedy::RaiseLimit(name)), None],
            ErrorKind::AlreadyExists => [Some(Remedy::Overwrite), None],
            ErrorKind::NoData => [Some(Remedy::Drop), None],
            ErrorKind::Refused(warning) => [warning.remedy(), warning.needs().map(Remedy::Allow)],
            _ => [None, None],
        };
        of_kind.into_iter().chain([self.0.remedy]).flatten()
    }

    /// Whether the cause is that the file is cut off or corrupted, as opposed to unreachable or of an unknown kind.
    pub fn is_damage(&self) -> bool {
        use ErrorKind::*;
        matches!(
            self.kind(),
            Empty
                | Truncated { .. }
                | Malformed(_)
                | MissingStorage { .. }
                | ShortStorage { .. }
                | MissingFile { .. }
                | MissingRank { .. }
                | Checksum { .. }
                | StaleChecksum
        )
    }

    /// Gives a remedy to an error whose kind is too broad to have one.
    #[doc(hidden)]
    pub fn with_remedy(mut self, remedy: Remedy) -> Self {
        self.0.remedy = Some(remedy);
        self
    }

    #[doc(hidden)]
    pub fn with_server_code(mut self, code: Option<&str>) -> Self {
        self.0.server_code = code.map(String::from);
        self
    }

    #[doc(hidden)]
    pub fn server_code(&self) -> Option<&str> {
        self.0.server_code.as_deref()
    }

    /// Names the file, unless a step nearer the fault already has.
    #[doc(hidden)]
    pub fn in_file(mut self, file: Option<&str>) -> Self {
        self.0.file = self.0.file.take().or_else(|| file.map(String::from));
        self
    }

    /// Names another tensor, or none if `name` is empty.
    #[doc(hidden)]
    pub fn moved_to(mut self, name: &str) -> Self {
        self.0.tensor = None;
        self.at_tensor(name)
    }

    /// Names the tensor, unless a step nearer the fault already has.
    #[doc(hidden)]
    pub fn at_tensor(mut self, name: &str) -> Self {
        self.0.tensor = self.0.tensor.take().or_else(|| (!name.is_empty()).then(|| name.into()));
        self
    }
}

impl From<ErrorKind> for Error {
    fn from(kind: ErrorKind) -> Self {
        Self(Box::new(Details { kind, file: None, tensor: None, remedy: None, server_code: None, source: None }))
    }
}

#[cfg(feature = "std")]
impl From<std::io::Error> for Error {
    /// Unwraps an `Error` that travelled through an `io::Read` or `io::Write`.
    fn from(error: std::io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| ErrorKind::Io(error.into()).into())
    }
}

#[cfg(feature = "std")]
impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = self.file() {
            write!(f, "{}: ", Escaped(file))?;
        }
        if let Some(tensor) = self.tensor() {
            write!(f, "tensor `{}`: ", Escaped(tensor))?;
        }
        write!(f, "{}", Escaped(self.kind()))?;
        if let Some(code) = self.server_code() {
            write!(f, " (the server says {code})")?;
        }
        if !f.alternate() {
            self.remedies().try_for_each(|remedy| write!(f, "; {remedy}"))?;
        }
        Ok(())
    }
}

/// The message, since `Debug` is what `unwrap` and a `main` that returns an error show.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

impl core::error::Error for Error {
    fn source(&self) -> Option<&(dyn core::error::Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! malformed {
    ($($message:tt)*) => { $crate::base::Error::from($crate::base::ErrorKind::Malformed(alloc::format!($($message)*))) };
}

#[doc(hidden)]
#[macro_export]
macro_rules! unsupported {
    ($($message:tt)*) => { $crate::base::Error::from($crate::base::ErrorKind::Unsupported(alloc::format!($($message)*))) };
}

#[doc(hidden)]
#[macro_export]
macro_rules! invalid {
    ($($message:tt)*) => { $crate::base::Error::from($crate::base::ErrorKind::Invalid(alloc::format!($($message)*))) };
}

pub use {invalid, malformed, unsupported};
