//! New descriptions from old ones. Nothing here reads.

use alloc::{sync::Arc, vec, vec::Vec};
use core::ops::Range;

use super::describe::{Body, Content, Step, Storage, Tensor, Tile};
use crate::base::{Axes, DType, Result, invalid, shape, unsupported};

impl Tensor {
    #[doc(hidden)]
    pub fn named(self, name: impl Into<Arc<str>>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Takes over what is known of the tensor that these values stand in for.
    #[doc(hidden)]
    pub fn describe_as(&mut self, original: &Self) {
        self.id = original.id;
        self.layout.clone_from(&original.layout);
        self.allows_lossy_cast = original.allows_lossy_cast;
    }

    /// Converts each element as it is read.
    #[doc(hidden)]
    pub fn then(mut self, step: Step) -> Self {
        if let Step::Cast(dtype) | Step::Round(dtype) = step {
            self.dtype = dtype;
        }
        match &mut self.body {
            Body::View(view) => view.steps = [&view.steps[..], &[step]].concat().into(),
            Body::Tiles(tiles) => {
                *tiles = tiles.iter().cloned().map(|tile| Tile { tensor: tile.tensor.then(step), ..tile }).collect();
            }
            Body::Packed(_) | Body::Unreadable(_) => {}
        }
        self
    }

    /// The tensor with a cast pending, which becomes part of its read. See `Cast` for the rounding.
    pub fn cast(self, to: DType) -> Result<Self> {
        let from = self.dtype;
        if from == to {
            return Ok(self);
        }
        if from.is_packed() || to.is_packed() || from.is_complex() != to.is_complex() {
            return Err(unsupported!("{from} can't be cast to {to}").at_tensor(&self.name));
        }
        shape::byte_len(to, &self.shape)?;
        Ok(self.then(Step::Cast(to)))
    }

    /// A computed float tensor in the type `to`, unless a later rule wants another.
    #[doc(hidden)]
    pub fn rounded(self, to: DType) -> Self {
        if self.dtype == to { self } else { self.then(Step::Round(to)) }
    }

    /// The tensor cast to `to` from the values that it had before it was [rounded](Self::rounded), if it was.
    #[doc(hidden)]
    pub fn unrounded(mut self, to: DType) -> Result<Self> {
        match &mut self.body {
            Body::View(view) => {
                if let Some((Step::Round(_), earlier)) = view.steps.split_last() {
                    let cast = |step: &Step| if let Step::Cast(to) | Step::Round(to) = step { Some(*to) } else { None };
                    self.dtype = earlier.iter().rev().find_map(cast).unwrap_or(view.stored);
                    view.steps = earlier.into();
                }
            }
            Body::Tiles(tiles) if self.dtype != to && to.is_float() && !to.is_packed() => {
                let recast = |tile: &Tile| Ok(Tile { tensor: tile.tensor.clone().unrounded(to)?, ..tile.clone() });
                shape::byte_len(to, &self.shape)?;
                (*tiles, self.dtype) = (tiles.iter().map(recast).collect::<Result<_>>()?, to);
            }
            _ => {}
        }
        self.cast(to)
    }

    /// The box of `shape` elements that starts at `corner`, which must lie inside a tensor of whole-byte elements.
    #[doc(hidden)]
    pub fn window(&self, corner: &[usize], shape: &[usize]) -> Self {
        let mut window = Self { shape: shape.into(), ..self.clone() };
        match &mut window.body {
            Body::View(view) if !shape.contains(&0) => view.offset += shape::offset(corner, &view.strides),
            Body::Tiles(tiles) => *tiles = tiles.iter().filter_map(|tile| tile.window(corner, shape)).collect(),
            _ => {}
        }
        window
    }

    #[doc(hidden)]
    pub fn slice(&self, axis: usize, range: Range<usize>) -> Result<Self> {
        self.check_whole_bytes()?;
        if range.start > range.end || range.end > self.axis_len(axis)? {
            return Err(invalid!("{range:?} is outside axis {axis} of {:?}", self.shape).at_tensor(&self.name));
        }
        let (mut corner, mut shape) = (vec![0; self.shape.len()], self.shape.clone());
        (corner[axis], shape[axis]) = (range.start, range.len());
        Ok(self.window(&corner, &shape))
    }

    #[doc(hidden)]
    pub fn axis_len(&self, axis: usize) -> Result<usize> {
        let len = self.shape.get(axis).copied();
        len.ok_or_else(|| invalid!("the shape {:?} has no axis {axis}", self.shape).at_tensor(&self.name))
    }

    /// Axis `i` of the result is axis `order[i]` of this tensor.
    #[doc(hidden)]
    pub fn permute(mut self, order: &[usize]) -> Result<Self> {
        let rank = self.shape.len();
        if order.len() != rank || !(0..rank).all(|axis| order.contains(&axis)) {
            return Err(
                invalid!("{order:?} is not a permutation of the axes of {:?}", self.shape).at_tensor(&self.name)
            );
        }
        self.check_whole_bytes()?;
        self.shape = shape::permuted(&self.shape, order);
        match &mut self.body {
            Body::View(view) => view.strides = shape::permuted(&view.strides, order),
            Body::Tiles(tiles) => {
                let permute = |Tile { corner, tensor }: &Tile| {
                    Ok(Tile { corner: shape::permuted(corner, order), tensor: tensor.clone().permute(order)? })
                };
                *tiles = tiles.iter().map(permute).collect::<Result<_>>()?;
            }
            Body::Packed(_) | Body::Unreadable(_) => {}
        }
        Ok(self)
    }

    /// The same row-major values in another shape.
    #[doc(hidden)]
    pub fn reshape(mut self, shape: Axes<usize>) -> Result<Self> {
        if shape::byte_len(self.dtype, &shape).ok().map(|len| len as u64) != Some(self.byte_len()) {
            return Err(invalid!("{:?} can't be reshaped to {shape:?}", self.shape).at_tensor(&self.name));
        }
        match &mut self.body {
            Body::View(view) if shape::is_dense(&self.shape, &view.strides, view.stored.width()) => {
                view.strides = shape::row_major(&shape, view.stored.width());
            }
            Body::View(_) | Body::Tiles(_) => {
                self.body =
                    Self::whole(Storage::new(Content::Values(self.clone().into())), self.dtype, shape.clone()).body;
            }
            Body::Packed(_) | Body::Unreadable(_) => {}
        }
        Ok(Self { shape, ..self })
    }

    /// One tensor of `parts`, end to end along `axis`.
    #[doc(hidden)]
    pub fn join(parts: &[Self], axis: usize) -> Result<Self> {
        let first = parts.first().ok_or_else(|| invalid!("there is nothing to join"))?;
        let (mut shape, mut tiles) = (first.shape.clone(), Vec::new());
        let mut corner: Axes<usize> = vec![0; shape.len()].into();
        for part in parts {
            part.check_whole_bytes()?;
            let (len, _) = (part.axis_len(axis)?, first.axis_len(axis)?);
            shape[axis] = len;
            if part.dtype != first.dtype || part.shape != shape {
                let (this, other) = ((part.dtype, &part.shape), (&first.name, first.dtype, &first.shape));
                let misfit =
                    invalid!("{} {:?} can't be joined to `{}`, {} {:?}", this.0, this.1, other.0, other.1, other.2);
                return Err(misfit.at_tensor(&part.name));
            }
            tiles.push(Tile { corner: corner.clone(), tensor: part.clone() });
            corner[axis] = corner[axis].saturating_add(len);
        }
        shape[axis] = corner[axis];
        let is_share = parts.iter().any(|part| part.is_share);
        Ok(Self { is_share, allows_lossy_cast: first.allows_lossy_cast, ..Self::tiled(first.dtype, shape, tiles)? })
    }

    /// The tiles must be of this type, and cover the shape exactly.
    #[doc(hidden)]
    pub fn tiled(dtype: DType, shape: Axes<usize>, mut tiles: Vec<Tile>) -> Result<Self> {
        shape::byte_len(dtype, &shape)?;
        tiles.retain(|tile| tile.tensor.element_count() > 0);
        let unreadable = tiles.iter().find_map(|tile| tile.tensor.check_readable().err());
        Ok(Self::new(dtype, shape, unreadable.map_or_else(|| Body::Tiles(tiles.into()), Body::Unreadable)))
    }

    fn check_whole_bytes(&self) -> Result<()> {
        match self.dtype.is_packed() {
            true => {
                Err(unsupported!("{} values share bytes, so they can't be rearranged", self.dtype)
                    .at_tensor(&self.name))
            }
            false => Ok(()),
        }
    }

    /// Marks this tensor as a stored copy of `original`.
    #[doc(hidden)]
    pub fn tie_to(&mut self, original: &Self) {
        let Body::View(original) = &original.unpacked().body else { return };
        let body = match &mut self.body {
            Body::Packed(bytes) => &mut Arc::make_mut(bytes).body,
            body => body,
        };
        if let Body::View(view) = body {
            let twin = original.storage.twin.as_ref().unwrap_or(&original.storage).clone();
            let content = view.storage.content.clone();
            view.storage = Arc::new(Storage { content, twin: Some(twin), ..*view.storage });
        }
    }
}

impl Tile {
    /// The part of this tile that lies in a box, placed relative to the box.
    fn window(&self, corner: &[usize], shape: &[usize]) -> Option<Self> {
        let (mut inside_tile, mut inside_box, mut extent) = (Vec::new(), Vec::new(), Vec::new());
        for (axis, (&tile_start, &box_start)) in self.corner.iter().zip(corner).enumerate() {
            let start = tile_start.max(box_start);
            let end = (tile_start + self.tensor.shape[axis]).min(box_start + shape[axis]);
            extent.push(end.checked_sub(start).filter(|&len| len > 0)?);
            inside_tile.push(start - tile_start);
            inside_box.push(start - box_start);
        }
        Some(Self { corner: inside_box.into(), tensor: self.tensor.window(&inside_tile, &extent) })
    }
}
