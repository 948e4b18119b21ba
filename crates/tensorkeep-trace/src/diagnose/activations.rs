//! Which function each side applied to an earlier value, alone or as the gate of another.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::{Cause, Evidence, Fit, best};
use crate::{
    activation::{Activation, error},
    view::Point,
};

/// So many values tell any two of the functions apart.
const POINTS: usize = 512;

type Function = fn(f64) -> f64;

const FUNCTIONS: [(&str, Function); 14] = [
    ("no activation", |x| x),
    ("ReLU", |x| x.max(0.0)),
    ("GELU", |x| 0.5 * x * (1.0 + erf(x * FRAC_1_SQRT_2))),
    ("GELU's tanh approximation", |x| 0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044_715 * x * x * x)).tanh())),
    ("quick GELU", |x| x * sigmoid(1.702 * x)),
    ("SiLU", |x| x * sigmoid(x)),
    ("sigmoid", sigmoid),
    ("tanh", f64::tanh),
    ("leaky ReLU", |x| x.max(0.01 * x)),
    ("squared ReLU", |x| x.max(0.0).powi(2)),
    ("ReLU6", |x| x.clamp(0.0, 6.0)),
    ("ELU", |x| if x > 0.0 { x } else { x.exp_m1() }),
    ("Mish", |x| x * x.exp().ln_1p().tanh()),
    ("hard swish", |x| x * (x + 3.0).clamp(0.0, 6.0) / 6.0),
];

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// Abramowitz and Stegun's formula 7.1.26, which is within 1.5e-7.
fn erf(x: f64) -> f64 {
    let t = 1.0 / (1.0 + 0.327_591_1 * x.abs());
    let terms = [1.061_405_429, -1.453_152_027, 1.421_413_741, -0.284_496_736, 0.254_829_592];
    (1.0 - terms.iter().fold(0.0, |sum, term| (sum + term) * t) * (-x * x).exp()).copysign(x)
}

/// The values that a function is applied to and multiplied by, as places among the earlier ones.
#[derive(Clone, Copy, PartialEq)]
struct Operands {
    argument: usize,
    factor: Option<usize>,
}

impl Evidence<'_> {
    pub(super) fn activation(&self) -> Option<Fit> {
        let has_size = |earlier: &&Activation| earlier.count == self.reference.count;
        let earlier: Vec<&Activation> = self.earlier.iter().rev().copied().filter(has_size).take(3).collect();
        let points: Vec<&Point> = self.points.iter().step_by(self.points.len().div_ceil(POINTS)).collect();
        let error_of = |operands: Operands, function: Function, side: fn(&Point) -> f64| {
            let predict = |point: &&Point| {
                let factor = operands.factor.map_or(Some(1.0), |factor| earlier[factor].at(point.position))?;
                Some((function(earlier[operands.argument].at(point.position)?) * factor, side(point)))
            };
            error(points.iter().filter_map(predict), self.reference.statistics.typical)
        };
        let identify = |operands, side| best(FUNCTIONS, |&(_, function)| error_of(operands, function, side));

        // The earliest argument comes first, as the reference may also have recorded the function's result.
        for argument in (0..earlier.len()).rev() {
            let factors = (0..earlier.len()).filter(|&factor| factor != argument).map(Some);
            for factor in factors.chain([None]) {
                let operands = Operands { argument, factor };
                let ((reference, function), own_error) = identify(operands, |point| point.reference)?;
                if own_error > self.limit {
                    continue;
                }
                let ((port, _), residual) = identify(operands, |point| point.port)?;
                let exchanged = factor.map(|factor| {
                    let operands = Operands { argument: factor, factor: Some(argument) };
                    Fit { cause: Cause::ExchangedGate, residual: error_of(operands, function, |point| point.port) }
                });
                let other =
                    (port != reference).then_some(Fit { cause: Cause::Activation { reference, port }, residual });
                return best(other.into_iter().chain(exchanged), |fit| fit.residual).map(|(fit, _)| fit);
            }
        }
        None
    }
}
