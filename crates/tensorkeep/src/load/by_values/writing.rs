//! From links to rules.

use alloc::{string::String, vec::Vec};

use hashbrown::HashSet;
use tensorkeep_core::base::{DType, Result};

use super::{
    link::{Link, Pair},
    search::Search,
};
use crate::{
    checkpoint::Checkpoint,
    load::script::{Fusion, Script},
    rules::{Cast, Rules},
};

/// A pair, with the name that its values have while the rules run.
struct Piece<'a> {
    pair: &'a Pair,
    name: String,
}

impl Search<'_> {
    /// The rules that do to `source` what the links say: cut it up, arrange the pieces, join them and name them.
    pub(super) fn script(&self, source: &Checkpoint) -> Result<Script> {
        let mut script = Script::new(source.clone());
        self.drop_unused(source, &mut script)?;
        let mut pieces = self.copy_shared(&mut script)?;
        self.split(&mut pieces, &mut script)?;
        self.arrange(&pieces, &mut script)?;
        self.join(&mut pieces, &mut script)?;
        let goal = |piece: &'_ Piece<'_>| self.targets[piece.pair.target].name();
        script.rename(&pieces.iter().flatten().map(|piece| (piece.name.as_str(), goal(piece))).collect())?;
        Ok(script)
    }

    /// Keeps what a link uses, and what is still in doubt unless its name is needed.
    fn drop_unused(&self, source: &Checkpoint, script: &mut Script) -> Result<()> {
        let linked = || self.links.iter().flat_map(Link::pairs);
        let made: HashSet<&str> = linked().map(|pair| self.targets[pair.target].name()).collect();
        let source_name = |pair: &Pair| self.sources[pair.source].name();
        let in_doubt = self.rivals.iter().flatten().map(source_name).filter(|name| !made.contains(name));
        let kept: HashSet<&str> = linked().map(source_name).chain(in_doubt).collect();
        script.drop(source.tensors().iter().map(|tensor| tensor.name()).filter(|name| !kept.contains(name)))
    }

    /// The pieces of each link. A source that several links use is tied to a new name for each but the first.
    fn copy_shared(&self, script: &mut Script) -> Result<Vec<Vec<Piece<'_>>>> {
        let (mut pieces, mut used, mut ties) = (Vec::new(), HashSet::new(), Rules::new());
        for link in &self.links {
            let mut own: Vec<Piece<'_>> = Vec::new();
            for pair in link.pairs() {
                let source = self.sources[pair.source].name();
                let name = if let (Link::Split { .. }, Some(first)) = (link, own.first()) {
                    first.name.clone()
                } else if used.insert(source) {
                    source.into()
                } else {
                    let copy = script.free_name(self.targets[pair.target].name());
                    ties = ties.tie(&copy, source);
                    copy
                };
                own.push(Piece { pair, name });
            }
            pieces.push(own);
        }
        script.push(ties)?;
        Ok(pieces)
    }

    fn split(&self, pieces: &mut [Vec<Piece<'_>>], script: &mut Script) -> Result<()> {
        let mut fusions = Vec::new();
        for (link, pieces) in self.links.iter().zip(pieces) {
            let &Link::Split { axis, .. } = link else { continue };
            let mut fusion = Fusion { whole: pieces[0].name.clone(), axis, parts: Vec::new() };
            for piece in pieces {
                let target = &self.targets[piece.pair.target];
                let own_axis = piece.pair.axes.iter().position(|&from| from == axis).unwrap_or(axis);
                piece.name = script.free_name(target.name());
                fusion.parts.push((piece.name.clone(), target.shape()[own_axis]));
            }
            fusions.push(fusion);
        }
        script.split(fusions)
    }

    /// Gives each piece the target's axes, and its order of rotary rows.
    fn arrange(&self, pieces: &[Vec<Piece<'_>>], script: &mut Script) -> Result<()> {
        let (mut orders, mut shapes) = (Vec::new(), Vec::new());
        for (link, pieces) in self.links.iter().zip(pieces) {
            for Piece { pair, name } in pieces {
                let (given, wanted) = (self.sources[pair.source].shape(), self.targets[pair.target].shape());
                let is_whole = matches!(link, Link::Whole(_));
                if pair.moves_axes() {
                    orders.push((
                        name,
                        if is_whole { with_unit_axes(&pair.axes, given, wanted) } else { pair.axes.clone() },
                    ));
                }
                let has_shape = if pair.moves_axes() { given.len() == wanted.len() } else { given == wanted };
                if is_whole && !has_shape {
                    shapes.push((name, wanted));
                }
            }
        }
        script.permute(orders)?;
        script.reshape(shapes)?;
        let rotaries = pieces.iter().flatten().filter_map(|piece| Some((&piece.name, piece.pair.rotary?)));
        script.each(rotaries, |rules, pattern, &rotary| rules.rotary(pattern, rotary))
    }

    fn join(&self, pieces: &mut [Vec<Piece<'_>>], script: &mut Script) -> Result<()> {
        let (mut fusions, mut casts) = (Vec::new(), Vec::new());
        for (link, pieces) in self.links.iter().zip(pieces) {
            let &Link::Join { axis, .. } = link else { continue };
            let target = &self.targets[pieces[0].pair.target];
            let dtype = |piece: &Piece<'_>| self.sources[piece.pair.source].tensor.dtype;
            if pieces.iter().any(|piece| dtype(piece) != dtype(&pieces[0])) {
                casts.extend(pieces.iter().map(|piece| (piece.name.clone(), DType::F32)));
            }
            let len = |piece: &Piece<'_>| self.sources[piece.pair.source].shape()[piece.pair.axes[axis]];
            let parts = pieces.iter().map(|piece| (piece.name.clone(), len(piece))).collect();
            pieces.truncate(1);
            pieces[0].name = script.free_name(target.name());
            fusions.push(Fusion { whole: pieces[0].name.clone(), axis, parts });
        }
        script.each(casts, |rules, pattern, &dtype| rules.cast(Cast::to(dtype).matching(pattern)))?;
        script.join(fusions)
    }
}

/// An order of all the source's axes. Those of length 1 go where the target has such, or else last.
fn with_unit_axes(long_axes: &[usize], given: &[usize], wanted: &[usize]) -> Vec<usize> {
    let mut unit_axes = (0..given.len()).filter(|&axis| given[axis] == 1);
    let mut long_axes = long_axes.iter().copied();
    let mut order: Vec<usize> =
        wanted.iter().filter_map(|&len| if len == 1 { unit_axes.next() } else { long_axes.next() }).collect();
    order.extend(unit_axes);
    order
}
