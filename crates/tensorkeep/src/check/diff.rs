//! Comparing the tensors of two checkpoints.

use alloc::{string::String, vec::Vec};

use crc32fast::Hasher;
use hashbrown::{HashMap, HashSet};

use crate::{
    base::{DType, Result},
    checkpoint::Checkpoint,
    tensor::{
        Tensor,
        read::{self, Coverage},
    },
};

/// How far apart two values may be: by `absolute + relative * |second|`, as in `numpy.isclose`. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tolerance {
    absolute: f64,
    relative: f64,
}

impl Tolerance {
    /// A tolerance of `absolute + relative * |second|`.
    pub fn new(absolute: f64, relative: f64) -> Self {
        Self { absolute, relative }
    }
}

/// How the tensors of a second checkpoint differ from those of a first.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Diff {
    /// How many have the same name, type and shape, and values within the tolerance.
    pub same: usize,
    /// The others: those of the first in its order, then those that only the second has.
    pub different: Vec<TensorDiff>,
}

/// One tensor that differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TensorDiff {
    /// It in the first checkpoint.
    pub first: Option<Tensor>,
    /// It in the second.
    pub second: Option<Tensor>,
    /// The main thing that happened to it.
    pub difference: Difference,
    /// How far apart the values are, where the shapes let them be compared.
    pub distance: Option<Distance>,
}

/// What happened to a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Difference {
    /// Only the second checkpoint has it.
    Added,
    /// Only the first has it.
    Removed,
    /// It has the same bits under another name.
    Renamed,
    /// It has the same bits, transposed, and perhaps another name.
    Transposed,
    /// It has another shape.
    Reshaped,
    /// It has another element type, and values within the tolerance.
    Retyped,
    /// Its values are not within the tolerance, or only one side has any.
    Changed,
}

/// How far apart two tensors' values are. NaN equals NaN, and is infinitely far from anything else.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Distance {
    /// The largest `|first - second|`.
    pub max_absolute: f64,
    /// The largest `|first - second| / |second|`.
    pub max_relative: f64,
    /// The cosine similarity of the finite values; NaN if either side is all zeros.
    pub cosine: f64,
    /// How many values are not within the tolerance. The parts of a complex number count separately.
    pub outside: u64,
}

impl Checkpoint {
    /// Compares tensors with those of `second`, streaming both. Other values and metadata are not compared.
    pub fn diff(&self, second: &Self, tolerance: Tolerance) -> Result<Diff> {
        let mut diff = Diff::default();
        let added: Vec<_> = second.tensors().iter().filter(|tensor| !self.contains(tensor.name())).collect();
        let mut moved = Moved::new(&added, self.tensors().iter().filter(|tensor| !second.contains(tensor.name())))?;
        for first in self.tensors() {
            let found = match second.get(first.name()) {
                Some(second) => compare(first, second, tolerance)?
                    .map(|(difference, distance)| (Some(second), difference, distance)),
                None => Some(
                    moved.find(first)?.map_or((None, Difference::Removed, None), |(to, how)| (Some(to), how, None)),
                ),
            };
            match found {
                Some((second, difference, distance)) => diff.different.push(TensorDiff {
                    first: Some(first.clone()),
                    second: second.cloned(),
                    difference,
                    distance,
                }),
                None => diff.same += 1,
            }
        }
        let added = added.into_iter().filter(|tensor| !moved.taken.contains(tensor.name()));
        diff.different.extend(added.map(|tensor| TensorDiff {
            first: None,
            second: Some(tensor.clone()),
            difference: Difference::Added,
            distance: None,
        }));
        Ok(diff)
    }
}

fn compare(first: &Tensor, second: &Tensor, tolerance: Tolerance) -> Result<Option<(Difference, Option<Distance>)>> {
    let are_alike = first.dtype == second.dtype && first.shape == second.shape;
    if !first.has_data() || !second.has_data() {
        let parts = |tensor: &'_ Tensor| tensor.encoding().map_or(Vec::new(), |encoding| encoding.parts().into());
        let (ours, theirs) = (parts(first), parts(second));
        let mut is_same = are_alike && first.has_data() == second.has_data() && ours.len() == theirs.len();
        for (ours, theirs) in ours.iter().zip(&theirs) {
            is_same = is_same && read::same_bits(ours, theirs)?;
        }
        return Ok((!is_same)
            .then_some((if first.shape == second.shape { Difference::Changed } else { Difference::Reshaped }, None)));
    }
    if read::same_bits(first, second)? {
        return Ok(None);
    }
    let distance = if first.shape == second.shape { distance(first, second, tolerance)? } else { None };
    // Integers beyond 53 bits can differ and still be the same `f64`.
    let is_exact = tolerance == Tolerance::default() && are_alike && first.dtype.is_int();
    Ok(match distance {
        Some(distance) if distance.outside == 0 && !is_exact => {
            (!are_alike).then_some((Difference::Retyped, Some(distance)))
        }
        _ if transposed(first).map_or(Ok(false), |turned| read::same_bits(&turned, second))? => {
            Some((Difference::Transposed, None))
        }
        _ if first.shape != second.shape => Some((Difference::Reshaped, None)),
        _ => Some((Difference::Changed, distance)),
    })
}

fn transposed(tensor: &Tensor) -> Option<Tensor> {
    tensor.clone().permute(&[1, 0]).ok()
}

fn distance(first: &Tensor, second: &Tensor, tolerance: Tolerance) -> Result<Option<Distance>> {
    let wide = if first.dtype.is_complex() { DType::C128 } else { DType::F64 };
    let (Ok(first), Ok(second)) = (first.clone().cast(wide), second.clone().cast(wide)) else { return Ok(None) };
    let (mut distance, mut dot, mut squares) = (Distance::default(), 0.0, [0.0; 2]);
    read::side_by_side(&first, &second, |first, second| {
        for (&a, &b) in first.as_chunks().0.iter().zip(second.as_chunks().0) {
            let (a, b) = (f64::from_le_bytes(a), f64::from_le_bytes(b));
            let are_finite = a.is_finite() && b.is_finite();
            if are_finite {
                (dot, squares) = (dot + a * b, [squares[0] + a * a, squares[1] + b * b]);
            }
            if a != b && !(a.is_nan() && b.is_nan()) {
                let (error, scale) = if are_finite { ((a - b).abs(), b.abs()) } else { (f64::INFINITY, 1.0) };
                distance.max_absolute = distance.max_absolute.max(error);
                distance.max_relative = distance.max_relative.max(error / scale);
                distance.outside += u64::from(error > tolerance.absolute + tolerance.relative * scale);
            }
        }
        true
    })?;
    Ok(Some(Distance { cosine: dot / (squares[0].sqrt() * squares[1].sqrt()), ..distance }))
}

/// The added tensors, by a hash of their bits, to find among them the removed ones that only moved.
struct Moved<'a> {
    by_hash: HashMap<u32, Vec<&'a Tensor>>,
    taken: HashSet<String>,
}

impl<'a> Moved<'a> {
    fn new<'b>(added: &[&'a Tensor], removed: impl Iterator<Item = &'b Tensor>) -> Result<Self> {
        let sizes: HashSet<_> = removed.map(|tensor| (tensor.dtype, tensor.element_count())).collect();
        let mut by_hash: HashMap<_, Vec<_>> = HashMap::new();
        for &tensor in added
            .iter()
            .rev()
            .filter(|tensor| tensor.has_data() && sizes.contains(&(tensor.dtype, tensor.element_count())))
        {
            by_hash.entry(hash(tensor)?).or_default().push(tensor);
        }
        Ok(Self { by_hash, taken: HashSet::new() })
    }

    fn find(&mut self, removed: &Tensor) -> Result<Option<(&'a Tensor, Difference)>> {
        if self.by_hash.is_empty() || !removed.has_data() {
            return Ok(None);
        }
        let ways = [(Some(removed.clone()), Difference::Renamed), (transposed(removed), Difference::Transposed)];
        for (tensor, how) in ways.into_iter().filter_map(|(tensor, how)| Some((tensor?, how))) {
            let Some(candidates) = self.by_hash.get_mut(&hash(&tensor)?) else { continue };
            for place in (0..candidates.len()).rev() {
                if read::same_bits(&tensor, candidates[place])? {
                    self.taken.insert(candidates[place].name().into());
                    return Ok(Some((candidates.remove(place), how)));
                }
            }
        }
        Ok(None)
    }
}

fn hash(tensor: &Tensor) -> Result<u32> {
    let mut crc = Hasher::new();
    read::stream(&[tensor], Coverage::ViewedBytes, |chunk| {
        crc.update(chunk.bytes);
        Result::<()>::Ok(())
    })?;
    Ok(crc.finalize())
}
