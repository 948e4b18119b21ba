//! The rules that change each value on its own, as a converter does to suit its runtime.

use tensorkeep_core::{
    base::{Result, invalid},
    tensor::{Assurance, NormScale, formulas},
};

use crate::rules::{Pattern, apply::Item};

pub(in crate::rules) fn add(items: &mut [Item], pattern: &Pattern, constant: f64) -> Result<bool> {
    let norm_after = |before| match before {
        NormScale::OnePlusWeight if constant == 1.0 => Some(NormScale::Weight),
        NormScale::Weight if constant == -1.0 => Some(NormScale::OnePlusWeight),
        _ => None,
    };
    check_finite(constant)?;
    of_each(items, pattern, move |value| value + constant, norm_after)
}

pub(in crate::rules) fn scale(items: &mut [Item], pattern: &Pattern, factor: f64) -> Result<bool> {
    check_finite(factor)?;
    of_each(items, pattern, move |value| value * factor, |_| None)
}

/// Returns whether `pattern` matched anything.
pub(in crate::rules) fn of_each(
    items: &mut [Item],
    pattern: &Pattern,
    function: impl Fn(f64) -> f64 + Copy + Send + Sync + 'static,
    norm_after: impl Fn(NormScale) -> Option<NormScale>,
) -> Result<bool> {
    let (matcher, mut matched) = (pattern.compile()?, false);
    for item in items.iter_mut().filter(|item| matcher.matches(item.tensor.name())) {
        let mut tensor = formulas::of_each(&item.tensor, function)?.named(item.tensor.name());
        tensor.describe_as(&item.tensor);
        if let Some(before) = tensor.layout.norm() {
            tensor.layout.set_norm(norm_after(before));
            tensor.layout.set_assurance(Assurance::Stated);
        }
        (item.computed_as, item.tensor, matched) = (Some(tensor.dtype), tensor, true);
    }
    Ok(matched)
}

fn check_finite(constant: f64) -> Result<()> {
    if constant.is_finite() { Ok(()) } else { Err(invalid!("a rule's constant must be a finite number")) }
}
