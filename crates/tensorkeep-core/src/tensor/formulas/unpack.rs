//! Codes of a few bits, packed into bytes or words, as the numbers that a table gives them.

use std::ops::Range;

use super::rows::{row_parts, rows_touched};
use crate::{
    base::{DType, Result, malformed},
    tensor::{
        Tensor,
        computed::{Formula, Input, Inputs},
        kernels,
    },
};

const PACKED: usize = 0;
const TABLE: usize = 1;

/// Where the codes of a matrix lie in the packed one.
#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    /// Each row is a little-endian stream of bits, padded to whole elements.
    AlongRows,
    /// The same, but of the two codes in a byte the high one comes first.
    AlongRowsHighFirst,
    /// Each column is such a stream, through 32-bit words.
    DownColumns,
    /// The same, but a word's eight codes are those of the rows 0, 2, 4, 6, 1, 3, 5, 7.
    DownColumnsEvenFirst,
}

/// The `F32` tensor of `shape` whose values `table` gives for the codes in `packed`.
///
/// The table's length, from 2 to 256, says how many bits a code has. All axes but the last count as rows.
pub fn unpack(packed: Input, packing: Packing, table: Tensor, shape: &[usize]) -> Result<Tensor> {
    let (stored, table_len) = (packed.tensor(), table.element_count());
    if !(2..=256).contains(&table_len) || !table_len.is_power_of_two() {
        return Err(malformed!("a table of {table_len} values doesn't fit any kind of code").at_tensor(table.name()));
    }
    let bits = table_len.ilog2() as usize;
    let element_bits = stored.dtype().bits();
    crate::base::shape::byte_len(DType::F32, shape)?;

    let is_down = matches!(packing, Packing::DownColumns | Packing::DownColumnsEvenFirst);
    let mut expected = shape.to_vec();
    let packed_axis = if is_down { expected.first_mut() } else { expected.last_mut() };
    let packed_len = packed_axis.map(|len| {
        *len = (*len as u64 * bits as u64).div_ceil(element_bits as u64) as usize;
        *len
    });
    let suits_packing = match packing {
        Packing::AlongRows => !stored.dtype().is_packed(),
        Packing::AlongRowsHighFirst => !stored.dtype().is_packed() && bits == 4,
        Packing::DownColumns => element_bits == 32 && shape.len() == 2,
        Packing::DownColumnsEvenFirst => {
            element_bits == 32 && shape.len() == 2 && bits == 4 && shape[0].is_multiple_of(8)
        }
    };
    let (Some(packed_len), Some(&columns), true) =
        (packed_len, shape.last(), suits_packing && stored.shape() == expected)
    else {
        let (dtype, found) = (stored.dtype(), stored.shape());
        return Err(malformed!("{dtype} {found:?} can't be the {bits}-bit codes of {shape:?}").at_tensor(stored.name()));
    };

    let element_bytes = stored.dtype().width();
    let inputs = vec![packed, Input::Held(table.cast(DType::F32)?)];
    if is_down {
        let is_even_first = packing == Packing::DownColumnsEvenFirst;
        return Tensor::computed(DownColumns { bits, columns, is_even_first }, inputs, DType::F32, shape);
    }
    let is_high_first = packing == Packing::AlongRowsHighFirst;
    let formula = AlongRows { bits, columns, element_bytes, row_bytes: packed_len * element_bytes, is_high_first };
    Tensor::computed(formula, inputs, DType::F32, shape)
}

/// What each code stands for.
struct Table {
    /// Padded, so that any byte can index it unchecked.
    values: [f32; 256],
    /// If the values count up in ones, as integers' do, the first. Adding it is much faster than looking up.
    counts_from: Option<f32>,
}

impl Table {
    fn read(inputs: &mut Inputs<'_>, bits: usize) -> Result<Self> {
        let given = inputs.get::<f32>(TABLE, 0..1 << bits)?;
        let counts = given.iter().zip(0..=u8::MAX).all(|(&value, code)| value == given[0] + f32::from(code));
        let mut values = [0.0; 256];
        values[..given.len()].copy_from_slice(&given);
        Ok(Self { values, counts_from: counts.then_some(given[0]) })
    }

    /// The value of the low 8 bits of `code`.
    fn value(&self, code: u64) -> f32 {
        self.values[usize::from(code as u8)]
    }
}

/// Signed numbers are the ones that vector instructions convert.
#[inline(always)]
fn counted(first: f32, code: u32) -> f32 {
    first + code.cast_signed() as f32
}

struct AlongRows {
    bits: usize,
    columns: usize,
    element_bytes: usize,
    row_bytes: usize,
    is_high_first: bool,
}

/// Eight codes always fill whole bytes, so they are unpacked together.
const RUN: usize = 8;

impl AlongRows {
    /// Where the run that holds the value at `position` starts.
    fn run_start(&self, position: usize) -> usize {
        position / self.columns * self.row_bytes + position % self.columns / RUN * self.bits
    }

    /// The whole packed elements that hold the values at `positions`.
    fn bytes_of(&self, positions: Range<usize>) -> Range<usize> {
        let last = positions.end - 1;
        let row_end = (last / self.columns + 1) * self.row_bytes;
        let end = row_end.min(self.run_start(last) + self.bits);
        self.run_start(positions.start) / self.element_bytes * self.element_bytes
            ..end.next_multiple_of(self.element_bytes)
    }

    /// The values of the run at the start of `bytes`, which may be cut short where the row ends.
    fn run(&self, bytes: &[u8], table: &Table) -> [f32; RUN] {
        let mut word = [0; 8];
        let len = bytes.len().min(self.bits);
        word[..len].copy_from_slice(&bytes[..len]);
        let (word, mask) = (u64::from_le_bytes(word), (1 << self.bits) - 1);
        std::array::from_fn(|index| {
            let place = index ^ usize::from(self.is_high_first);
            table.value(word >> (place * self.bits) & mask)
        })
    }

    /// Fills `values`, which are whole runs.
    fn runs(&self, bytes: &[u8], table: &Table, pairs: &[[f32; 2]; 256], values: &mut [f32]) {
        match (self.bits, table.counts_from) {
            (4, Some(first)) if !self.is_high_first => kernels::vectorized(
                #[inline(always)]
                || {
                    for (values, &bytes) in values.as_chunks_mut::<RUN>().0.iter_mut().zip(bytes.as_chunks().0) {
                        let word = u32::from_le_bytes(bytes);
                        for (place, value) in values.iter_mut().enumerate() {
                            *value = counted(first, word >> (4 * place) & 0xf);
                        }
                    }
                },
            ),
            (4, _) => look_up(bytes, pairs, values.as_chunks_mut().0),
            (8, _) => look_up(bytes, &table.values, values),
            _ => {
                for (values, bytes) in values.as_chunks_mut().0.iter_mut().zip(bytes.chunks(self.bits)) {
                    *values = self.run(bytes, table);
                }
            }
        }
    }
}

fn look_up<T: Copy>(bytes: &[u8], table: &[T; 256], values: &mut [T]) {
    for (value, &byte) in values.iter_mut().zip(bytes) {
        *value = table[usize::from(byte)];
    }
}

impl Formula for AlongRows {
    type Number = f32;

    fn compute(&self, inputs: &mut Inputs<'_>, first: usize, output: &mut [f32]) -> Result<()> {
        let table = Table::read(inputs, self.bits)?;
        // What each byte stands for if it holds two codes.
        let pairs = std::array::from_fn(|byte| {
            let (low, high) = (table.values[byte & 0xf], table.values[byte >> 4]);
            if self.is_high_first { [high, low] } else { [low, high] }
        });
        let span = self.bytes_of(first..first + output.len());
        let packed = inputs.get::<u8>(PACKED, span.clone())?;

        for part in row_parts(first, output, self.columns) {
            let mut position = part.row * self.columns + part.columns.start;
            let mut values = part.values;
            while !values.is_empty() {
                let bytes = &packed[self.run_start(position) - span.start..];
                let skipped = position % self.columns % RUN;
                let len = if skipped == 0 && values.len() >= RUN {
                    let len = values.len() / RUN * RUN;
                    self.runs(bytes, &table, &pairs, &mut values[..len]);
                    len
                } else {
                    let len = values.len().min(RUN - skipped);
                    values[..len].copy_from_slice(&self.run(bytes, &table)[skipped..][..len]);
                    len
                };
                values = &mut values[len..];
                position += len;
            }
        }
        Ok(())
    }
}

struct DownColumns {
    bits: usize,
    columns: usize,
    is_even_first: bool,
}

impl Formula for DownColumns {
    type Number = f32;

    fn compute(&self, inputs: &mut Inputs<'_>, first: usize, output: &mut [f32]) -> Result<()> {
        let table = Table::read(inputs, self.bits)?;
        let rows = rows_touched(first, output.len(), self.columns);
        let word_rows = rows.start * self.bits / 32..(rows.end * self.bits).div_ceil(32);
        let packed = inputs.get::<u32>(PACKED, word_rows.start * self.columns..word_rows.end * self.columns)?;
        let mask = (1u32 << self.bits) - 1;

        for part in row_parts(first, output, self.columns) {
            let place =
                if self.is_even_first { part.row / 8 * 8 + part.row % 8 / 2 + part.row % 2 * 4 } else { part.row };
            let (word_row, shift) = (place * self.bits / 32, place * self.bits % 32);
            let words = |word_row: usize| &packed[(word_row - word_rows.start) * self.columns..][part.columns.clone()];
            if shift + self.bits > 32 {
                let pairs = words(word_row).iter().zip(words(word_row + 1));
                for (value, (low, high)) in part.values.iter_mut().zip(pairs) {
                    *value = table.value(((low >> shift | high << (32 - shift)) & mask).into());
                }
                continue;
            }
            let codes = part.values.iter_mut().zip(words(word_row).iter().map(move |word| word >> shift & mask));
            match table.counts_from {
                Some(first) => kernels::vectorized(
                    #[inline(always)]
                    move || {
                        for (value, code) in codes {
                            *value = counted(first, code);
                        }
                    },
                ),
                None => codes.for_each(|(value, code)| *value = table.value(code.into())),
            }
        }
        Ok(())
    }
}
