//! The shards of a numbered set that its index never mentions.

use std::sync::LazyLock;

use hashbrown::HashSet;
use regex::Regex;
use tensorkeep_core::{base::Result, io::Folder};

use super::index::Index;
use crate::{Contents, ReadAny, folder::search::pattern};

static NUMBERED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?<start>.*-)(?<number>[0-9]+)(?<end>-of-(?<count>[0-9]+)\.\w+)$"));

/// Opens them, up to the first that is absent. One that repeats a `listed` tensor is of another checkpoint.
pub(super) fn shards(
    index: &Index,
    listed: &Contents,
    folder: &dyn Folder,
    read_any: ReadAny<'_>,
) -> Result<Vec<Contents>> {
    let Some(parts) = index.shards().next().and_then(|name| NUMBERED.captures(name)) else { return Ok(Vec::new()) };
    let (start, width, end) = (&parts["start"], parts["number"].len().min(20), &parts["end"]);
    let named: HashSet<&str> = index.shards().collect();
    let names = (1..=parts["count"].parse().unwrap_or(0u32)).map(|number| format!("{start}{number:0width$}{end}"));

    let mut shards = Vec::new();
    for name in names.filter(|name| !named.contains(name.as_str())) {
        let Some(file) = folder.open(&name)? else { break };
        let shard = read_any(&file)?;
        if !shard.tensors().iter().any(|tensor| listed.contains(tensor.name())) {
            shards.push(shard);
        }
    }
    Ok(shards)
}
