//! An index as NumPy writes it, and reading little more than the values that it picks.

use std::ops::Range;

use tensorkeep::{Result, Tensor, TensorData};

/// As in NumPy: more values than this are shortened, to so many at each end of an axis.
const THRESHOLD: usize = 1000;
const EDGE: usize = 3;
/// A box of values is read whole if it has no more than so many, or than so many times those that are wanted.
const SMALL_BOX: usize = 1024;
const MOST_WASTE: usize = 8;

/// What is picked along each axis of a tensor.
pub(super) struct Picks(Vec<Pick>);

#[derive(Clone, Copy)]
pub(super) struct Pick {
    start: usize,
    step: isize,
    pub(super) len: usize,
    /// How many are left out after the first [`EDGE`].
    skipped: usize,
    /// An integer leaves no axis.
    is_axis: bool,
}

impl Pick {
    fn parse(text: &str, len: usize) -> Result<Self, String> {
        let number = |text: &str| match text.trim() {
            "" => Ok(None),
            text => text.parse::<i64>().map(|number| Some(i128::from(number))).map_err(|_| {
                format!("`{}` is not an index; use integers, slices such as `1:7:2`, and `...`", text.escape_debug())
            }),
        };
        let parts = text.split(':').map(number).collect::<Result<Vec<_>, _>>()?;
        let len = len as i128;
        let from_end = |index: i128| if index < 0 { index + len } else { index };
        let (start, end, step) = match parts[..] {
            [Some(index)] if (-len..len).contains(&index) => {
                return Ok(Self { start: from_end(index) as usize, step: 1, len: 1, skipped: 0, is_axis: false });
            }
            [Some(index)] => return Err(format!("the index {index} is out of range for an axis of length {len}")),
            [_, _, Some(0)] => return Err("a slice's step can't be 0".into()),
            [start, end] => (start, end, 1),
            [start, end, step] => (start, end, step.unwrap_or(1)),
            _ => return Err(format!("`{}` is not an index", text.trim())),
        };
        let (low, high) = if step > 0 { (0, len) } else { (-1, len - 1) };
        let (first, last) = if step > 0 { (low, high) } else { (high, low) };
        let [start, end] = [(start, first), (end, last)]
            .map(|(given, default)| given.map_or(default, |index| from_end(index).clamp(low, high)));
        let count = ((end - start + step - step.signum()) / step).max(0);
        let step = if count > 1 { step as isize } else { 1 };
        Ok(Self { start: start.max(0) as usize, step, len: count as usize, skipped: 0, is_axis: true })
    }

    /// Whether values are left out just before the one at `place`.
    pub(super) fn has_gap_before(self, place: usize) -> bool {
        self.skipped > 0 && place == EDGE
    }

    fn index(self, place: usize) -> usize {
        let place = if place < EDGE { place } else { place + self.skipped };
        self.start.wrapping_add_signed(place as isize * self.step)
    }
}

impl Picks {
    /// `index` is what lies between the brackets.
    pub(super) fn parse(index: &str, shape: &[usize]) -> Result<Self, String> {
        let mut parts: Vec<&str> = index.trim().split_terminator(',').map(str::trim).collect();
        let gap = parts.iter().position(|&part| part == "...");
        if let Some(gap) = gap {
            parts.remove(gap);
        }
        let unnamed = shape.len().checked_sub(parts.len());
        let unnamed = unnamed.ok_or_else(|| format!("too many indices for the shape {shape:?}"))?;
        let gap = gap.unwrap_or(parts.len());
        parts.splice(gap..gap, vec![":"; unnamed]);
        parts.into_iter().zip(shape).map(|(part, &len)| Pick::parse(part, len)).collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn axes(&self) -> impl Iterator<Item = Pick> {
        self.0.iter().copied().filter(|pick| pick.is_axis)
    }

    pub(super) fn shape(&self) -> Vec<usize> {
        self.axes().map(|pick| pick.len).collect()
    }

    fn count(&self) -> usize {
        self.0.iter().map(|pick| pick.len).product()
    }

    pub(super) fn shortened(mut self) -> Self {
        if self.count() > THRESHOLD {
            for pick in self.0.iter_mut().filter(|pick| pick.len > 2 * EDGE) {
                (pick.skipped, pick.len) = (pick.len - 2 * EDGE, 2 * EDGE);
            }
        }
        self
    }

    /// The picked values. They stay lazy if they lie together.
    pub(super) fn tensor(&self, whole: &Tensor) -> Result<Tensor> {
        if self.count() == 0 || self.0.iter().any(|pick| pick.step != 1 || pick.skipped > 0) {
            return Ok(self.read(whole)?.into());
        }
        let (corner, lens): (Vec<_>, Vec<_>) = self.0.iter().map(|pick| (pick.start, pick.len)).unzip();
        whole.window(&corner, &lens).reshape(self.shape().into())
    }

    pub(super) fn read(&self, whole: &Tensor) -> Result<TensorData> {
        let mut bytes = Vec::new();
        if self.count() > 0 {
            self.gather(whole, &mut self.0.iter().map(|pick| 0..pick.len).collect::<Vec<_>>(), &mut bytes)?;
        }
        TensorData::from_bytes(&bytes, whole.dtype(), self.shape())
    }

    /// Adds the values at a range of `places` along each axis. Where they lie far apart, it takes them in halves.
    fn gather(&self, whole: &Tensor, places: &mut [Range<usize>], bytes: &mut Vec<u8>) -> Result<()> {
        let span = |(pick, places): (&Pick, &Range<usize>)| {
            let (first, last) = (pick.index(places.start), pick.index(places.end - 1));
            (first.min(last), first.abs_diff(last) + 1)
        };
        let (corner, lens): (Vec<_>, Vec<_>) = self.0.iter().zip(places.iter()).map(span).unzip();
        let wanted: usize = places.iter().map(Range::len).product();
        if lens.iter().product::<usize>() > SMALL_BOX.max(wanted.saturating_mul(MOST_WASTE))
            && let Some(axis) = places.iter().position(|places| places.len() > 1)
        {
            let Range { start, end } = places[axis];
            for half in [start..start.midpoint(end), start.midpoint(end)..end] {
                places[axis] = half;
                self.gather(whole, places, bytes)?;
            }
            places[axis] = start..end;
            return Ok(());
        }

        let (data, width) = (whole.window(&corner, &lens).read()?, whole.dtype().bits() / 8);
        for mut rest in 0..wanted {
            let (mut offset, mut stride) = (0, width);
            for (axis, places) in places.iter().enumerate().rev() {
                offset += (self.0[axis].index(places.start + rest % places.len()) - corner[axis]) * stride;
                (rest, stride) = (rest / places.len(), stride * lens[axis]);
            }
            bytes.extend_from_slice(&data.as_bytes()[offset..offset + width]);
        }
        Ok(())
    }
}
