//! PyTorch's sparse layouts. Each comes down to runs of stored values, and the dense position of each run.

use once_cell::race::OnceBox;
use tensorkeep_core::{
    base::{Axes, DType, Error, ErrorKind, Result, malformed, memory, shape, unsupported},
    tensor::{Decoder, Parts, Tensor, kernels},
};

#[derive(Clone, Copy)]
enum Layout {
    /// A list of coordinates.
    Coo { sparse_rank: usize },
    /// Where each row's (or column's) entries start, and each entry's column (or row). An entry may be a block.
    Compressed { by_column: bool, batch_rank: usize, block: [usize; 2] },
}

struct Sparse {
    layout: Layout,
    dtype: DType,
    shape: Axes<usize>,
    /// The type and count of elements of each part. The last is the values.
    parts: Vec<(DType, usize)>,
    /// Values that are consecutive both as stored and in the dense tensor.
    run: usize,
    entries: OnceBox<Entries>,
}

struct Entries {
    /// Each run's dense position and its number in `values`, sorted.
    runs: Vec<(u64, usize)>,
    values: Vec<u8>,
}

/// `parts` are the index tensors and then the values, as `layout` (such as `torch.sparse_csr`) has them.
pub(super) fn tensor(layout: &str, shape: Axes<usize>, parts: Vec<Tensor>) -> Result<Tensor> {
    let kind = layout.strip_prefix("torch.sparse_").unwrap_or(layout);
    let (values, indexes) = parts.split_last().ok_or_else(misfit)?;
    let (dtype, stored) = (values.dtype, &values.shape[..]);
    shape::byte_len(dtype, &shape)?;
    let (layout, names, dense): (_, &[&str], _) = match (kind, indexes) {
        ("coo", [coordinates]) => {
            let &[sparse_rank, count] = &*coordinates.shape else { return Err(misfit()) };
            let dense = shape.get(sparse_rank..).filter(|dense| stored.split_first() == Some((&count, dense)));
            (Layout::Coo { sparse_rank }, &["indices", "values"], dense)
        }
        ("csr" | "csc" | "bsr" | "bsc", [starts, plain]) => {
            let (layout, dense) = compressed(kind, &shape, [&starts.shape, &plain.shape, stored]).ok_or_else(misfit)?;
            (layout, &["compressed_indices", "plain_indices", "values"], Some(dense))
        }
        _ => return Err(unsupported!("the sparse layout `{layout}` is unknown")),
    };
    let is_sound = !dtype.is_packed() && indexes.iter().all(|part| part.dtype.is_int());
    let dense: usize = dense.filter(|_| is_sound).ok_or_else(misfit)?.iter().product();
    let run = match layout {
        Layout::Coo { .. } => dense,
        Layout::Compressed { block, .. } => block[1] * dense,
    };
    let sizes = parts.iter().map(|part| (part.dtype, part.element_count())).collect();
    let decoder = Sparse { layout, dtype, shape: shape.clone(), parts: sizes, run, entries: OnceBox::new() };
    let parts = parts.into_iter().zip(names).map(|(part, &name)| part.named(name)).collect();
    Tensor::encoded(format!("sparse {}", kind.to_uppercase()), parts, Some(Box::new(decoder)), dtype, shape)
}

/// The layout and the dense axes, if the parts' shapes fit `shape`.
fn compressed<'a>(
    kind: &str,
    shape: &'a [usize],
    [starts, plain, values]: [&[usize]; 3],
) -> Option<(Layout, &'a [usize])> {
    let (by_column, (&start_count, batch)) = (kind.ends_with('c'), starts.split_last()?);
    let (matrix, dense) = shape.strip_prefix(batch)?.split_first_chunk::<2>()?;
    let block = match (kind.starts_with('b'), values.strip_prefix(plain)?.strip_suffix(dense)?) {
        (false, []) => [1, 1],
        (true, &[rows, columns]) if rows > 0 && columns > 0 => [rows, columns],
        _ => return None,
    };
    let major = usize::from(by_column);
    let fits = plain.strip_prefix(batch)?.len() == 1
        && start_count == matrix[major] / block[major] + 1
        && (0..2).all(|axis| matrix[axis].is_multiple_of(block[axis]));
    fits.then_some((Layout::Compressed { by_column, batch_rank: batch.len(), block }, dense))
}

fn misfit() -> Error {
    malformed!("its sparse indices don't fit its shape")
}

/// `index`, if it is below `len`.
fn below(index: i64, len: usize) -> Result<u64> {
    u64::try_from(index).ok().filter(|&index| index < len as u64).ok_or_else(misfit)
}

impl Sparse {
    fn read_part(&self, parts: &mut dyn Parts, part: usize) -> Result<Vec<u8>> {
        let (dtype, count) = self.parts[part];
        parts.bytes(part, 0, count * dtype.width())
    }

    fn indexes(&self, parts: &mut dyn Parts, part: usize) -> Result<Vec<i64>> {
        let mut indexes = memory::zeroed(self.parts[part].1)?;
        kernels::cast(
            self.parts[part].0,
            DType::I64,
            &self.read_part(parts, part)?,
            bytemuck::cast_slice_mut(&mut indexes),
        );
        Ok(indexes)
    }

    fn read_entries(&self, parts: &mut dyn Parts) -> Result<Entries> {
        let values = self.read_part(parts, self.parts.len() - 1)?;
        let (strides, count) = (shape::row_major(&self.shape, 1), values.len() / self.dtype.width() / self.run);
        let (mut runs, bytes) = (Vec::new(), count.saturating_mul(size_of::<(u64, usize)>()));
        runs.try_reserve_exact(count).map_err(|_| ErrorKind::OutOfMemory { bytes })?;
        match self.layout {
            Layout::Coo { sparse_rank } => {
                let coordinates = self.indexes(parts, 0)?;
                for entry in 0..count {
                    let along =
                        |axis: usize| Ok(below(coordinates[axis * count + entry], self.shape[axis])? * strides[axis]);
                    runs.push(((0..sparse_rank).map(along).sum::<Result<u64>>()?, entry));
                }
            }
            Layout::Compressed { by_column, batch_rank, block } => {
                let (starts, plain) = (self.indexes(parts, 0)?, self.indexes(parts, 1)?);
                let grid = [0, 1].map(|axis| self.shape[batch_rank + axis] / block[axis]);
                let [majors, minors] = if by_column { [grid[1], grid[0]] } else { grid };
                let per_batch = plain.len() / (starts.len() / (majors + 1));
                let batch_stride = strides[batch_rank] * self.shape[batch_rank] as u64;
                for (batch, starts) in starts.chunks(majors + 1).enumerate() {
                    if !starts.is_sorted() || starts[0] != 0 || starts[majors] != per_batch as i64 {
                        return Err(misfit());
                    }
                    let entries = (0..majors)
                        .flat_map(|major| (starts[major]..starts[major + 1]).map(move |entry| (major as u64, entry)));
                    for (major, entry) in entries {
                        let entry = batch * per_batch + entry as usize;
                        let minor = below(plain[entry], minors)?;
                        let [row, column] = if by_column { [minor, major] } else { [major, minor] };
                        let corner = batch as u64 * batch_stride + column * self.run as u64;
                        let lines =
                            (0..block[0]).map(|line| (row * block[0] as u64 + line as u64, entry * block[0] + line));
                        runs.extend(lines.map(|(row, run)| (corner + row * strides[batch_rank], run)));
                    }
                }
            }
        }
        runs.sort_unstable();
        Ok(Entries { runs, values })
    }
}

impl Decoder for Sparse {
    fn decode(&self, parts: &mut dyn Parts, first: u64, output: &mut [u8]) -> Result<()> {
        let Entries { runs, values } = self.entries.get_or_try_init(|| self.read_entries(parts).map(Box::new))?;
        let (width, run) = (self.dtype.width(), self.run as u64);
        let end = first + (output.len() / width) as u64;
        output.fill(0);
        let from = runs.partition_point(|&(position, _)| position + run <= first);
        for &(position, number) in runs[from..].iter().take_while(|&&(position, _)| position < end) {
            let (start, len) = (position.max(first), ((position + run).min(end) - position.max(first)) as usize);
            let stored = &values[(number * self.run + (start - position) as usize) * width..][..len * width];
            // Added and not copied, since uncoalesced entries at one position sum.
            kernels::add(self.dtype, stored, &mut output[(start - first) as usize * width..][..len * width]);
        }
        Ok(())
    }
}
