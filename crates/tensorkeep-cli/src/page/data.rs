//! What a page holds, as its script reads it.

use std::fmt::Display;

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use serde::{Serialize, Serializer};
use tensorkeep::{DType, HeatMap, Portrait, text::Escaped};

/// So many tensors get a histogram and a heat map.
pub(super) const MOST_DRAWN: usize = 2000;
/// The blocks of all heat maps together, and of one. Each takes four thirds of a byte.
const ALL_BLOCKS: usize = 2_800_000;
const MOST_BLOCKS: usize = 96 * 96;

/// The content of a page.
#[derive(Serialize)]
pub struct Page {
    /// The command whose page it is.
    pub(super) command: &'static str,
    pub(super) title: String,
    pub(super) summary: String,
    /// What each of a row's `values` is. The first colours the grid at the start.
    pub(super) figures: &'static [Figure],
    /// The checkpoints of a series.
    pub(super) inputs: Vec<String>,
    #[serde(flatten)]
    pub(super) table: Table,
}

#[derive(Serialize)]
pub(super) struct Figure {
    pub(super) label: &'static str,
    pub(super) scale: Scale,
}

/// How a figure colours the grid.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Scale {
    /// It is only listed.
    None,
    /// By its logarithm.
    Size,
    /// By its distance from 1.
    Ratio,
    /// By its distance from the median of the layers with the same role.
    Peers,
}

#[derive(Serialize)]
pub(super) struct Table {
    /// How many rows there would be with room for all.
    pub(super) total: usize,
    pub(super) roles: Vec<Role>,
    /// The most notable first.
    pub(super) rows: Vec<Placed>,
}

/// The tensors whose names differ only in their indexes.
#[derive(Serialize)]
pub(super) struct Role {
    /// Such as `h.{0..11}.mlp.weight`.
    pub(super) folded: String,
    /// What comes before its first index, such as `h.`.
    pub(super) stack: Option<String>,
    /// That of its first tensor.
    pub(super) place: usize,
    pub(super) count: usize,
}

#[derive(Serialize)]
pub(super) struct Placed {
    /// Its place in the subject's own order.
    pub(super) place: usize,
    pub(super) role: usize,
    /// Its first index.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) layer: Option<u64>,
    #[serde(flatten)]
    pub(super) row: Row,
}

#[derive(Default, Serialize)]
pub(super) struct Row {
    pub(super) name: String,
    pub(super) about: String,
    pub(super) values: Vec<Number>,
    /// Why it stands out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) finding: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) not_finite: bool,
    /// Whether it is a counter, whose figures would swamp a scale.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_counter: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) curves: Option<Box<Curves>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) drawing: Option<Box<Drawing>>,
}

impl Row {
    pub(super) fn new(name: &str, dtype: DType, shape: &[usize], parameter: Option<&str>) -> Self {
        let owner = parameter.map(|name| format!(", state of {}", Escaped(name))).unwrap_or_default();
        Self { name: shown(name), about: format!("{dtype} {shape:?}{owner}"), ..Self::default() }
    }
}

/// Each has a value for every input.
#[derive(Serialize)]
pub(super) struct Curves {
    pub(super) norm: Vec<Number>,
    pub(super) change: Vec<Number>,
    pub(super) not_finite: Vec<u64>,
    pub(super) since: Option<usize>,
}

/// A fraction is cut to five digits. NaN, which also stands for no figure, is `null`.
#[derive(Clone, Copy)]
pub(super) struct Number(pub(super) f64);

impl From<Option<f64>> for Number {
    fn from(value: Option<f64>) -> Self {
        Self(value.unwrap_or(f64::NAN))
    }
}

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            value if value.is_infinite() => serializer.serialize_str(if value > 0.0 { "∞" } else { "-∞" }),
            value if value == value as i32 as f64 => serializer.serialize_i32(value as i32),
            value => serializer.serialize_f64(format!("{value:.4e}").parse().unwrap_or(value)),
        }
    }
}

#[derive(Serialize)]
pub(super) struct Drawing {
    /// What is drawn, such as `B − A`.
    of: String,
    range: [Number; 2],
    histogram: Vec<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_nan: Option<Vec<usize>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_infinity: Option<Vec<usize>>,
    matrix: [usize; 2],
    blocks: [usize; 2],
    /// The magnitudes that the first and the last level stand for. Between them the levels are logarithmic.
    magnitudes: [Number; 2],
    /// A byte a block, in Base64: its sign in the top bit, and then 0 for zero, a level, or 127 if it is not finite.
    levels: String,
}

impl Drawing {
    /// The blocks that each of so many heat maps may have.
    pub(super) fn blocks_for(count: usize) -> usize {
        MOST_BLOCKS.min(ALL_BLOCKS / count.max(1))
    }

    pub(super) fn new(of: &str, portrait: Portrait) -> Box<Self> {
        const STEPS: f32 = 125.0;
        const NOT_FINITE: u8 = 127;
        let (stats, HeatMap { matrix, blocks, peaks, .. }) = (portrait.stats, portrait.heat_map);
        let magnitudes = || peaks.iter().map(|peak| peak.abs()).filter(|size| size.is_finite() && *size > 0.0);
        let high = magnitudes().fold(0.0, f32::max);
        let low = magnitudes().fold(high, f32::min).max(high * 1e-9);
        let steps_per_octave = if high > low { STEPS / (high / low).log2() } else { 0.0 };
        let level = |&peak: &f32| match peak {
            0.0 => 0,
            _ if !peak.is_finite() => NOT_FINITE,
            _ => (1 + ((peak.abs() / low).log2() * steps_per_octave).round() as u8) | u8::from(peak < 0.0) << 7,
        };
        Box::new(Self {
            of: shown(of),
            range: [stats.min, stats.max].map(Number),
            histogram: stats.histogram,
            first_nan: stats.first_nan,
            first_infinity: stats.first_infinity,
            matrix,
            blocks,
            magnitudes: [low, high].map(|magnitude| Number(magnitude.into())),
            levels: BASE64.encode(peaks.iter().map(level).collect::<Vec<u8>>()),
        })
    }
}

/// The characters that steer a terminal would hide or reverse text in a page too.
pub(super) fn shown(text: impl Display) -> String {
    Escaped(text).to_string()
}
