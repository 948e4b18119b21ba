//! Finding the checkpoints in an archive, and making one of them.

use std::sync::Arc;

use tensorkeep_core::{
    base::{Error, ErrorKind, Result, unsupported},
    io::{Folder, Window},
    tensor::Tensor,
};

use super::{
    guarded::Guard,
    members::{Members, is_content},
};
use crate::{
    Contents, Format, Opening, Value,
    common::cost,
    containers::{tar::Tar, zip::Archive},
    folder::{self, Candidate, Listing, UsualName},
};

/// A `.keras` in a zip is two deep. Without a bound, an archive could hold itself.
const DEEPEST: usize = 3;

/// The files at the top of a zip that PyTorch wrote itself, whose other members are no checkpoints of their own.
const PYTORCH_RECORDS: [&str; 4] = ["data.pkl", "version", ".data/version", "archive_format"];

pub(crate) fn is_around_checkpoints(archive: &Archive) -> bool {
    let is_record = |path: &str| {
        let below_root = path.split_once('/').map_or(path, |(_, rest)| rest);
        PYTORCH_RECORDS.contains(&path) || PYTORCH_RECORDS.contains(&below_root)
    };
    // Arrays alone are an .npz.
    let is_checkpoint = |path: &str| {
        is_content(path) && !path.ends_with(".npy") && folder::may_be_weights(path.rsplit('/').next().unwrap_or(path))
    };
    archive.names().any(is_checkpoint) && !archive.names().any(is_record)
}

pub(crate) fn read_zip(archive: &Archive, opening: &Opening) -> Result<Contents> {
    let (mut files, guard) = (Vec::new(), Guard::default());
    for (number, path) in archive.names().enumerate() {
        let member = archive.member_at(number);
        opening.index.spend(2 * (path.len() as u64 + cost::STORAGE))?;
        let file = member.map(|(bytes, crc)| match crc {
            Some(crc) => guard.over(bytes, crc),
            None => bytes,
        });
        opening.index.push(&mut files, (path, file))?;
    }
    let mut checkpoint = read(&Members::new(files.into_iter()), Format::Zip, opening)?;
    // The outer checksums cover the members of any zip inside.
    checkpoint.origin.other_members.clear();
    for (number, path) in archive.names().enumerate() {
        let member = archive.member_at(number);
        if !matches!(member, Ok((_, None))) {
            opening.keep_member(&mut checkpoint, path, member)?;
        }
    }
    if !checkpoint.tensors().iter().all(Tensor::has_checksum) {
        guard.turn_on();
    }
    Ok(checkpoint)
}

pub(crate) fn read_tar(file: &Window, opening: &Opening) -> Result<Contents> {
    let tar = Tar::open(file, opening)?;
    if tar.file("sys_info").or(tar.file("storages")).is_some() {
        return Format::PyTorchTar.read(file, opening);
    }
    tar.require_end()?;
    read(&Members::new(tar.files.iter().map(|(path, file)| (path.as_str(), Ok(file.clone())))), Format::Tar, opening)
}

/// A checkpoint in the archive.
struct Found {
    /// The folders that lead to it, and then its file's stem.
    path: Vec<String>,
    folder: Members,
    checkpoint: Contents,
}

fn read(members: &Members, format: Format, outer: &Opening) -> Result<Contents> {
    if outer.archives_around == DEEPEST {
        return Err(unsupported!("it has archives inside archives, over {DEEPEST} deep; unpack it first"));
    }
    let mut opening = outer.clone();
    opening.archives_around += 1;
    let mut found = Vec::new();
    search(members, &mut Vec::new(), &opening, &mut found)?;

    let Some(first) = found.first() else {
        let kind = match format {
            Format::Zip => "a zip archive of other files; unpack it first",
            _ => "a TAR archive of other files; unpack it first",
        };
        return Err(ErrorKind::NotACheckpoint { looks_like: Some(kind) }.into());
    };
    let folder = Arc::new(first.folder.clone());
    let mut checkpoint = match found.len() {
        1 => found.remove(0).checkpoint,
        _ => joined(found, &opening)?,
    };
    checkpoint.origin.folder.get_or_insert(folder);
    checkpoint.set_format(format);
    Ok(checkpoint)
}

/// Opens the checkpoints in `folder`, which is at `path`, and in its subfolders.
fn search(folder: &Members, path: &mut Vec<String>, opening: &Opening, found: &mut Vec<Found>) -> Result<()> {
    opening.limits.check_nesting(path.len())?;
    let read_any = |file: &Window| crate::read(file, opening);
    let listing = Listing::new(folder, opening, &read_any)?;
    let listing = &listing;
    let own = folder::find(listing)?;
    let passed_over = listing.passed_over().filter(|_| !own.is_whole_folder);
    let passed_over = passed_over.map(|name| Candidate::new(name, move || listing.open(name)));
    for candidate in own.candidates.into_iter().chain(passed_over) {
        let stem = stem(&candidate.name).to_owned();
        let mut checkpoint = match (candidate.open)() {
            Err(error) if is_other_file(&candidate.name, &error) => continue,
            Ok(checkpoint) if checkpoint.tensors().is_empty() => continue,
            opened => opened?,
        };
        crate::warn_of_piece(&mut checkpoint);
        opening.index.spend(path.iter().map(|name| name.len() as u64 + cost::STORAGE).sum())?;
        let path = [&path[..], &[stem]].concat();
        opening.index.push(found, Found { path, folder: folder.clone(), checkpoint })?;
    }
    if own.is_whole_folder {
        return Ok(());
    }
    for name in folder.subfolders()?.into_iter().filter(|name| !name.starts_with('.')) {
        let subfolder = folder.inside(&name);
        path.push(name);
        search(&subfolder, path, opening, found)?;
        path.pop();
    }
    Ok(())
}

/// Whether a member that failed to open was never a checkpoint. Many things are called `.bin`, such as a tokenizer's
/// `vocab.bin`. To pass over a `policy.pth` would give a part of the model for the whole.
fn is_other_file(name: &str, error: &Error) -> bool {
    let is_vague = (name.ends_with(".bin") || name.ends_with(".msgpack")) && UsualName::parse(name).is_none();
    is_vague && matches!(error.kind(), ErrorKind::NotACheckpoint { .. })
}

fn stem(file_name: &str) -> &str {
    let name = file_name.trim_end_matches(".gz").trim_end_matches(".tar").trim_end_matches(".index.json");
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

/// One checkpoint, with each of `found` under its path. The folders that all share are left out.
fn joined(found: Vec<Found>, opening: &Opening) -> Result<Contents> {
    let is_shared = |&depth: &usize| {
        found.iter().all(|one| depth + 1 < one.path.len() && one.path.get(depth) == found[0].path.get(depth))
    };
    let shared = (0..).take_while(is_shared).count();

    let mut whole = Contents::new();
    let convention = found[0].checkpoint.convention;
    whole.convention = convention.filter(|_| found.iter().all(|one| one.checkpoint.convention == convention));
    let mut values = Vec::new();
    for Found { path, checkpoint, .. } in found {
        let parts: Vec<_> = path[shared..].iter().map(String::as_str).filter(|part| !part.is_empty()).collect();
        let name = parts.join(".");
        checkpoint.origin.warnings.iter().for_each(|warning| whole.warn(warning.clone()));
        let own_values = opening.absorb(&mut whole, &name, checkpoint)?;
        if !own_values.is_empty() {
            values.push((name, own_values));
        }
    }
    if !values.is_empty() {
        whole.values = Value::Map(values);
    }
    Ok(whole)
}
