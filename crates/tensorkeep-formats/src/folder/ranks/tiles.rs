//! Putting a tensor together from the boxes of it that ranks hold.

use tensorkeep_core::{
    base::{Axes, Budget, DType, Error, Result, malformed, shape, unsupported},
    tensor::{Tensor, Tile},
};

/// A tensor whose tiles are being gathered. Several ranks may hold the same tile, and the first is taken.
pub(crate) struct Tiling {
    pub(crate) dtype: DType,
    pub(crate) shape: Axes<usize>,
    pub(crate) tiles: Vec<Tile>,
}

impl Tiling {
    pub(crate) fn new(dtype: DType, shape: Axes<usize>) -> Result<Self> {
        if dtype.is_packed() {
            return Err(unsupported!("{dtype} values can't be put together from chunks"));
        }
        shape::byte_len(dtype, &shape)?;
        Ok(Self { dtype, shape, tiles: Vec::new() })
    }

    pub(crate) fn add(&mut self, corner: Axes<usize>, tensor: Tensor, budget: &Budget) -> Result<()> {
        if tensor.dtype != self.dtype {
            return Err(malformed!("its chunks are of two types, {} and {}", self.dtype, tensor.dtype));
        }
        if tensor.element_count() > 0 {
            budget.spend((size_of::<Tile>() + 4 * size_of_val::<[usize]>(&corner)) as u64)?;
            self.tiles.push(Tile { corner, tensor });
        }
        Ok(())
    }

    /// Checks that every element lies in exactly one tile. `gap` gets the number of those that lie in none.
    pub(crate) fn finish(mut self, budget: &Budget, gap: impl FnOnce(usize) -> Error) -> Result<Tensor> {
        if !self.tiles.iter().all(|tile| self.holds(tile)) {
            return Err(malformed!("a chunk lies outside the tensor"));
        }
        self.check_disjoint(budget)?;
        let covered: usize = self.tiles.iter().map(|tile| tile.tensor.element_count()).sum();
        match self.shape.iter().product::<usize>() - covered {
            0 => Tensor::tiled(self.dtype, self.shape, self.tiles),
            missing => Err(gap(missing)),
        }
    }

    fn holds(&self, tile: &Tile) -> bool {
        let axes = self.shape.len();
        tile.corner.len() == axes
            && tile.tensor.shape.len() == axes
            && (0..axes).all(|axis| end(tile, axis) <= self.shape[axis])
    }

    /// Drops the copies of a tile, and refuses any other overlap.
    fn check_disjoint(&mut self, budget: &Budget) -> Result<()> {
        let (shape, tiles) = (&self.shape, &mut self.tiles);
        let axes = || 0..shape.len();
        // Sorted along the axis that is cut finest, a tile can only overlap the few that start before it ends.
        let finest = axes().max_by_key(|&axis| tiles.first().map(|tile| shape[axis] / tile.tensor.shape[axis]));
        tiles.sort_by_cached_key(|tile| (finest.map(|axis| tile.corner[axis]), tile.corner.to_vec()));
        tiles.dedup_by(|a, b| a.corner == b.corner && a.tensor.shape == b.tensor.shape);

        for (index, tile) in tiles.iter().enumerate() {
            let starts_before_its_end = |next: &&Tile| finest.is_none_or(|axis| next.corner[axis] < end(tile, axis));
            let mut near = tiles[index + 1..].iter().take_while(starts_before_its_end);
            budget.spend((near.clone().count() * shape.len()) as u64)?;
            let overlaps = |next: &Tile| {
                axes().all(|axis| next.corner[axis] < end(tile, axis) && tile.corner[axis] < end(next, axis))
            };
            if near.any(overlaps) {
                return Err(malformed!("two of its chunks overlap"));
            }
        }
        Ok(())
    }
}

/// Where a tile ends along an axis.
pub(super) fn end(tile: &Tile, axis: usize) -> usize {
    tile.corner[axis].saturating_add(tile.tensor.shape[axis])
}
