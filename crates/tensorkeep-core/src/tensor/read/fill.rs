//! The one path from storage to memory: read a block, check it, convert it and put it in place while it is in cache.

use alloc::{sync::Arc, vec, vec::Vec};
use core::{cmp::Reverse, mem};

use super::{scratch::Scratch, tally::Tally};
use crate::{
    base::{Axes, DType, Result, malformed, memory, parallel, shape},
    tensor::{
        Body, Content, Parts, Step, Tensor, Tile, View,
        kernels::{self, Region},
    },
};

/// Bytes handled at a time: they stay in a core's own cache from the read to the last conversion.
const BLOCK: usize = 256 << 10;
/// Work below this many bytes stays on one thread.
pub(super) const TASK: usize = 2 << 20;
/// What a job costs however small it is, in bytes: mostly its system calls.
const JOB_OVERHEAD: usize = 8 << 10;
/// A transposing block takes this many input rows if it can, so that it writes whole cache lines.
const TRANSPOSED_ROWS: usize = 128;
/// Reading across a gap of up to a page is cheaper than another system call.
pub(super) const BRIDGED_GAP: u64 = 4096;

/// A request for a tensor's bytes, in row-major order from byte `start`.
pub(super) struct Job<'a> {
    pub(super) tensor: &'a Tensor,
    pub(super) start: u64,
    pub(super) output: &'a mut [u8],
    /// Whether the output was just allocated.
    pub(super) is_fresh: bool,
}

/// Runs the jobs, sharing them between threads by size and not by number.
pub(super) fn run(jobs: &mut [Job<'_>]) -> Result<Tally> {
    if jobs.len() > 1 && jobs.iter().map(|job| JOB_OVERHEAD + job.output.len()).sum::<usize>() > TASK {
        let (front, back) = jobs.split_at_mut(jobs.len() / 2);
        return Tally::of_both(|| run(front), || run(back));
    }
    let mut worker = Worker::default();
    for Job { tensor, start, output, is_fresh } in jobs {
        if *is_fresh {
            memory::fault_in_ends(output);
        }
        let done = worker.fill_range(tensor.unpacked(), &tensor.name, *start, output);
        done.map_err(|error| error.at_tensor(&tensor.name))?;
        if tensor.is_share {
            worker.tally.forget(&tensor.name);
        }
        if tensor.allows_lossy_cast {
            worker.tally.losses.allow(&tensor.name);
        }
    }
    Ok(worker.tally)
}

/// One thread's scratch memory and findings.
#[derive(Default)]
struct Worker {
    tally: Tally,
    current: Scratch,
    spare: Scratch,
}

/// A view being read, with its axes in the order in which the storage holds them.
struct Pass<'a> {
    view: &'a View,
    name: &'a Arc<str>,
    strides: Axes<u64>,
    block_elements: usize,
    task_elements: usize,
}

impl Worker {
    /// A range of row-major bytes is a few boxes: the end of a row, some whole rows, and the start of another.
    fn fill_range(&mut self, tensor: &Tensor, name: &Arc<str>, start: u64, mut output: &mut [u8]) -> Result<()> {
        tensor.check_readable()?;
        // For a small tensor, working out boxes and blocks would cost more than the read.
        if let Body::View(view) = &tensor.body
            && let Content::Stored { window, .. } = &view.storage.content
            && (1..=BLOCK).contains(&output.len())
            && view.is_plain(&tensor.shape)
        {
            window.read_at(view.offset + start, output)?;
            return self.tally.record(&view.storage, name, view.offset + start, output);
        }
        let width = tensor.dtype.width();
        let mut first = (start / width as u64) as usize;
        while !output.is_empty() {
            let (corner, shape) = largest_box(&tensor.shape, first, output.len() / width);
            let count = shape.iter().product::<usize>();
            let (filled, rest) = output.split_at_mut(count * width);
            self.fill(&tensor.window(&corner, &shape), name, Region::new(filled, &shape, width))?;
            (first, output) = (first + count, rest);
        }
        Ok(())
    }

    fn fill(&mut self, tensor: &Tensor, name: &Arc<str>, mut region: Region<'_>) -> Result<()> {
        match &tensor.body {
            Body::Tiles(tiles) => tiles
                .iter()
                .try_for_each(|Tile { corner, tensor }| self.fill(tensor, name, region.window(corner, &tensor.shape))),
            Body::View(view) => self.fill_view(view, tensor.dtype, name, region),
            Body::Packed(_) | Body::Unreadable(_) => tensor.check_readable(),
        }
    }

    fn fill_view(&mut self, view: &View, dtype: DType, name: &Arc<str>, mut region: Region<'_>) -> Result<()> {
        let is_plain = view.is_plain(region.shape());
        let inner = match &view.storage.content {
            Content::Values(inner) => Some(&**inner),
            Content::Deferred(deferred) => Some(deferred.tensor()?),
            _ => None,
        };
        if let (Some(inner), true, Some(output)) = (inner, is_plain, region.as_slice()) {
            // Left whole, so that the inner tensor is divided in its own storage's order.
            return self.fill_range(inner, name, view.offset, output);
        }
        let is_one_copy = is_plain && region.as_slice().is_some();
        let mut order: Vec<usize> = (0..view.strides.len()).collect();
        // Stride 0 wraps round to sort outermost, where repeating is a plain copy.
        order.sort_by_key(|&axis| Reverse(view.strides[axis].wrapping_sub(1)));
        let region = region.permute(&order);

        let width = view.stored.width().max(dtype.width());
        let row = region.innermost_axis().map_or(1, |axis| region.shape()[axis + 1..].iter().product());
        let in_order = matches!(&view.storage.content, Content::Stored { window, .. } if window.is_sequential());
        let least_block = match &view.storage.content {
            Content::Computed(computation) => computation.least_block,
            // Nothing looks at these bytes again, so they need not stay in cache.
            Content::Stored { crc: None, .. } if is_one_copy => TASK / width,
            _ => 0,
        };
        let mut pass = Pass {
            view,
            name,
            strides: shape::permuted(&view.strides, &order),
            block_elements: row.saturating_mul(TRANSPOSED_ROWS).max(least_block).clamp(BLOCK / width, 2 * TASK / width),
            task_elements: if in_order { usize::MAX } else { TASK / width },
        };
        if let Some(task) = view.storage.task() {
            (pass.block_elements, pass.task_elements) = (task, task);
        }
        self.divide(&pass, view.offset, region)
    }

    /// Halves the outermost axis until a part is one block.
    fn divide(&mut self, pass: &Pass<'_>, offset: u64, region: Region<'_>) -> Result<()> {
        let count = region.element_count();
        let Some(axis) = region.shape().iter().position(|&len| len > 1).filter(|_| count > pass.block_elements) else {
            return self.fill_block(pass, offset, region);
        };
        let half = region.shape()[axis] / 2;
        let (front, back) = region.split_at(axis, half);
        let back_offset = offset + half as u64 * pass.strides[axis];
        if count <= pass.task_elements {
            self.divide(pass, offset, front)?;
            return self.divide(pass, back_offset, back);
        }
        let mut other = Self::default();
        let done = parallel::join(|| self.divide(pass, offset, front), || other.divide(pass, back_offset, back));
        done.0.and(done.1)?;
        self.tally.merge(other.tally)
    }

    fn fill_block(&mut self, pass: &Pass<'_>, offset: u64, mut region: Region<'_>) -> Result<()> {
        let (mut shape, count) = (region.shape().to_vec(), region.element_count());
        let (steps, mut dtype) = (&pass.view.steps[..], pass.view.stored);
        if let ([], Some(output)) = (steps, region.as_slice()) {
            return self.load(pass, offset, &mut shape, output);
        }

        let mut values = mem::take(&mut self.current);
        self.load(pass, offset, &mut shape, values.first(count * dtype.width()))?;
        for (index, &step) in steps.iter().enumerate() {
            let input = values.first(count * dtype.width());
            match step {
                Step::SwapBytes => kernels::swap_bytes(dtype, input),
                Step::Conjugate => kernels::conjugate(dtype, input),
                Step::Negate => kernels::negate(dtype, input),
                Step::Cast(to) | Step::Round(to) => {
                    if let Some(output) = region.as_slice().filter(|_| index + 1 == steps.len()) {
                        self.tally.losses.cast(pass.name, dtype, to, input, output);
                        self.current = values;
                        return Ok(());
                    }
                    self.tally.losses.cast(pass.name, dtype, to, input, self.spare.first(count * to.width()));
                    mem::swap(&mut values, &mut self.spare);
                    dtype = to;
                }
            }
        }
        region.copy_from(values.first(count * dtype.width()), &shape::row_major(&shape, dtype.width()));
        self.current = values;
        Ok(())
    }

    /// Puts a block's stored elements into `output`, and counts them towards their storage's checksum.
    fn load(&mut self, pass: &Pass<'_>, offset: u64, shape: &mut [usize], output: &mut [u8]) -> Result<()> {
        self.gather(pass, offset, shape, output)?;
        match shape::is_dense(shape, &pass.strides, pass.view.stored.width()) {
            true => self.tally.record(&pass.view.storage, pass.name, offset, output),
            false => self.tally.record(&pass.view.storage, pass.name, 0, &[]),
        }
    }

    fn gather(&mut self, pass: &Pass<'_>, offset: u64, shape: &mut [usize], output: &mut [u8]) -> Result<()> {
        let (strides, width) = (&pass.strides[..], pass.view.stored.width());
        let spread = shape.iter().position(|&len| len > 1).filter(|_| !shape::is_dense(shape, strides, width));
        let Some(axis) = spread else { return self.read(pass, offset, output) };

        let span = shape::span(shape, strides, width);
        let gap =
            |axis: usize| strides[axis].saturating_sub(shape::span(&shape[axis + 1..], &strides[axis + 1..], width));
        if span <= BLOCK as u64 && (0..shape.len()).all(|axis| shape[axis] == 1 || gap(axis) <= BRIDGED_GAP) {
            let mut spanned = mem::take(&mut self.spare);
            self.read(pass, offset, spanned.first(span as usize))?;
            Region::new(output, shape, width).copy_from(spanned.first(span as usize), strides);
            self.spare = spanned;
            return Ok(());
        }

        let (len, half) = (shape[axis], shape[axis] / 2);
        let (front, back) = output.split_at_mut(output.len() / len * half);
        shape[axis] = half;
        self.gather(pass, offset, shape, front)?;
        shape[axis] = len - half;
        self.gather(pass, offset + half as u64 * strides[axis], shape, back)?;
        shape[axis] = len;
        Ok(())
    }

    fn read(&mut self, pass: &Pass<'_>, offset: u64, output: &mut [u8]) -> Result<()> {
        match &pass.view.storage.content {
            Content::Stored { window, .. } => window.read_at(offset, output),
            Content::Values(tensor) => self.fill_range(tensor, pass.name, offset, output),
            Content::Decoded(encoding) => {
                let mut parts = PartReader { worker: self, parts: encoding.parts(), name: pass.name };
                let first = offset / pass.view.stored.width() as u64;
                encoding.decoder.iter().try_for_each(|decoder| decoder.decode(&mut parts, first, output))
            }
            Content::Computed(computation) => {
                let mut parts = PartReader { worker: self, parts: &computation.inputs, name: pass.name };
                computation.decoder.decode(&mut parts, offset / pass.view.stored.width() as u64, output)
            }
            Content::Deferred(deferred) => self.fill_range(deferred.tensor()?, pass.name, offset, output),
            Content::Memory(data) => {
                output.copy_from_slice(&data.as_bytes()[offset as usize..][..output.len()]);
                Ok(())
            }
        }
    }
}

struct PartReader<'a> {
    worker: &'a mut Worker,
    parts: &'a [Tensor],
    name: &'a Arc<str>,
}

impl Parts for PartReader<'_> {
    fn read(&mut self, part: usize, start: u64, output: &mut [u8]) -> Result<()> {
        let part = self.parts.get(part).filter(|part| start.saturating_add(output.len() as u64) <= part.byte_len());
        let part = part.ok_or_else(|| malformed!("its quantized or sparse data is too short"))?;
        self.worker.fill_range(part.unpacked(), self.name, start, output)
    }
}

/// The corner and shape of the largest box that holds consecutive elements from `first`, and `most` at most.
fn largest_box(shape: &[usize], first: usize, most: usize) -> (Vec<usize>, Vec<usize>) {
    let (mut corner, mut extent) = (vec![0; shape.len()], vec![1; shape.len()]);
    let (mut inner, mut growing) = (1, true);
    for axis in (0..shape.len()).rev() {
        corner[axis] = first / inner % shape[axis];
        if growing {
            extent[axis] = (shape[axis] - corner[axis]).min(most / inner);
            growing = extent[axis] == shape[axis];
        }
        inner *= shape[axis];
    }
    (corner, extent)
}
