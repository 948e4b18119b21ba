//! Why a value is wrong. Each cause predicts the port's numbers from the reference's, and is named only if it does.

mod activations;
mod arithmetic;
mod attention;
mod cause;
mod rows;

pub use self::cause::Cause;
use crate::{
    activation::{Activation, error},
    trace::Trace,
    view::{Point, View},
};

/// How many of the reference's earlier values a wrong one may have been made from.
const EARLIER: usize = 6;

/// A wrong value, beside the reference's and what that was made from.
pub(crate) struct Evidence<'a> {
    reference: &'a Activation,
    port: &'a Activation,
    /// In the reference's order.
    points: Vec<Point>,
    /// What the reference's layer was given.
    input: Option<&'a Activation>,
    /// The reference's values just before, with the latest last.
    earlier: Vec<&'a Activation>,
    error: f64,
    /// What rounding explains.
    limit: f64,
}

/// A possible cause, and the error that it leaves unexplained.
struct Fit {
    cause: Cause,
    residual: f64,
}

impl<'a> Evidence<'a> {
    /// `view` is how the port's value lies in the entry at `place`, if they are near enough for that to be known.
    pub(crate) fn new(trace: &'a Trace, place: usize, port: &'a Activation, view: Option<&View>, limit: f64) -> Self {
        let reference = trace.activation(place);
        let mut points: Vec<Point> = view.unwrap_or(&View::default()).points(reference, port).collect();
        points.sort_unstable_by_key(|point| point.position);
        let inputs = trace.call_of(place).inputs.as_deref().filter(|_| !trace.entries[place].is_input);
        Self {
            reference,
            port,
            input: inputs.and_then(<[usize]>::first).map(|&input| trace.activation(input)),
            earlier: (place.saturating_sub(EARLIER)..place).map(|earlier| trace.activation(earlier)).collect(),
            error: error(points.iter().map(|point| (point.reference, point.port)), reference.statistics.typical),
            points,
            limit,
        }
    }

    pub(crate) fn cause(&self) -> Option<Cause> {
        if self.port.statistics.not_finite > self.reference.statistics.not_finite {
            return Some(Cause::NotFinite);
        }
        if self.points.len() < 8 {
            return None;
        }
        // The simplest come first, and a later one has to do clearly better.
        let tests = [
            Self::offset,
            Self::scale,
            Self::activation,
            Self::epsilon,
            Self::norm_offset,
            Self::transposed_weight,
            Self::moved_rows,
            Self::rotary,
            Self::channel_offset,
            Self::channel_scale,
        ];
        let explains = |fit: &Fit| fit.residual < (0.1 * self.error).max(self.limit).min(0.4 * self.error);
        let fits: Vec<Fit> = tests.iter().filter_map(|test| test(self)).filter(explains).collect();
        let least = fits.iter().map(|fit| fit.residual).fold(f64::INFINITY, f64::min);
        let best = fits.into_iter().find(|fit| fit.residual <= 2.0 * least + 0.05 * self.limit + 0.01 * self.error);
        best.map(|fit| fit.cause).or_else(|| self.other_order()).or_else(|| self.later_positions())
    }

    /// `cause`, with how well `predict` gives the port's value at each point.
    fn fit(&self, cause: Cause, predict: impl Fn(&Point) -> f64) -> Fit {
        Fit { cause, residual: self.port_error(predict) }
    }

    fn port_error(&self, predict: impl Fn(&Point) -> f64) -> f64 {
        error(self.points.iter().map(|point| (predict(point), point.port)), self.port.statistics.typical)
    }

    fn reference_error(&self, predict: impl Fn(&Point) -> f64) -> f64 {
        error(self.points.iter().map(|point| (predict(point), point.reference)), self.reference.statistics.typical)
    }

    /// Whether there is a point for every position, so that `points` can be indexed by them.
    fn is_whole(&self) -> bool {
        self.points.len() == self.reference.count
    }

    /// The layer's input, if it is all there and has the shape of its output.
    fn whole_input(&self) -> Option<&'a Activation> {
        self.input.filter(|input| self.is_whole() && input.is_whole() && input.shape == self.reference.shape)
    }
}

/// The candidate with the least error.
fn best<T>(candidates: impl IntoIterator<Item = T>, error: impl Fn(&T) -> f64) -> Option<(T, f64)> {
    let scored = candidates.into_iter().map(|candidate| (error(&candidate), candidate));
    scored.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(error, candidate)| (candidate, error))
}

/// The usual sizes of an attention head that divide `width`.
fn head_sizes(width: usize) -> impl Iterator<Item = usize> {
    (4..=width.min(256)).step_by(2).filter(move |&size| width.is_multiple_of(size))
}
