//! Saving one file, on disk or in a bucket.

use std::{path::Path, sync::Arc};

use tensorkeep_core::{
    base::{ErrorKind, Result, Watch, invalid},
    io::{AtomicFile, Folder, LocalFolder, NewFile, Store, location},
};
use tensorkeep_formats::{Format, folder::UsualName};

use super::{
    SaveOptions, Saved,
    path::Run,
    plan::{Plan, Target},
    wholes,
};
use crate::{checkpoint::Checkpoint, files::place};

pub(super) fn save(
    options: &SaveOptions,
    checkpoint: &Checkpoint,
    format: Format,
    path: &Path,
    watch: &Watch,
    run: Run,
) -> Result<Saved> {
    let target = if is_read_from(checkpoint, path) { Target::OwnFile } else { Target::NewFile };
    let place = Place::checked(path, options.overwrite)?;
    if path.file_name().and_then(|name| UsualName::parse(name.to_str()?)).is_some() {
        wholes::check_apart_from_adapter(checkpoint, &place.neighbours(path))?;
    }
    let plan = Plan::new(options, checkpoint, format, target)?;
    let written = if run == Run::Dry {
        plan.write(&plan.contents, None, &|_| Ok(()))?
    } else {
        let mut file: Box<dyn NewFile> = match place {
            Place::Disk => Box::new(AtomicFile::create(path, options.overwrite)?),
            Place::Bucket { store, name } => store.create(name)?,
        };
        let written = plan.write(&plan.contents, Some(&mut *file), &|progress| watch.advance(progress))?;
        file.commit()?;
        written
    };
    let mut saved = plan.saved;
    #[cfg(feature = "gguf-models")]
    saved.gguf_tensors.extend(plan.gguf.iter().flat_map(|file| file.report()));
    saved.add(written);
    Ok(saved)
}

/// Whether `path` is the checkpoint's file, or one of those of the folder that it was opened by.
fn is_read_from(checkpoint: &Checkpoint, path: &Path) -> bool {
    let origin = &checkpoint.contents.origin;
    let Some(opened) = origin.file.as_deref().map(Path::new) else { return false };
    location::are_same(opened, path) || origin.own_files.iter().any(|name| location::are_same(&opened.join(name), path))
}

enum Place<'a> {
    Disk,
    Bucket { store: Arc<dyn Store>, name: &'a str },
}

impl<'a> Place<'a> {
    fn checked(path: &'a Path, overwrite: bool) -> Result<Self> {
        let Some((scheme, rest)) = location::as_url(path) else {
            AtomicFile::check(path, overwrite)?;
            let folder = path.parent().unwrap_or(path);
            wholes::check_outside_hub_cache(folder)?;
            if let Some(name) = path.file_name().and_then(|name| name.to_str()).filter(|_| path.exists()) {
                wholes::check_file(&LocalFolder::new(folder)?, name)?;
            }
            return Ok(Self::Disk);
        };
        let (folder, name) = rest.rsplit_once('/').ok_or_else(|| invalid!("it names no file in the bucket"))?;
        let store = place::store(Path::new(&format!("{scheme}://{folder}")))?;
        if overwrite {
            wholes::check_file(&*store.reader()?, name)?;
        } else if store.reader()?.open(name)?.is_some() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        Ok(Self::Bucket { store, name })
    }

    /// The files in the folder of `path`, if that can be listed.
    fn neighbours(&self, path: &Path) -> Vec<String> {
        let listed = match self {
            Self::Disk => LocalFolder::new(path.parent().unwrap_or(path)).and_then(|folder| folder.list()),
            Self::Bucket { store, .. } => store.reader().and_then(|folder| folder.list()),
        };
        listed.unwrap_or_default()
    }
}
