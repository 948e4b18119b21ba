//! `torch.distributed.checkpoint`: a pickled `.metadata`, and chunks that are each a PyTorch zip inside a larger file.
//!
//! Ranks that save without collectives each write a `__RANK.metadata`, which lists their own chunks alone.

mod chunk;
mod metadata;

use std::sync::LazyLock;

use regex::Regex;
use tensorkeep_core::{
    base::{Convention, Error, ErrorKind, IndexMap, Result, malformed},
    io::{Cursor, Folder},
    tensor::Tensor,
};

use self::metadata::{Item, Metadata, Outline};
use super::{
    nest::Nest,
    ranks::{RankFiles, megatron},
    search::{Candidate, Listing, pattern},
};
use crate::{Contents, Format, Opening, containers::pickle};

pub(crate) const METADATA: &str = ".metadata";

static RANK_METADATA: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(__)([0-9]+)(\.metadata)$"));
static RANK_DATA: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(__)([0-9]+)(_0\.distcp)$"));

pub(crate) fn find<'a>(listing: &'a Listing<'a>) -> Result<Vec<Candidate<'a>>> {
    if listing.has(METADATA) {
        let open = || {
            let mut checkpoint = read(listing.folder, listing.opening)?;
            megatron::add_common(listing, &mut checkpoint)?;
            Ok(checkpoint)
        };
        return Ok(vec![Candidate::new(METADATA, open).with_members([megatron::COMMON])]);
    }
    let rank_files = |pattern| RankFiles::sets(listing.names.iter().map(String::as_str), pattern).pop();
    let ranks_with_data = rank_files(&RANK_DATA).map_or(0, |files| files.count());
    let Some(files) = rank_files(&RANK_METADATA) else {
        // The metadata is written last. Without this, Megatron's common state would pass for the checkpoint.
        let unfinished = Candidate::new(METADATA, || Err(ErrorKind::MissingFile { name: METADATA.into() }.into()));
        let is_alone = listing.whole_weights().all(|name| name == megatron::COMMON);
        let is_unfinished = ranks_with_data > 0 && is_alone;
        return Ok(if is_unfinished { vec![unfinished.with_members([megatron::COMMON])] } else { Vec::new() });
    };
    Ok(vec![Candidate::new(files.name(0), move || {
        files.require(ranks_with_data)?;
        read_all(files.names(), listing.folder, listing.opening, &|_| files.missing(files.count()))
    })])
}

/// Opens the checkpoint that the folder's one `.metadata` describes.
pub(crate) fn read(folder: &dyn Folder, opening: &Opening) -> Result<Contents> {
    let gap = |missing| malformed!("there is a gap in its chunks: {missing} elements are missing");
    read_all([METADATA], folder, opening, &gap)
}

/// `gap` makes the error for a tensor of which so many elements are in no chunk.
fn read_all<'a>(
    metadata_files: impl IntoIterator<Item = &'a str>,
    folder: &dyn Folder,
    opening: &Opening,
    gap: &dyn Fn(usize) -> Error,
) -> Result<Contents> {
    let load = |name| pickle::load(&mut Cursor::new(folder.require(name)?), &opening.index);
    let pickles = metadata_files.into_iter().map(load).collect::<Result<Vec<_>>>()?;
    let ranks = pickles.iter().map(|pickle| Metadata::new(pickle, folder, opening)).collect::<Result<Vec<_>>>()?;
    let mut items: IndexMap<&str, Vec<Item<'_>>> = IndexMap::default();
    for (rank, metadata) in ranks.iter().enumerate() {
        for item in metadata.items(opening)? {
            let of_each_rank = items.entry(item.name).or_default();
            if of_each_rank.len() > rank {
                return Err(Error::from(ErrorKind::DuplicateName).at_tensor(item.name));
            }
            of_each_rank.push(item);
        }
    }

    let (mut checkpoint, mut nest) = (Contents::new(), Nest::default());
    for (name, of_each_rank) in items {
        let first = of_each_rank[0];
        let mut add = || {
            if first.is_tensor() {
                return opening.add(&mut checkpoint, tensor(&of_each_rank, opening, gap)?.named(name));
            }
            // Anything but a tensor is saved whole, as a checkpoint of its own.
            let value = opening.absorb(&mut checkpoint, name, chunk::open(first.chunk(&[])?, opening)?)?;
            nest.put(&mut checkpoint.values, &first.path(opening)?, value, &opening.index)
        };
        add().map_err(|error| error.at_tensor(name))?;
    }
    opening
        .check_expansion(checkpoint.tensors(), ranks.iter().map(Metadata::stored_len).fold(0, u64::saturating_add))?;
    checkpoint.convention = Some(Convention::PyTorch);
    checkpoint.set_format(Format::PyTorchDistributed);
    Ok(checkpoint)
}

fn tensor(of_each_rank: &[Item<'_>], opening: &Opening, gap: &dyn Fn(usize) -> Error) -> Result<Tensor> {
    let mut tiling = match of_each_rank[0].outline()? {
        Outline::Tiled(tiling) => tiling,
        Outline::OfUnknownType(tensor) => return Ok(tensor),
    };
    for item in of_each_rank {
        item.add_chunks(&mut tiling, opening)?;
    }
    tiling.finish(&opening.index, gap)
}
