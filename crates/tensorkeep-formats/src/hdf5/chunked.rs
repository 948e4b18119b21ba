//! A dataset that is cut into chunks of one shape, joined again into one tensor.

use std::sync::Arc;

use tensorkeep_core::{
    base::{Result, shape},
    io::Window,
    tensor::{Storage, Tensor},
};

use super::{
    chunk::{Chunk, Unpacker},
    chunk_cache::{Cache, Entry},
    chunk_index::ChunkIndex,
    file::{File, damaged},
    filters::Filters,
};
use crate::common::cost;

/// The most parts of one join. Joins nest, so that a slice finds its few chunks quickly among millions.
const FAN_OUT: usize = 64;
/// Neither deflate nor LZF unpacks to more than this many times its size.
const BEST_RATIO: u64 = 1032;

pub(super) struct Chunked<'a> {
    file: &'a File<'a>,
    index: ChunkIndex,
    unpacker: Arc<Unpacker>,
    /// The whole dataset as it is where no chunk was written.
    unwritten: Tensor,
}

impl<'a> Chunked<'a> {
    pub(super) fn new(
        file: &'a File<'a>,
        index: ChunkIndex,
        filters: Filters,
        unwritten: Tensor,
        cache: &Arc<Cache>,
    ) -> Self {
        let unpacker =
            Unpacker { filters, len: index.chunk_len, checksums: file.opening.checksums, cache: cache.clone() };
        Self { file, index, unpacker: unpacker.into(), unwritten }
    }

    pub(super) fn tensor(&self) -> Result<Tensor> {
        let shape = self.unwritten.shape();
        if self.index.is_empty() || shape.contains(&0) {
            return Ok(self.unwritten.clone());
        }
        self.region(&vec![0; shape.len()], shape)
    }

    /// The box of `extent` elements from `corner`, which is also the corner of a chunk.
    fn region(&self, corner: &[usize], extent: &[usize]) -> Result<Tensor> {
        let chunk_shape = &self.index.chunk_shape;
        let Some(axis) = (0..extent.len()).find(|&axis| extent[axis] > chunk_shape[axis]) else {
            return self.chunk(corner, extent);
        };
        let step = extent[axis].div_ceil(FAN_OUT).next_multiple_of(chunk_shape[axis]);
        let (mut part_corner, mut part_extent) = (corner.to_vec(), extent.to_vec());
        let mut parts = Vec::new();
        for start in (0..extent[axis]).step_by(step) {
            (part_corner[axis], part_extent[axis]) = (corner[axis] + start, step.min(extent[axis] - start));
            let part = self.region(&part_corner, &part_extent)?;
            self.file.opening.index.spend(cost::tensor(&part))?;
            parts.push(part);
        }
        Tensor::join(&parts, axis)
    }

    /// A chunk at an edge is stored whole, but only `extent` of it lies inside the dataset.
    fn chunk(&self, corner: &[usize], extent: &[usize]) -> Result<Tensor> {
        let Some(place) = self.index.place_of(corner) else { return Ok(self.unwritten.window(corner, extent)) };
        let (chunk_shape, len) = (&self.index.chunk_shape, self.index.chunk_len as u64);
        let is_left_plain = self.index.has_plain_edges && extent != &chunk_shape[..];
        let mut bytes = self.file.window.slice(place.address, place.len)?;
        if !is_left_plain && self.unpacker.filters.any_applied(place.skipped_filters) {
            if len / BEST_RATIO > place.len {
                return Err(damaged("chunk"));
            }
            self.file.opening.decompressed.spend(len)?;
            let used = extent.iter().product::<usize>() * self.unwritten.dtype().width();
            bytes = Window::new(Chunk::new(bytes, place.skipped_filters, used, &self.unpacker));
        }
        self.file.opening.index.spend(cost::STORAGE + size_of::<(Chunk, Entry)>() as u64)?;
        let dtype = self.unwritten.dtype();
        let strides = shape::row_major(chunk_shape, dtype.width());
        Tensor::view(Storage::stored(bytes, None), dtype, extent.into(), 0, strides)
    }
}
