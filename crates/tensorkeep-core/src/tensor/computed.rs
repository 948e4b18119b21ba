//! Tensors that a formula makes from other tensors, block by block, as they are read.
//!
//! An [`Encoding`](super::Encoding) is how a file stores a tensor. A computation is something that a rule asked for:
//! its inputs are ordinary tensors, of any checkpoint, and may be computed themselves.

use std::{borrow::Cow, ops::Range, sync::Arc};

use bytemuck::{Pod, cast_slice, cast_slice_mut, try_cast_slice_mut};

use super::{
    decoder::{Decoder, Parts},
    describe::{Body, Computation, Content, Storage, Tensor},
    lingering::Lingering,
};
use crate::base::{DType, Result, malformed, memory, shape};

/// The arithmetic of a computed tensor.
pub trait Formula: Send + Sync + 'static {
    type Number: Pod;

    /// Fills `output` with the row-major numbers from number `first`. Many threads call it at once.
    fn compute(&self, inputs: &mut Inputs<'_>, first: usize, output: &mut [Self::Number]) -> Result<()>;

    /// How many numbers it wants to make at a time, if the reader's usual block is too few to pay.
    fn least_block(&self) -> usize {
        0
    }

    /// How many elements are work enough for one thread, if the reader's usual share would leave cores idle.
    /// Streams cut the tensor only at multiples of it.
    fn task(&self) -> Option<usize> {
        None
    }
}

/// A tensor that a formula reads, and how.
#[derive(Clone)]
pub enum Input {
    /// Each block reads its own part of it.
    Streamed(Tensor),
    /// It is read once, whole, and stays in memory until all of the result has been read.
    Held(Tensor),
}

impl Input {
    /// Held if that costs little, since most blocks want some of it.
    pub(super) fn side(tensor: Tensor) -> Self {
        const SMALL: u64 = 8 << 20;
        if tensor.byte_len() <= SMALL { Self::Held(tensor) } else { Self::Streamed(tensor) }
    }

    pub(super) fn tensor(&self) -> &Tensor {
        let (Self::Streamed(tensor) | Self::Held(tensor)) = self;
        tensor
    }
}

/// The bytes of each input that is held, in words so that any number is aligned.
type HeldInputs = Arc<[Option<Vec<u64>>]>;

/// A formula's access to its inputs, which it names by their places in the list.
pub struct Inputs<'a> {
    parts: &'a mut dyn Parts,
    held: &'a [Option<Vec<u64>>],
}

impl<'a> Inputs<'a> {
    /// A range of an input's row-major values, taken as `T`.
    pub(super) fn get<T: Pod>(&mut self, input: usize, range: Range<usize>) -> Result<Cow<'a, [T]>> {
        if let Some(words) = &self.held[input] {
            let values = cast_slice::<u64, T>(words).get(range);
            return values.map(Cow::Borrowed).ok_or_else(|| malformed!("its input tensors are too small"));
        }
        let mut values = memory::zeroed(range.len())?;
        self.read(input, range.start, &mut values)?;
        Ok(Cow::Owned(values))
    }

    /// Like [`get`](Self::get), straight into `output`, for an input that is streamed.
    pub fn read<T: Pod>(&mut self, input: usize, first: usize, output: &mut [T]) -> Result<()> {
        self.parts.read(input, first as u64 * size_of::<T>() as u64, cast_slice_mut(output))
    }
}

impl Tensor {
    /// The tensor that `formula` makes of `inputs`. If one of them can't be read, neither can the result.
    #[doc(hidden)]
    pub fn computed(formula: impl Formula, inputs: Vec<Input>, dtype: DType, shape: &[usize]) -> Result<Self> {
        let byte_len = shape::byte_len(dtype, shape)?;
        if let Some(error) = inputs.iter().find_map(|input| input.tensor().check_readable().err()) {
            return Ok(Self::new(dtype, shape.into(), Body::Unreadable(error)));
        }
        let held_lens = inputs.iter().map(|input| match input {
            Input::Held(tensor) => Some(tensor.byte_len() as usize),
            Input::Streamed(_) => None,
        });
        let held_lens: Vec<_> = held_lens.collect();
        let computation = Computation {
            inputs: inputs.iter().map(|input| input.tensor().clone()).collect(),
            is_held: held_lens.iter().map(Option::is_some).collect(),
            least_block: formula.least_block(),
            task: formula.task(),
            byte_len: byte_len as u64,
            decoder: Box::new(Runner { formula, width: dtype.width(), held_lens, held: Lingering::new(byte_len) }),
        };
        Ok(Self::whole(Storage::new(Content::Computed(computation.into())), dtype, shape.into()))
    }
}

/// Runs a formula for the reader, which deals in bytes that need not be aligned.
struct Runner<F> {
    formula: F,
    /// The bytes of one of the tensor's elements, which for a complex one is two numbers.
    width: usize,
    held_lens: Vec<Option<usize>>,
    held: Lingering<HeldInputs>,
}

impl<F> Runner<F> {
    fn read_held(&self, parts: &mut dyn Parts) -> Result<HeldInputs> {
        let read = |(input, len): (usize, &Option<usize>)| {
            let &Some(len) = len else { return Ok(None) };
            let mut words = memory::zeroed::<u64>(len.div_ceil(size_of::<u64>()))?;
            parts.read(input, 0, &mut cast_slice_mut(&mut words)[..len])?;
            Ok(Some(words))
        };
        self.held_lens.iter().enumerate().map(read).collect()
    }
}

impl<F: Formula> Decoder for Runner<F> {
    fn decode(&self, parts: &mut dyn Parts, first: u64, output: &mut [u8]) -> Result<()> {
        let held = self.held.get_or_make(|| self.read_held(parts))?;
        let mut inputs = Inputs { parts, held: &held };
        let first = first as usize * self.width / size_of::<F::Number>();
        if let Ok(numbers) = try_cast_slice_mut(output) {
            self.formula.compute(&mut inputs, first, numbers)?;
        } else {
            let mut aligned = memory::zeroed(output.len() / size_of::<F::Number>())?;
            self.formula.compute(&mut inputs, first, &mut aligned)?;
            output.copy_from_slice(cast_slice(&aligned));
        }
        self.held.count_read(output.len());
        Ok(())
    }
}
