//! Opening an index's shards as one checkpoint, and never as a mix of two.

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Error, ErrorKind, Remedy, Result, Warning, malformed},
    io::Folder,
};

use super::{index::Index, unlisted};
use crate::{Contents, Format, Opening, ReadAny, Value, common::carried};

/// How often to start over because a save replaced the checkpoint while it was being opened.
const ATTEMPTS: usize = 5;

pub fn read(index: &Index, folder: &dyn Folder, opening: &Opening, read_any: ReadAny<'_>) -> Result<Contents> {
    let mut newest = None;
    for _ in 0..ATTEMPTS {
        let index = newest.as_ref().unwrap_or(index);
        let outcome = join(index, folder, opening, read_any);
        let could_be_a_race = match &outcome {
            Ok(_) => index.seals.is_empty() || !opening.checksums,
            Err(error) => error.is_damage() || matches!(error.kind(), ErrorKind::Changed),
        };
        if !could_be_a_race || !folder.can_be_saved_to() {
            return outcome;
        }
        // A save replaces the index before it touches a shard that the index names. So if the index is still there,
        // the outcome is not a race's doing.
        match index.successor(folder, opening)? {
            Some(successor) => newest = Some(successor),
            None => return outcome,
        }
    }
    Err(ErrorKind::Changed.into())
}

fn join(index: &Index, folder: &dyn Folder, opening: &Opening, read_any: ReadAny<'_>) -> Result<Contents> {
    let shards = open_shards(index, folder, opening, read_any)?;
    let mut checkpoint = Contents::new();
    for name in index.shards() {
        if let Ok(shard) = &shards[name] {
            adopt_extras(&mut checkpoint, shard);
        }
    }
    for (name, shard_name) in &index.weight_map {
        let tensor = match &shards[shard_name.as_str()] {
            Ok(shard) => {
                let missing = || disagreement(name, format!("it is missing from `{shard_name}`"));
                shard.get(name).cloned().ok_or_else(missing)?
            }
            Err(damage) => opening.tolerate(Err(damage.clone()))?.named(name.as_str()),
        };
        opening.add(&mut checkpoint, tensor)?;
    }
    checkpoint.origin.own_files = index.shards().map(String::from).collect();
    if index.is_ours() {
        carried::unpack(&mut checkpoint, index.metadata.clone(), opening)?;
    } else {
        let unnamed = unlisted::shards(index, &checkpoint, folder, read_any)?;
        let named = index.shards().filter_map(|name| shards[name].as_ref().ok());
        add_unlisted(&mut checkpoint, named.chain(&unnamed), opening)?;
    }
    checkpoint.set_format(Format::Sharded);
    Ok(checkpoint)
}

/// Adds the tensors that a shard has and the index doesn't, as `transformers` does.
fn add_unlisted<'a>(whole: &mut Contents, shards: impl Iterator<Item = &'a Contents>, opening: &Opening) -> Result<()> {
    let unlisted: Vec<_> = shards.flat_map(Contents::tensors).filter(|tensor| !whole.contains(tensor.name())).collect();
    if let Some(first) = unlisted.first() {
        whole.warn(Warning::IncompleteIndex { first: first.name().into(), count: unlisted.len() });
    }
    unlisted.into_iter().try_for_each(|tensor| opening.add(whole, tensor.clone()))
}

/// Each shard by its name, or else why its tensors are lost.
fn open_shards<'a>(
    index: &'a Index,
    folder: &dyn Folder,
    opening: &Opening,
    read_any: ReadAny<'_>,
) -> Result<HashMap<&'a str, Result<Contents>>> {
    let homes: HashMap<&str, &str> = index.weight_map.iter().map(|(name, shard)| (&**name, &**shard)).collect();
    let mut foreign = Vec::new();
    let mut open = |name: &'a str| {
        let file = folder.require(name)?;
        let shard = read_any(&file)?;
        // Another writer's index may leave a tensor out, but none may put it in another shard.
        let is_astray = |tensor: &str| homes.get(tensor).map_or(index.is_ours(), |&home| home != name);
        if let Some(stray) = shard.tensors().iter().find(|tensor| is_astray(tensor.name())) {
            return Err(disagreement(stray.name(), format!("`{name}` holds it, but the index doesn't say so")));
        }
        if opening.checksums
            && let Some(seal) = index.seals.get(name)
            && !seal.fits(&file)?
        {
            foreign.push(name);
        }
        Ok(shard)
    };

    let mut shards = HashMap::new();
    for name in index.shards() {
        match open(name) {
            Err(error) if !(opening.lenient && error.is_damage()) => return Err(error),
            shard => shards.insert(name, shard),
        };
    }
    // A tool that rewrites every shard may well copy the index's metadata, seals and all. That is no mix.
    let are_all_rewritten = shards.values().all(|shard| shard.as_ref().is_ok_and(|shard| !has_checksums(shard)));
    if !are_all_rewritten {
        for name in foreign {
            let mix = malformed!(
                "`{name}` is not the shard that its index was written with, so the folder mixes files of different \
                 saves"
            );
            shards.insert(name, Err(mix.with_remedy(Remedy::SkipChecksums)));
        }
    }
    Ok(shards)
}

/// Whether a safetensors shard has checksums, as those that we write do, and no others.
pub fn has_checksums(shard: &Contents) -> bool {
    shard.tensors().iter().any(|tensor| tensor.recorded_crc().is_some())
}

fn disagreement(tensor: &str, what: String) -> Error {
    malformed!("the index and the shards disagree: {what}").at_tensor(tensor)
}

/// Takes over all that a shard has beside its tensors.
pub(super) fn adopt_extras(whole: &mut Contents, shard: &Contents) {
    whole.convention = whole.convention.or(shard.convention);
    whole.metadata.extend(shard.metadata.clone());
    whole.origin.add_classes(&shard.origin);
    whole.origin.other_members.extend_from_slice(&shard.origin.other_members);
    if let Value::Map(entries) = &shard.values {
        for (key, value) in entries {
            whole.values.push_entry(key, value.clone());
        }
    }
}
