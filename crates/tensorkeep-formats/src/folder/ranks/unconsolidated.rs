//! What `torch.distributed.checkpoint`'s `HuggingFaceStorageWriter` leaves if it doesn't consolidate: safetensors files
//! for each rank, whose metadata says where in the whole each tensor starts.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use regex::Regex;
use tensorkeep_core::{
    base::{Convention, Error, ErrorKind, IndexMap, Result, Warning, malformed},
    tensor::{Tensor, Tile},
};

use super::{
    files::RankFiles,
    tiles::{self, Tiling},
};
use crate::{
    Contents, Format,
    common::cost,
    folder::search::{Candidate, Listing, pattern},
    pieces::{SHARDING_INFO, SavedPlace},
};

/// The first number is the rank, counted from 1. A rank has several files if the model is to have several.
static FILE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(shard-)([0-9]+)(-model-[0-9]+-of-[0-9]+\.safetensors)$"));

pub(crate) fn find<'a>(listing: &'a Listing<'a>) -> Result<Vec<Candidate<'a>>> {
    let sets = RankFiles::sets(listing.names.iter().map(String::as_str), &FILE);
    let names: Vec<_> = sets.iter().flat_map(RankFiles::names).collect();
    let Some(&first) = names.first() else { return Ok(Vec::new()) };
    Ok(vec![Candidate::new(first, move || read(listing, &sets)).with_members(names)])
}

fn read(listing: &Listing<'_>, sets: &[RankFiles<'_>]) -> Result<Contents> {
    let present: BTreeSet<_> = sets.iter().flat_map(RankFiles::numbers).collect();
    let missing = |set: &RankFiles<'_>, number: usize| -> Error {
        ErrorKind::MissingRank { rank: number - 1, name: set.name(number) }.into()
    };
    let ranks = present.len();
    if let Some(number) = (1..=ranks).find(|number| !present.contains(number)) {
        return Err(missing(&sets[0], number));
    }

    let mut whole = Contents::new();
    let mut is_end_known = false;
    for set in sets {
        let absent = (1..=ranks + 1).find(|&number| set.numbers().all(|found| found != number)).unwrap_or(1);
        for (name, tiles) in gather(listing, set, &mut whole)? {
            is_end_known |= ends_short(&tiles, ranks);
            let tensor = join(tiles, listing, || missing(set, absent)).map_err(|error| error.at_tensor(&name))?;
            listing.opening.add(&mut whole, tensor.named(name))?;
        }
    }
    if !is_end_known {
        whole.warn(Warning::RankCountUnknown { found: ranks });
    }
    whole.convention = Some(Convention::PyTorch);
    whole.set_format(Format::PyTorchDistributed);
    Ok(whole)
}

/// The tiles of each tensor in these files. Their other metadata goes to `whole`.
fn gather(listing: &Listing<'_>, set: &RankFiles<'_>, whole: &mut Contents) -> Result<IndexMap<String, Vec<Tile>>> {
    let mut gathered: IndexMap<String, Vec<Tile>> = IndexMap::default();
    for name in set.names() {
        let mut file = listing.open(name)?;
        let json = file.metadata.remove(SHARDING_INFO).unwrap_or_default();
        listing.opening.index.spend(cost::json(json.as_bytes()))?;
        let mut places: BTreeMap<String, SavedPlace> = serde_json::from_str(&json)
            .map_err(|error| file.blame(malformed!("its `{SHARDING_INFO}` can't be read: {error}")))?;
        for tensor in file.tensors() {
            let place = places.remove(tensor.name()).filter(|place| place.saved_offsets.len() == tensor.shape.len());
            let unplaced = || file.blame(malformed!("`{SHARDING_INFO}` doesn't place it").at_tensor(tensor.name()));
            let tile = Tile { corner: place.ok_or_else(unplaced)?.saved_offsets.into(), tensor: tensor.clone() };
            gathered.entry(tensor.name().into()).or_default().push(tile);
        }
        whole.metadata.extend(file.metadata.into_iter().filter(|(key, _)| !key.starts_with("DCP_")));
    }
    Ok(gathered)
}

/// No file has the whole's shape, so it is taken to reach as far as its tiles do.
fn join(tiles: Vec<Tile>, listing: &Listing<'_>, missing: impl FnOnce() -> Error) -> Result<Tensor> {
    let first = &tiles[0].tensor;
    if tiles.iter().any(|tile| tile.corner.len() != first.shape.len()) {
        return Err(malformed!("its chunks have different numbers of axes"));
    }
    if tiles.len() == 1 && tiles[0].corner.iter().all(|&start| start == 0) {
        return Ok(first.clone());
    }
    let reach = |axis| tiles.iter().map(|tile| tiles::end(tile, axis)).max().unwrap_or(0);
    let mut tiling = Tiling::new(first.dtype, (0..first.shape.len()).map(reach).collect())?;
    for Tile { corner, tensor } in tiles {
        tiling.add(corner, tensor, &listing.opening.index)?;
    }
    tiling.finish(&listing.opening.index, |_| missing())
}

/// Whether every rank has a tile, and the last is the remainder of a division: then no later rank can be missing.
fn ends_short(tiles: &[Tile], ranks: usize) -> bool {
    let [first, .., last] = tiles else { return false };
    tiles.len() == ranks && last.tensor.element_count() < first.tensor.element_count()
}
