//! Shards in a bucket, where nothing can be moved: each goes straight to a name that the old index doesn't use.

use super::{switch::Switch, weights::Weights, writer::ShardWriter};
use crate::{
    base::Result,
    files::{SaveOptions, save::model::Copies},
    formats::Saved,
    io::Store,
};

pub(super) fn save(options: &SaveOptions, weights: &Weights, copies: &Copies, store: &dyn Store) -> Result<Saved> {
    let mut switch = Switch::begin(options, weights, store)?;
    let names = switch.old.free_names(weights)?;

    let mut writer = ShardWriter::new(options, weights, &weights.shards.files);
    let mut shards = Vec::new();
    for (shard, name) in weights.shards.files.iter().zip(&names) {
        let mut file = store.create(name)?;
        shards.push(writer.write(shard, name, &mut *file)?);
        file.commit()?;
        switch.add(name);
    }

    writer.saved.bytes += switch.commit(&shards)?;
    switch.remove_stale(&names)?;
    copies.write(store)?;
    switch.finish(&shards)?;
    Ok(writer.saved)
}
