//! New descriptions from old ones. Nothing here reads.

use alloc::sync::Arc;

use super::describe::{Body, Step, Storage, Tensor};
use crate::{
    dtype::DType,
    error::{Result, invalid, unsupported},
    shape,
};

impl Tensor {
    pub(crate) fn named(self, name: impl Into<Arc<str>>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Converts each element as it is read.
    pub(crate) fn then(mut self, step: Step) -> Self {
        if let Step::Cast(dtype) = step {
            self.dtype = dtype;
        }
        if let Body::View(view) = &mut self.body {
            view.steps.push(step);
        }
        self
    }

    pub(crate) fn cast(self, to: DType) -> Result<Self> {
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

    /// The box of `shape` elements that starts at `corner`, which must lie inside a tensor of whole-byte elements.
    pub(crate) fn window(&self, corner: &[usize], shape: &[usize]) -> Self {
        let mut window = Self { shape: shape.into(), ..self.clone() };
        if let Body::View(view) = &mut window.body {
            view.offset += corner.iter().zip(&view.strides).map(|(&index, stride)| index as u64 * stride).sum::<u64>();
        }
        window
    }

    /// Axis `i` of the result is axis `order[i]` of this tensor.
    pub(crate) fn permute(mut self, order: &[usize]) -> Result<Self> {
        let rank = self.shape.len();
        if order.len() != rank || !(0..rank).all(|axis| order.contains(&axis)) {
            return Err(invalid!("{order:?} is not an order of the axes of {:?}", self.shape).at_tensor(&self.name));
        }
        self.check_whole_bytes()?;
        self.shape = shape::permuted(&self.shape, order);
        if let Body::View(view) = &mut self.body {
            view.strides = shape::permuted(&view.strides, order);
        }
        Ok(self)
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
    pub(crate) fn tie_to(&mut self, original: &Self) {
        let Body::View(original) = &original.unpacked().body else { return };
        let body = match &mut self.body {
            Body::Packed(bytes) => &mut Arc::make_mut(bytes).body,
            body => body,
        };
        if let Body::View(view) = body {
            let twin = original.storage.twin.as_ref().unwrap_or(&original.storage).clone();
            view.storage = Arc::new(Storage { content: view.storage.content.clone(), twin: Some(twin) });
        }
    }
}
