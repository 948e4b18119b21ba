//! Values in nested brackets and even columns, as NumPy prints them.

use std::io::{self, Write};

use tensorkeep::DType;

use super::{
    Scalar, Values,
    picks::{Pick, Picks},
};
use crate::terminal;

/// Of a line, if there is no terminal to fit.
const WIDTH: usize = 120;
const MOST_DECIMALS: usize = 8;

pub(super) fn write(out: &mut impl Write, values: &Values, picks: &Picks) -> io::Result<()> {
    if values.len() == 0 {
        return writeln!(out, "[]");
    }
    let notation = Notation::fitting(values);
    let cells: Vec<String> = (0..values.len()).map(|place| notation.of(values.get(place))).collect();
    let widest = cells.iter().map(String::len).max().unwrap_or(0);
    let layout = Layout { widest, line: terminal::width().unwrap_or(WIDTH) };
    layout.write(out, &cells, &picks.axes().collect::<Vec<_>>(), 0)?;
    writeln!(out)
}

struct Layout {
    widest: usize,
    line: usize,
}

impl Layout {
    /// `depth` brackets are open.
    fn write(&self, out: &mut impl Write, cells: &[String], axes: &[Pick], depth: usize) -> io::Result<()> {
        let Some((axis, inner)) = axes.split_first() else { return write!(out, "{:>1$}", cells[0], self.widest) };
        let indent = " ".repeat(depth + 1);
        let cells_a_line = (self.line.saturating_sub(2 * indent.len() + " ...".len()) / (self.widest + 1)).max(1);
        write!(out, "[")?;
        for (place, part) in cells.chunks(cells.len() / axis.len).enumerate() {
            let separator = match inner.len() {
                _ if place == 0 => String::new(),
                0 if place % cells_a_line != 0 => " ".into(),
                breaks => "\n".repeat(breaks.max(1)) + &indent,
            };
            if axis.has_gap_before(place) {
                write!(out, "{}...", if inner.is_empty() { " " } else { &separator })?;
            }
            write!(out, "{separator}")?;
            self.write(out, part, inner, depth + 1)?;
        }
        write!(out, "]")
    }
}

/// One way to print all the floats, with as many decimals as tell any of them from its neighbours.
struct Notation {
    is_scientific: bool,
    decimals: usize,
}

impl Notation {
    fn fitting(values: &Values) -> Self {
        let parts = |place| match values.get(place) {
            Scalar::Real(value) => [value, 0.0],
            Scalar::Complex(real, imaginary) => [real, imaginary],
            _ => [0.0; 2],
        };
        let sizes = || (0..values.len()).flat_map(parts).map(f64::abs).filter(|size| size.is_finite() && *size > 0.0);
        let (least, most) = (sizes().fold(f64::INFINITY, f64::min), sizes().fold(0.0, f64::max));
        let is_scientific = most >= 1e8 || least < 1e-4 || most / least > 1e3;
        let is_double = matches!(values.dtype, DType::F64 | DType::C128);
        let decimals_of = |size: f64| {
            let shortest = match (is_scientific, is_double) {
                (true, true) => format!("{size:e}"),
                (true, false) => format!("{:e}", size as f32),
                (false, true) => size.to_string(),
                (false, false) => (size as f32).to_string(),
            };
            shortest.split_once('.').map_or(0, |(_, rest)| rest.find('e').unwrap_or(rest.len()))
        };
        Self { is_scientific, decimals: sizes().map(decimals_of).fold(1, usize::max).min(MOST_DECIMALS) }
    }

    fn of(&self, scalar: Scalar) -> String {
        match scalar {
            Scalar::Bool(value) => value.to_string(),
            Scalar::Int(value) => value.to_string(),
            Scalar::Real(value) => self.of_float(value),
            Scalar::Complex(real, imaginary) => {
                let sign = if imaginary < 0.0 { '-' } else { '+' };
                format!("{}{sign}{}j", self.of_float(real), self.of_float(imaginary.abs()))
            }
        }
    }

    fn of_float(&self, value: f64) -> String {
        let decimals = self.decimals;
        if !value.is_finite() {
            return value.to_string().to_lowercase();
        }
        if !self.is_scientific {
            return format!("{value:.decimals$}");
        }
        let text = format!("{value:.decimals$e}");
        let (digits, exponent) = text.split_once('e').unwrap_or_default();
        format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
    }
}
