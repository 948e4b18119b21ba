//! What the table of formats says of each, and the `Format` type that it makes.

use core::fmt;

#[cfg(feature = "archives")]
use super::containers::zip::Archive;
use super::{ENTRIES, Format, Opening, Output};
use crate::{
    base::{Error, Result, unsupported},
    checkpoint::Checkpoint,
    io::Window,
};

/// One row of the table.
pub(super) struct Entry {
    pub(super) format: Format,
    pub(super) name: &'static str,
    pub(super) sign: Sign,
    /// The extensions that choose it for a save. Reading never goes by them.
    pub(super) extensions: &'static [&'static str],
    /// None if this build lacks its Cargo feature, or if other code reads it.
    pub(super) code: Option<Code>,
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

/// A format's reader, and its writer if it has one.
pub(super) struct Code {
    pub(super) reader: Reader,
    writer: Option<Writer>,
}

pub(super) enum Reader {
    File(fn(&Window, &Opening) -> Result<Checkpoint>),
    #[cfg(feature = "archives")]
    Zip {
        claims: fn(&Archive) -> bool,
        read: fn(&Archive, &Opening) -> Result<Checkpoint>,
    },
}

type Writer = fn(&Checkpoint, &mut Output<'_>) -> Result<()>;

impl Code {
    pub(super) const fn file(read: fn(&Window, &Opening) -> Result<Checkpoint>) -> Self {
        Self { reader: Reader::File(read), writer: None }
    }

    #[cfg(feature = "archives")]
    pub(super) const fn zip(claims: fn(&Archive) -> bool, read: fn(&Archive, &Opening) -> Result<Checkpoint>) -> Self {
        Self { reader: Reader::Zip { claims, read }, writer: None }
    }

    pub(super) const fn written_by(self, writer: Writer) -> Self {
        Self { writer: Some(writer), ..self }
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
            $(code: $code:expr,)?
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
            code: entry::optional!($($code)?),
            #[cfg(not(all($(feature = $feature)?)))]
            code: None,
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
    #[cfg(feature = "std")]
    pub(crate) fn for_path(path: &std::path::Path) -> Option<Self> {
        let extension = path.extension()?.to_str()?.to_ascii_lowercase();
        let entry = ENTRIES.iter().find(|entry| entry.extensions.contains(&extension.as_str()))?;
        Some(entry.format)
    }

    /// The usual one, if it can be written as a file.
    #[cfg(feature = "std")]
    pub(crate) fn extension(self) -> Option<&'static str> {
        self.entry().extensions.first().copied()
    }

    /// Opens a file that is known to be in this format.
    pub(super) fn read(self, file: &Window, opening: &Opening) -> Result<Checkpoint> {
        match self.entry().code.as_ref().map(|code| &code.reader) {
            Some(Reader::File(read)) => read(file, opening),
            #[cfg(feature = "archives")]
            Some(Reader::Zip { read, .. }) => read(&Archive::open(file, opening)?, opening),
            None => Err(left_out(self)),
        }
    }

    /// Writes `checkpoint` as one file.
    pub(crate) fn write(self, checkpoint: &Checkpoint, output: &mut Output<'_>) -> Result<()> {
        match self.entry().code.as_ref().and_then(|code| code.writer) {
            Some(write) => write(checkpoint, output),
            None => Err(unsupported!("this build of tensorkeep can't write the format {self} as one file")),
        }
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

impl Checkpoint {
    /// The format that it was opened from.
    pub fn format(&self) -> Option<Format> {
        let name = self.origin.format?;
        ENTRIES.iter().find(|entry| entry.name == name).map(|entry| entry.format)
    }

    pub(super) fn set_format(&mut self, format: Format) {
        self.origin.format = Some(format.entry().name);
    }
}
