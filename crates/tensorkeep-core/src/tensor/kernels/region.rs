//! A mutable strided view, so that threads can fill interleaved parts of one buffer.
#![allow(unsafe_code)]

use core::marker::PhantomData;

use super::strided::{self, Axis};
use crate::base::{Axes, shape};

/// Exclusive access to the elements at `start + Σ i[axis] * strides[axis]`, which are distinct and in bounds.
/// Every way to make one from another keeps that true.
pub struct Region<'a> {
    start: *mut u8,
    shape: Axes<usize>,
    strides: Axes<u64>,
    width: usize,
    buffer: PhantomData<&'a mut [u8]>,
}

// SAFETY: a region is a `&mut` to its elements, which no other region overlaps.
unsafe impl Send for Region<'_> {}

impl<'a> Region<'a> {
    /// All of `buffer`, as row-major elements of `width` bytes.
    pub fn new(buffer: &'a mut [u8], shape: &[usize], width: usize) -> Self {
        assert_eq!(shape.iter().try_fold(width, |len, &axis| len.checked_mul(axis)), Some(buffer.len()));
        let strides = shape::row_major(shape, width);
        Self { start: buffer.as_mut_ptr(), shape: shape.into(), strides, width, buffer: PhantomData }
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn element_count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The axis along which elements are neighbours in memory.
    pub fn innermost_axis(&self) -> Option<usize> {
        (0..self.shape.len()).filter(|&axis| self.shape[axis] > 1).min_by_key(|&axis| self.strides[axis])
    }

    pub fn permute(self, order: &[usize]) -> Self {
        assert!(order.len() == self.shape.len() && (0..order.len()).all(|axis| order.contains(&axis)));
        Self { shape: shape::permuted(&self.shape, order), strides: shape::permuted(&self.strides, order), ..self }
    }

    /// The elements before `index` along `axis`, and the rest.
    pub fn split_at(mut self, axis: usize, index: usize) -> (Self, Self) {
        assert!(index <= self.shape[axis]);
        let start = self.start.wrapping_add(index * self.strides[axis] as usize);
        let mut rest = Self { start, shape: self.shape.clone(), strides: self.strides.clone(), ..self };
        rest.shape[axis] -= index;
        self.shape[axis] = index;
        (self, rest)
    }

    /// The box of `shape` elements that starts at `corner`.
    pub fn window(&mut self, corner: &[usize], shape: &[usize]) -> Region<'_> {
        assert!(corner.len() == self.shape.len() && shape.len() == self.shape.len());
        assert!((0..shape.len()).all(|axis| corner[axis].saturating_add(shape[axis]) <= self.shape[axis]));
        let start = self.start.wrapping_add(shape::offset(corner, &self.strides) as usize);
        Region { start, shape: shape.into(), strides: self.strides.clone(), ..*self }
    }

    /// The elements as a slice, if they lie in order with no gaps.
    pub fn as_slice(&mut self) -> Option<&mut [u8]> {
        let len = self.element_count() * self.width;
        // SAFETY: when the region is dense, these bytes are exactly its elements.
        shape::is_dense(&self.shape, &self.strides, self.width)
            .then(|| unsafe { core::slice::from_raw_parts_mut(self.start, len) })
    }

    /// Sets every element from `input`, where the same elements lie at `strides`.
    pub fn copy_from(&mut self, input: &[u8], strides: &[u64]) {
        assert!(
            strides.len() == self.shape.len() && shape::span(&self.shape, strides, self.width) <= input.len() as u64
        );
        let axes = self.shape.iter().zip(strides).zip(&self.strides);
        let axes = axes.map(|((&len, &from), &to)| Axis { len, from: from as usize, to: to as usize });
        // SAFETY: the reads were just checked to stay inside `input`, and the writes are this region's elements.
        unsafe { strided::copy(input.as_ptr(), self.start, axes, self.width) }
    }
}
