//! The `consolidated.NN.pth` files of Meta's Llama, each of which has one rank's share of every matrix.

use std::sync::LazyLock;

use regex::Regex;
use tensorkeep_core::{
    base::{Result, malformed, unsupported},
    tensor::Tensor,
};

use super::files::RankFiles;
use crate::{
    Contents, Format,
    folder::search::{Candidate, Listing, pattern},
};

static FILE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(consolidated\.)([0-9]+)(\.pth)$"));

pub(crate) fn find<'a>(listing: &'a Listing<'a>) -> Result<Vec<Candidate<'a>>> {
    let sets = RankFiles::sets(listing.names.iter().map(String::as_str), &FILE);
    let candidate = |files: RankFiles<'a>| {
        let members: Vec<_> = files.names().collect();
        Candidate::new(members[0], move || read(listing, &files)).with_members(members)
    };
    Ok(sets.into_iter().map(candidate).collect())
}

fn read(listing: &Listing<'_>, files: &RankFiles<'_>) -> Result<Contents> {
    files.require(1)?;
    let mut ranks = files.names().map(|name| listing.open(name)).collect::<Result<Vec<_>>>()?;
    // The output projection is square, and each rank has some of its columns.
    let outputs = ranks[0].get("layers.0.attention.wo.weight").map(Tensor::shape);
    let width = if let Some(&[width, share]) = outputs {
        files.require(width.checked_div(share).unwrap_or(1))?;
        Some(width)
    } else {
        None
    };
    if ranks.len() == 1 {
        return Ok(ranks.remove(0));
    }

    let mut whole = ranks[0].emptied();
    for first in ranks[0].tensors() {
        let name = first.name();
        let share_of = |rank: &Contents| {
            let share = rank.get(name).filter(|share| share.shape == first.shape).cloned();
            share.ok_or_else(|| malformed!("the ranks' files are not of one model").at_tensor(name))
        };
        let shares = ranks.iter().map(share_of).collect::<Result<Vec<_>>>()?;
        let tensor =
            if first.shape.len() < 2 { first.clone() } else { Tensor::join(&shares, divided_axis(first, width)?)? };
        listing.opening.add(&mut whole, tensor.named(name))?;
    }
    whole.set_format(Format::PyTorchRanks);
    Ok(whole)
}

fn divided_axis(share: &Tensor, width: Option<usize>) -> Result<usize> {
    match (share.name().rsplit('.').nth(1), width) {
        (Some("wq" | "wk" | "wv" | "w1" | "w3" | "output"), _) => Ok(0),
        (Some("wo" | "w2"), _) => Ok(1),
        // Llama 3 divides the vocabulary, and the earlier ones the width.
        (Some("tok_embeddings"), Some(width)) => Ok(usize::from(share.shape[1] != width)),
        _ => {
            Err(unsupported!("how it was divided among the ranks is unknown; join them with the code that saved them")
                .at_tensor(share.name()))
        }
    }
}
