//! Saving one file, on disk or in a bucket.

use std::{path::Path, sync::Arc};

use super::path::Run;
use crate::{
    base::{ErrorKind, Result, invalid},
    checkpoint::Checkpoint,
    files::SaveOptions,
    formats::{Format, Saved},
    io::{AtomicFile, NewFile, Store, location},
};

pub(super) fn save(
    options: &SaveOptions,
    checkpoint: &Checkpoint,
    format: Format,
    path: &Path,
    run: Run,
) -> Result<Saved> {
    let target = Target::checked(path, options.overwrite)?;
    if run == Run::Dry {
        return options.write(checkpoint, format, None);
    }
    let mut file: Box<dyn NewFile> = match target {
        Target::Disk => Box::new(AtomicFile::create(path, options.overwrite)?),
        Target::Bucket { store, name } => store.create(name)?,
    };
    let saved = options.write(checkpoint, format, Some(&mut *file))?;
    file.commit()?;
    Ok(saved)
}

enum Target<'a> {
    Disk,
    Bucket { store: Arc<dyn Store>, name: &'a str },
}

impl<'a> Target<'a> {
    fn checked(path: &'a Path, overwrite: bool) -> Result<Self> {
        let Some((scheme, rest)) = location::as_url(path) else {
            AtomicFile::check(path, overwrite)?;
            return Ok(Self::Disk);
        };
        let (folder, name) = rest.rsplit_once('/').ok_or_else(|| invalid!("it names no file in the bucket"))?;
        let store = location::store(Path::new(&format!("{scheme}://{folder}")))?;
        if !overwrite && store.reader()?.open(name)?.is_some() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        Ok(Self::Bucket { store, name })
    }
}
