//! Matrices whose columns take turns in one stored matrix, as the experts' do in PEFT's factor B.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
};

use crate::{
    base::{DType, Result, invalid, memory},
    tensor::{
        Tensor,
        computed::{Formula, Input, Inputs},
    },
};

/// A layer of experts has two such matrices, which are wanted by turns.
const KEPT: usize = 2;
/// The reader keeps a read of this many values on the calling thread, so a lock can be held across it.
const PIECE: usize = 64 << 10;

/// The matrices that were read last, by their numbers, with the newest at the back.
type Recent = Arc<Mutex<VecDeque<(usize, Vec<f32>)>>>;

/// Takes matrices apart, and keeps the last few in memory.
///
/// A strided view would read all of a matrix for each of its parts, which for a hundred experts is more than the model.
#[derive(Default)]
pub struct Deinterleaver {
    recent: Recent,
    made: usize,
}

impl Deinterleaver {
    /// A stack of `count` matrices, as `F32`, of which number `i` has every `count`-th column of `matrix` from `i`.
    pub fn deinterleave(&mut self, matrix: Tensor, count: usize) -> Result<Tensor> {
        let (rows, width) = match *matrix.shape() {
            [rows, columns] if count > 0 && columns.is_multiple_of(count) => (rows, columns / count),
            _ => return Err(invalid!("{:?} is not {count} matrices", matrix.shape()).at_tensor(matrix.name())),
        };
        self.made += 1;
        let formula = Deinterleave { recent: self.recent.clone(), number: self.made, count, rows, width };
        Tensor::computed(formula, vec![Input::Streamed(matrix.cast(DType::F32)?)], DType::F32, &[count, rows, width])
    }
}

struct Deinterleave {
    recent: Recent,
    number: usize,
    count: usize,
    rows: usize,
    /// The columns of each part.
    width: usize,
}

impl Deinterleave {
    fn read_stack(&self, inputs: &mut Inputs<'_>) -> Result<Vec<f32>> {
        let mut stack = memory::zeroed(self.count * self.rows * self.width)?;
        // A group has one value of each part.
        let (groups, at_once) = (self.rows * self.width, (PIECE / self.count).max(1));
        for first in (0..groups).step_by(at_once) {
            let end = groups.min(first + at_once);
            let piece = inputs.get::<f32>(0, first * self.count..end * self.count)?;
            for (part, values) in stack.chunks_mut(groups).enumerate() {
                let own = piece[part..].iter().step_by(self.count);
                values[first..end].iter_mut().zip(own).for_each(|(place, value)| *place = *value);
            }
        }
        Ok(stack)
    }
}

impl Formula for Deinterleave {
    type Number = f32;

    fn compute(&self, inputs: &mut Inputs<'_>, first: usize, output: &mut [f32]) -> Result<()> {
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let place = recent.iter().position(|(number, _)| *number == self.number);
        let stack = match place.and_then(|place| recent.remove(place)) {
            Some((_, stack)) => stack,
            None => {
                if recent.len() == KEPT {
                    recent.pop_front();
                }
                self.read_stack(inputs)?
            }
        };
        output.copy_from_slice(&stack[first..][..output.len()]);
        recent.push_back((self.number, stack));
        Ok(())
    }
}
