//! Saving an adapter's weights and configuration together. With another save's scale, weights load and are wrong.

use std::{fs, path::Path};

use crate::{
    base::{ErrorKind, Result},
    io::{Staging, Store, location},
};

pub(super) const WEIGHTS: &str = "adapter_model.safetensors";
const CONFIG: &str = "adapter_config.json";
/// The lock that any save of a folder takes.
const LOCK_NAME: &str = ".tensorkeep-save.lock";

/// `write` puts both files in the folder that it is given. Nothing at `place` changes until it has.
pub(super) fn save(place: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let store = location::store(place)?;
    if location::as_url(place).is_some() || place.exists() {
        let staged = tempfile::tempdir()?;
        write(staged.path())?;
        return replace(&*store, staged.path());
    }
    let mut staging = Staging::beside(place)?;
    let staged = staging.store()?;
    write(staged.path())?;
    if staging.rename_to(place)? {
        return Ok(());
    }
    replace(&*store, staged.path())
}

/// Two files can't be replaced at a stroke. So while the weights change, the folder has no configuration to load with.
fn replace(store: &dyn Store, staged: &Path) -> Result<()> {
    let (weights, config) = (fs::read(staged.join(WEIGHTS))?, fs::read(staged.join(CONFIG))?);
    let _lock = match store.lock(LOCK_NAME) {
        Err(error) if matches!(error.kind(), ErrorKind::Locked) => return Err(error),
        // Some mounts and buckets can't lock. Any other fault shows at the first write.
        lock => lock.ok(),
    };
    let old_config = read(store, CONFIG)?;
    if old_config.as_ref() == Some(&config) {
        return store.write(WEIGHTS, &weights);
    }

    let (mut new_weights, mut new_config) = (store.create(WEIGHTS)?, store.create(CONFIG)?);
    new_weights.append(&weights)?;
    new_config.append(&config)?;
    store.remove(CONFIG)?;
    let Err(error) = new_weights.commit() else { return new_config.commit() };

    // A write can fail and yet take effect, so the weights that are there decide which configuration goes back.
    if let Ok(present) = read(store, WEIGHTS)
        && let Some(matching) = if present == Some(weights) { Some(config) } else { old_config }
    {
        let _the_first_error_is_told = store.write(CONFIG, &matching);
    }
    Err(error)
}

fn read(store: &dyn Store, name: &str) -> Result<Option<Vec<u8>>> {
    store.reader()?.open(name)?.map(|file| file.to_vec()).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::io::faults;

    fn save_version(folder: &Path, version: &str) -> Result<()> {
        save(folder, |staged| {
            let store = location::store(staged)?;
            [CONFIG, WEIGHTS].into_iter().try_for_each(|name| store.write(name, version.as_bytes()))
        })
    }

    fn versions(folder: &Path) -> [Option<String>; 2] {
        [CONFIG, WEIGHTS].map(|name| fs::read_to_string(folder.join(name)).ok())
    }

    #[test]
    fn a_new_folder_has_both_files_or_no_adapter() {
        let points = faults::at_every_point(|root, arm| {
            let folder = root.join("adapter");
            arm();
            let saved = save_version(&folder, "new");
            faults::disarm();
            let [config, weights] = versions(&folder);
            assert_eq!(config, weights);
            assert!(saved.is_err() || config.is_some());
        });
        assert!(points >= 5, "{points}");
    }

    #[test]
    fn a_failed_save_never_mixes_two_adapters() {
        let points = faults::at_every_point(|folder, arm| {
            save_version(folder, "old").unwrap();
            arm();
            let saved = save_version(folder, "new");
            faults::disarm();
            let [config, weights] = versions(folder);
            assert!(weights.is_some() && (config.is_none() || config == weights), "{config:?} with {weights:?}");
            assert!(saved.is_err() || config.as_deref() == Some("new"));
        });
        assert!(points >= 10, "{points}");
    }
}
