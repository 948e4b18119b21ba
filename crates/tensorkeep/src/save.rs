//! Saving a checkpoint in any format.

use alloc::{sync::Arc, vec::Vec};
use core::fmt;
#[cfg(feature = "std")]
use std::path::Path;

use crate::{
    checkpoint::Checkpoint,
    error::{Result, unsupported},
    format::Format,
    formats::{burn::burnpack, safetensors},
    write::{Output, Progress, Saved, Sink},
};

impl Checkpoint {
    /// Streams the checkpoint to `path`, in the format that its extension names, replacing any file there.
    ///
    /// When this returns, the new file is whole and on disk. If it fails, the old one is untouched. The same
    /// checkpoint always gives the same bytes.
    #[cfg(feature = "std")]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<Saved> {
        SaveOptions::new().save(self, path)
    }

    /// The bytes that saving in `format` would write.
    pub fn to_bytes(&self, format: Format) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        SaveOptions::new().write(self, format, Some(&mut bytes)).map(|_| bytes)
    }
}

/// How to save a checkpoint, when the defaults won't do.
#[derive(Clone)]
pub struct SaveOptions {
    format: Option<Format>,
    overwrite: bool,
    progress: Arc<dyn Fn(Progress) + Send + Sync>,
}

impl Default for SaveOptions {
    fn default() -> Self {
        Self { format: None, overwrite: true, progress: Arc::new(drop) }
    }
}

impl SaveOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the format, which otherwise follows from the path's extension.
    #[must_use]
    pub fn format(self, format: Format) -> Self {
        Self { format: Some(format), ..self }
    }

    /// Sets whether an existing file is replaced. It is by default.
    #[must_use]
    pub fn overwrite(self, overwrite: bool) -> Self {
        Self { overwrite, ..self }
    }

    /// Calls `report` on the saving thread after every few megabytes.
    #[must_use]
    pub fn progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(report), ..self }
    }

    /// Like [`Checkpoint::save`], with these options.
    #[cfg(feature = "std")]
    pub fn save(&self, checkpoint: &Checkpoint, path: impl AsRef<Path>) -> Result<Saved> {
        let path = path.as_ref();
        self.save_file(checkpoint, path).map_err(|error| error.in_file(Some(&path.to_string_lossy())))
    }

    /// Makes every check that [`save`](Self::save) makes before it reads a tensor, and writes nothing.
    #[cfg(feature = "std")]
    pub fn dry_run(&self, checkpoint: &Checkpoint, path: impl AsRef<Path>) -> Result<Saved> {
        let path = path.as_ref();
        let rehearse = || {
            let format = self.format.map_or_else(|| format_for(path), Ok)?;
            crate::write::AtomicFile::check(path, self.overwrite)?;
            self.write(checkpoint, format, None)
        };
        rehearse().map_err(|error| error.in_file(Some(&path.to_string_lossy())))
    }

    #[cfg(feature = "std")]
    fn save_file(&self, checkpoint: &Checkpoint, path: &Path) -> Result<Saved> {
        let format = self.format.map_or_else(|| format_for(path), Ok)?;
        let mut file = crate::write::AtomicFile::create(path, self.overwrite)?;
        let saved = self.write(checkpoint, format, Some(&mut file))?;
        file.commit().map(|()| saved)
    }

    fn write(&self, checkpoint: &Checkpoint, format: Format, sink: Option<&mut dyn Sink>) -> Result<Saved> {
        let mut output = Output::new(sink.map(|sink| sink as _), checkpoint, &*self.progress);
        match format {
            Format::Safetensors => safetensors::write(checkpoint, &mut output)?,
            Format::Burnpack => burnpack::write(checkpoint, &mut output)?,
            _ => return Err(unsupported!("the format {format} can be read but not written")),
        }
        Ok(output.saved)
    }
}

impl fmt::Debug for SaveOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("SaveOptions");
        fields.field("format", &self.format).field("overwrite", &self.overwrite).finish_non_exhaustive()
    }
}

#[cfg(feature = "std")]
pub(crate) fn format_for(path: &Path) -> Result<Format> {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("safetensors") => Ok(Format::Safetensors),
        Some("bpk") => Ok(Format::Burnpack),
        _ => Err(unsupported!("its extension names no format that can be written; use .safetensors or .bpk")),
    }
}
