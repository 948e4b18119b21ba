//! Checking that all the families of two lists agree on which block is which.
//!
//! Each family pairs its layers in order, knowing nothing of the others. If one puts block 0 with block 0 and another
//! puts it with block 1, then a list runs backwards or a layer has moved to the next block.

use alloc::vec::Vec;
use core::mem;

use hashbrown::HashSet;
use tensorkeep_core::base::IndexMap;

use super::{
    alignment::{Alignment, Pair, Way, has_crossing, is_entangled, reversed},
    state::Pairing,
};
use crate::{
    meaning::{
        Layer,
        vocabulary::{BACKWARD_LISTS, lists},
    },
    names::{leaf, stem},
};

/// Layers of two lists that could pair in either direction.
pub struct Dispute {
    pub in_order: Vec<Pair>,
    pub reversed: Option<Vec<Pair>>,
    /// The layers of the same lists that their shapes pair.
    pub pinned: Vec<Pair>,
}

pub(super) fn check(pairing: &mut Pairing<'_>) {
    let mut by_lists: IndexMap<(&str, &str), Vec<Alignment>> = IndexMap::default();
    for alignment in mem::take(&mut pairing.alignments) {
        let (source, target) = pairing.layers(alignment.pairs[0]);
        match source.block.zip(target.block) {
            Some((source, target)) => by_lists.entry((stem(source), stem(target))).or_default().push(alignment),
            None => pairing.alignments.push(alignment),
        }
    }
    for ((source_list, target_list), alignments) in by_lists {
        let may_run_backwards = is_backward_list(source_list) != is_backward_list(target_list);
        settle(pairing, alignments, may_run_backwards);
    }
}

fn is_backward_list(list: &str) -> bool {
    lists(BACKWARD_LISTS, leaf(list.trim_end_matches('.')))
}

/// Gives the alignments of two lists back to the pairing, in the direction that holds, or else as a dispute.
fn settle(pairing: &mut Pairing<'_>, alignments: Vec<Alignment>, may_run_backwards: bool) {
    let shapes_run_backwards = alignments.iter().any(|alignment| alignment.way == Way::Reversed);
    let holds_forwards = !shapes_run_backwards && agree(pairing, &alignments, false);
    if holds_forwards && !may_run_backwards {
        pairing.alignments.extend(alignments);
        return;
    }
    let backwards: Option<Vec<Alignment>> = alignments.iter().map(|alignment| turn_round(pairing, alignment)).collect();
    let backwards = backwards.filter(|backwards| agree(pairing, backwards, true));
    // A contradiction alone doesn't show that a list runs backwards. The shapes or the list's name must say so too.
    let is_backwards = !holds_forwards && (shapes_run_backwards || may_run_backwards);
    match backwards {
        Some(backwards) if is_backwards => return pairing.alignments.extend(backwards),
        None if holds_forwards => return pairing.alignments.extend(alignments),
        _ => {}
    }

    let (pinned, open): (Vec<_>, Vec<_>) = alignments.into_iter().partition(|alignment| is_pinned(pairing, alignment));
    if !open.is_empty() {
        let backwards: Option<Vec<Alignment>> = open.iter().map(|alignment| turn_round(pairing, alignment)).collect();
        let pairs =
            |alignments: &[Alignment]| alignments.iter().flat_map(|alignment| alignment.pairs.clone()).collect();
        let reversed = backwards.as_deref().map(pairs);
        pairing.disputes.push(Dispute { in_order: pairs(&open), reversed, pinned: pairs(&pinned) });
    }
    pairing.alignments.extend(pinned);
}

/// The same layers, with the model's blocks counted from the other end.
fn turn_round(pairing: &Pairing<'_>, alignment: &Alignment) -> Option<Alignment> {
    if alignment.way == Way::Reversed {
        return Some(Alignment { pairs: alignment.pairs.clone(), way: Way::Reversed });
    }
    let (sources, targets): (Vec<_>, Vec<_>) = alignment.pairs.iter().map(|pair| (pair.source, pair.target)).unzip();
    reversed(pairing, &sources, &targets)
}

/// Whether the alignments match the blocks up in one way. One side may divide a block of the other into several.
fn agree(pairing: &Pairing<'_>, alignments: &[Alignment], backwards: bool) -> bool {
    let mut blocks = HashSet::new();
    for &pair in alignments.iter().flat_map(|alignment| &alignment.pairs) {
        let (source, target) = pairing.layers(pair);
        if let (Some(&source), Some(&target)) = (source.indexes.first(), target.indexes.first()) {
            blocks.insert((source, if backwards { u64::MAX - target } else { target }));
        }
    }
    let blocks: Vec<_> = blocks.into_iter().collect();
    !has_crossing(&blocks) && !is_entangled(&blocks)
}

/// Whether a family's shapes differ from block to block, so that its layers can pair in no other way.
fn is_pinned(pairing: &Pairing<'_>, alignment: &Alignment) -> bool {
    let layers: Vec<&Layer<'_>> = alignment.pairs.iter().map(|pair| &pairing.source.layers[pair.source]).collect();
    let mut seen = HashSet::new();
    let mut blocks = layers.chunk_by(|a, b| a.block == b.block);
    blocks.all(|block| seen.insert(block.iter().map(|layer| &layer.signature).collect::<Vec<_>>()))
}
