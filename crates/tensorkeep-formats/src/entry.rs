//! What the table of formats says of each, and the `Format` type that it makes.

use core::fmt;

use tensorkeep_core::{
    base::{Error, Result, unsupported},
    io::Window,
};

#[cfg(feature = "archives")]
use super::containers::zip::Archive;
use super::{ENTRIES, Format, Opening, Output};
use crate::Contents;

/// One row of the table.
pub(super) struct Entry {
    pub(super) format: Format,
    pub(super) name: &'static str,
    pub(super) sign: Sign,
    /// The extensions that choose it for a save. Reading never goes by them.
    pub(super) extensions: &'static [&'static str],
    /// None if this build lacks its Cargo feature, or if other code reads it.
    pub(super) reader: Option<Reader>,
    /// One of a format that has a feature of its own also needs `save`.
    pub(super) writer: Option<Writer>,
    /// How to find it in a folder, if it can be several files.
    #[cfg(feature = "std")]
    pub(super) folder: &'static [super::folder::Search],
}

/// How a format is recognised. This works without its Cargo feature, so that an error can name what is lacking.
pub(super) enum Sign {
    /// The file starts with these bytes.
    Magic(&'static [u8]),
    /// The file's first bytes pass this test.
    Start(fn(&[u8]) -> bool),
    /// It is a zip archive that its reader claims.
    Zip,
    /// It is wrapped like a close relative, whose reader tells the two apart.
    Inner,
    /// It is several files, which its searches find by their names.
    Folder,
}

pub(super) enum Reader {
    File(fn(&Window, &Opening) -> Result<Contents>),
    #[cfg(feature = "archives")]
    Zip {
        claims: fn(&Archive) -> bool,
        read: fn(&Archive, &Opening) -> Result<Contents>,
    },
}

type Writer = fn(&Contents, &mut Output<'_>) -> Result<()>;

impl Reader {
    pub(super) const fn file(read: fn(&Window, &Opening) -> Result<Contents>) -> Self {
        Self::File(read)
    }

    #[cfg(feature = "archives")]
    pub(super) const fn zip(claims: fn(&Archive) -> bool, read: fn(&Archive, &Opening) -> Result<Contents>) -> Self {
        Self::Zip { claims, read }
    }
}

/// Makes the enum `Format`, and `ENTRIES` in the same order.
macro_rules! formats {
    ($(
        $(#[$doc:meta])*
        $variant:ident {
            name: $name:literal,
            sign: $sign:expr,
            $(extensions: [$($extension:literal),*],)?
            $(feature: $feature:literal,)?
            $(reader: $reader:expr,)?
            $(writer: $writer:expr,)?
            $(folder: [$($search:expr),* $(,)?],)?
        }
    )*) => {
        /// A checkpoint's file format.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Format {
            $($(#[$doc])* $variant,)*
        }

        static ENTRIES: &[entry::Entry] = &[$(entry::Entry {
            format: Format::$variant,
            name: $name,
            sign: $sign,
            extensions: &[$($($extension),*)?],
            #[cfg(all($(feature = $feature)?))]
            reader: entry::optional!($($reader)?),
            #[cfg(not(all($(feature = $feature)?)))]
            reader: None,
            #[cfg(all($(feature = "save", feature = $feature)?))]
            writer: entry::optional!($($writer)?),
            #[cfg(not(all($(feature = "save", feature = $feature)?)))]
            writer: None,
            #[cfg(all(feature = "std", $(feature = $feature)?))]
            folder: &[$($($search),*)?],
            #[cfg(all(feature = "std", not(all($(feature = $feature)?))))]
            folder: &[],
        },)*];
    };
}

macro_rules! optional {
    () => {
        None
    };
    ($value:expr) => {
        Some($value)
    };
}

pub(super) use {formats, optional};

impl Format {
    fn entry(self) -> &'static Entry {
        &ENTRIES[self as usize]
    }

    /// The format that a path's extension names, among those that can be written.
    ///
    /// It looks past an ending that says nothing of the content, as in `last.pth.tar` and `model.pt.tmp`.
    #[cfg(feature = "std")]
    #[doc(hidden)]
    pub fn for_path(path: &std::path::Path) -> Option<Self> {
        let extension = path.extension()?.to_str()?.to_ascii_lowercase();
        if matches!(extension.as_str(), "tar" | "tmp" | "temp" | "part" | "bak") {
            let inner = Self::for_path(path.file_stem()?.as_ref())?;
            // Only PyTorch's users call a file that is no archive a .tar.
            return (extension != "tar" || inner == Self::PyTorchZip).then_some(inner);
        }
        let entry = ENTRIES.iter().find(|entry| entry.extensions.contains(&extension.as_str()))?;
        Some(entry.format)
    }

    /// The usual one, if it can be written as a file.
    #[cfg(feature = "std")]
    pub(crate) fn extension(self) -> Option<&'static str> {
        self.entry().extensions.first().copied()
    }

    /// Opens a file that is known to be in this format.
    pub(super) fn read(self, file: &Window, opening: &Opening) -> Result<Contents> {
        match &self.entry().reader {
            Some(Reader::File(read)) => read(file, opening),
            #[cfg(feature = "archives")]
            Some(Reader::Zip { read, .. }) => read(&Archive::open(file, opening)?, opening),
            None => Err(left_out(self)),
        }
    }

    /// Writes `checkpoint` as one file.
    #[doc(hidden)]
    pub fn write(self, checkpoint: &Contents, output: &mut Output<'_>) -> Result<()> {
        self.writer()?(checkpoint, output)
    }

    /// Fails unless it can be written as one file.
    #[doc(hidden)]
    pub fn check_writable(self) -> Result<()> {
        self.writer().map(drop)
    }

    fn writer(self) -> Result<Writer> {
        self.entry()
            .writer
            .ok_or_else(|| unsupported!("tensorkeep can't write the format {self} as one file; convert it to another"))
    }
}

pub(super) fn left_out(kind: impl fmt::Display) -> Error {
    unsupported!("this build of tensorkeep lacks the Cargo feature that reads {kind} files")
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.entry().name)
    }
}
