//! The page of two traces, with a row for each value that both have.

use tensorkeep::trace::{Comparison, LayerPair};

use super::{
    data::{Figure, Number, Page, Row, Scale, shown},
    roles::Roles,
};

const FIGURES: &[Figure] = &[
    Figure { label: "Relative error", scale: Scale::Size },
    Figure { label: "Error relative to the largest before it", scale: Scale::Size },
];
/// An error that follows exact agreement is held against this.
const LEAST_ERROR: f64 = f32::EPSILON as f64;

impl Page {
    /// Nothing is read.
    pub fn of_comparison(title: &str, comparison: &Comparison) -> Self {
        let pairs = &comparison.layers;
        let mut largest = LEAST_ERROR;
        let growth = |pair: &LayerPair| {
            let growth = pair.error / largest;
            largest = largest.max(pair.error);
            growth
        };
        let growths: Vec<f64> = pairs.iter().map(growth).collect();
        let mut ranking: Vec<usize> = (0..pairs.len()).collect();
        ranking.sort_by(|&a, &b| pairs[b].is_first.cmp(&pairs[a].is_first).then(growths[b].total_cmp(&growths[a])));

        // A layer's input lies in the grid beside its output.
        let filed_as = |pair: &LayerPair| match pair.layer.strip_prefix("input of ") {
            Some(layer) => format!("{layer}.(input)"),
            None => pair.layer.clone(),
        };
        let names: Vec<String> = pairs.iter().map(filed_as).collect();
        let table = Roles::new(names.iter().map(|name| (name.as_str(), None))).table(&ranking, |place| {
            let pair = &pairs[place];
            let verdict = if pair.agrees { "agrees with" } else { "differs from" };
            Row {
                name: shown(&pair.layer),
                about: format!("{verdict} the reference's {}", shown(&pair.reference)),
                values: vec![Number(pair.error), Number(growths[place])],
                finding: pair.is_first.then(|| "the first value that differs".into()),
                not_finite: !pair.error.is_finite(),
                ..Row::default()
            }
        });
        let summary = comparison.summary().to_string();
        Self { command: "compare", title: shown(title), summary, figures: FIGURES, inputs: Vec::new(), table }
    }
}
