//! The result of a comparison.

use std::fmt;

use tensorkeep_core::base::{Count, DType, Escaped};

use super::{
    align::{Alignment, Status},
    blame::Ending,
};
use crate::{
    diagnose::{Cause, Evidence},
    trace::Trace,
};

/// How many counterparts of a wrong value are examined for a cause.
const MOST_EXAMINED: usize = 4;
/// How many rows show the whole depth, and how many more lead up to the first difference.
const OVERVIEW_ROWS: usize = 8;
const LEADING_ROWS: usize = 3;

/// How a port's run stands to the reference's. It prints on one screen, with the error by depth.
#[derive(Clone)]
#[non_exhaustive]
#[must_use = "two runs that differ are no error; look at `first`"]
pub struct Comparison {
    /// Where they part, or `None` if they compute the same.
    pub first: Option<Difference>,
    /// Each of the port's values that has a counterpart in the reference, in call order.
    pub layers: Vec<LayerPair>,
    /// How many of the port's values have none.
    pub unpaired: usize,
    /// The coarsest type of either run, which sets the tolerance.
    pub precision: DType,
    /// Set if the runs agree, but one goes on to something that the other doesn't have.
    pub note: Option<String>,
}

/// The first layer of a port whose input agrees with the reference, and whose output doesn't.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Difference {
    /// Its name in the port. The model's own code is `(model)`.
    pub layer: String,
    /// Which call of that name it is, from 1, if there are several.
    pub call: Option<usize>,
    /// The first wrong value, which may be the input of a layer inside it.
    pub value: String,
    /// The value that the reference has in its place.
    pub reference: Option<String>,
    /// The relative error between those two. It is about 1 for unrelated values.
    pub error: Option<f64>,
    /// The error that rounding could explain there.
    pub tolerance: f64,
    /// Why, if the numbers show it.
    pub cause: Option<Cause>,
}

/// A value of the port, and its like in the reference. Each goes by the layer that gave it, or as `input of` one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerPair {
    /// Its name in the port.
    pub layer: String,
    /// Its name in the reference.
    pub reference: String,
    /// The relative error between them.
    pub error: f64,
    /// Whether rounding explains that.
    pub agrees: bool,
    /// Whether it is the first that is wrong.
    pub is_first: bool,
}

impl Comparison {
    pub(super) fn of(alignment: &Alignment<'_>) -> Self {
        let (reference, port) = (alignment.reference, alignment.port);
        let first_entry = alignment.first_difference();
        let first = first_entry.map(|entry| Difference::at(entry, alignment));

        let (mut layers, mut unpaired) = (Vec::new(), 0);
        for (entry, finding) in alignment.findings.iter().enumerate() {
            let (agrees, is_first) = (finding.status == Status::Agrees, first_entry == Some(entry));
            let is_spoiled = first_entry.is_some_and(|first| first < entry);
            let pair = match &first {
                Some(first) if is_first && !agrees => first.reference.clone().zip(first.error),
                _ if finding.status == Status::Neutral => continue,
                _ => {
                    let nearest = finding.nearest.as_ref().filter(|_| agrees || is_spoiled);
                    nearest.map(|pair| (value_name(reference, pair.reference), pair.error))
                }
            };
            match pair {
                Some((reference, error)) => {
                    layers.push(LayerPair { layer: value_name(port, entry), reference, error, agrees, is_first });
                }
                None => unpaired += 1,
            }
        }

        let last = |trace: &Trace| value_name(trace, trace.outputs()[0]);
        let note = match alignment.ending() {
            _ if first.is_some() => None,
            Ending::PortGoesOn => Some(format!("the port continues with `{}`, which the reference lacks", last(port))),
            Ending::ReferenceGoesOn => {
                Some(format!("the reference continues with `{}`, which the port lacks", last(reference)))
            }
            _ => None,
        };
        Self { first, layers, unpaired, precision: alignment.precision, note }
    }

    /// What it prints above the errors by depth.
    pub fn summary(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            match &self.first {
                Some(first) => write!(f, "{first}")?,
                None => {
                    let largest = self.layers.iter().map(|pair| pair.error).fold(0.0, f64::max);
                    let values = Count(self.layers.len(), "activation");
                    write!(f, "the runs agree in {}: {values}, with errors up to {largest:.1e}", self.precision)?;
                }
            }
            if let Some(note) = &self.note {
                write!(f, "\n{}", Escaped(note))?;
            }
            Ok(())
        })
    }

    /// The places in `layers` that are printed.
    fn shown_rows(&self) -> Vec<usize> {
        let Some(last) = self.layers.len().checked_sub(1) else { return Vec::new() };
        let mut rows: Vec<usize> = (0..OVERVIEW_ROWS).map(|row| row * last / (OVERVIEW_ROWS - 1)).collect();
        if let Some(first) = self.layers.iter().position(|pair| pair.is_first) {
            rows.extend(first.saturating_sub(LEADING_ROWS)..=last.min(first + 1));
        }
        rows.sort_unstable();
        rows.dedup();
        rows
    }
}

impl Difference {
    fn at(entry: usize, alignment: &Alignment<'_>) -> Self {
        let (reference, port, finding) = (alignment.reference, alignment.port, &alignment.findings[entry]);
        let mut call = port.entries[entry].call;
        let like = alignment.agreeing(entry).map(|pair| vec![pair.reference]);
        let (counterpart, cause) = if let (Ending::StopsBefore(next), Some(_)) = (alignment.ending(), &like) {
            call = 0;
            (Some(next), Some(Cause::MissingStep))
        } else {
            let counterparts = like.unwrap_or_else(|| alignment.counterparts(entry));
            let examine = |&place: &usize| {
                let view = finding.nearest.as_ref().filter(|pair| pair.reference == place).map(|pair| &pair.view);
                Some((place, Evidence::new(reference, place, port.activation(entry), view, finding.limit).cause()?))
            };
            let (explained, cause) = counterparts.iter().take(MOST_EXAMINED).find_map(examine).unzip();
            (explained.or(counterparts.first().copied()), cause)
        };
        // The code that made a layer's input belongs to the module around it.
        if port.entries[entry].is_input && port.calls[call].parent != 0 {
            call = port.calls[call].parent;
        }

        let layer = port.calls[call].name.clone();
        let namesakes = |calls: usize| port.calls[..calls].iter().filter(|other| other.name == layer).count();
        Self {
            call: (namesakes(port.calls.len()) > 1).then(|| namesakes(call + 1)),
            layer,
            value: value_name(port, entry),
            reference: counterpart.map(|place| value_name(reference, place)),
            error: counterpart.and_then(|place| alignment.error_against(entry, place)),
            tolerance: finding.limit,
            cause,
        }
    }
}

fn value_name(trace: &Trace, entry: usize) -> String {
    let name = &trace.call_of(entry).name;
    if trace.entries[entry].is_input { format!("input of {name}") } else { name.clone() }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the first layer that differs is `{}`", Escaped(&self.layer))?;
        if let Some(call) = self.call {
            write!(f, ", in its call {call}")?;
        }
        if self.value != self.layer {
            write!(f, ", at `{}`", Escaped(&self.value))?;
        }
        if let Some((reference, error)) = self.reference.as_ref().zip(self.error) {
            let (reference, tolerance) = (Escaped(reference), self.tolerance);
            write!(
                f,
                "\nits relative error against the reference's `{reference}` is {error:.1e} (tolerance {tolerance:.1e})"
            )?;
            if error <= tolerance {
                write!(f, "; later layers differ more")?;
            }
        }
        self.cause.iter().try_for_each(|cause| write!(f, "\ncause: {cause}"))
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.summary())?;
        let rows: Vec<&LayerPair> = self.shown_rows().into_iter().map(|row| &self.layers[row]).collect();
        let names: Vec<String> = rows.iter().map(|pair| Escaped(&pair.layer).to_string()).collect();
        let width = names.iter().map(|name| name.chars().count()).fold(4, usize::max).min(80);
        if !rows.is_empty() {
            write!(f, "\n\n  {:width$}  {:16}  reference", "port", "error")?;
        }
        for (pair, name) in rows.into_iter().zip(names) {
            // A mark for each power of ten above 1e-8.
            let bar = "#".repeat((pair.error.log10() + 8.0).clamp(0.0, 8.0).round() as usize);
            let (mark, error) = (if pair.is_first { '>' } else { ' ' }, pair.error);
            write!(f, "\n{mark} {name:width$}  {error:<7.1e} {bar:8}  {}", Escaped(&pair.reference))?;
        }
        Ok(())
    }
}

/// The same as `Display`, so that a failed assertion is readable.
impl fmt::Debug for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
