//! The page of a diff, which draws each tensor's change.

use std::collections::HashMap;

use tensorkeep::{Checkpoint, Diff, Difference, Portrait, Purpose, Result, Tensor, TensorDiff};

use super::{
    data::{Drawing, Figure, MOST_DRAWN, Number, Page, Row, Scale, shown},
    roles::Roles,
};
use crate::{diff::word_for, terminal::Count};

const FIGURES: &[Figure] = &[
    Figure { label: "Relative change", scale: Scale::Size },
    Figure { label: "Ratio of norms", scale: Scale::Ratio },
    Figure { label: "Largest difference", scale: Scale::Size },
    Figure { label: "Cosine", scale: Scale::None },
    Figure { label: "Outside the tolerance", scale: Scale::None },
];

impl Page {
    /// Reads the tensors that differ again. `second` gives the grid those that are the same.
    pub fn of_diff(title: &str, diff: &Diff, second: &Checkpoint) -> Result<Self> {
        let mut tensors: Vec<&Tensor> = second.tensors().iter().collect();
        let mut places: HashMap<&str, usize> = tensors.iter().map(|tensor| tensor.name()).zip(0..).collect();
        let mut findings: Vec<Option<&TensorDiff>> = vec![None; tensors.len()];
        let mut ranking = Vec::new();
        for found in diff.ranked() {
            let place = found.second.as_ref().and_then(|tensor| places.remove(tensor.name())).unwrap_or_else(|| {
                tensors.extend(found.second.as_ref().or(found.first.as_ref()));
                findings.push(None);
                tensors.len() - 1
            });
            findings[place] = Some(found);
            ranking.push(place);
        }
        ranking.extend((0..tensors.len()).filter(|&place| findings[place].is_none()));

        let purposes = second.purposes();
        let parameter = |place: usize| match findings[place] {
            Some(found) => found.parameter.as_deref(),
            None => purposes.parameter(tensors[place]),
        };
        let roles = Roles::new((0..tensors.len()).map(|place| (tensors[place].name(), parameter(place))));
        let mut table = roles.table(&ranking, |place| {
            let tensor = tensors[place];
            let row = Row::new(tensor.name(), tensor.dtype(), tensor.shape(), parameter(place));
            match findings[place] {
                Some(found) => with_finding(row, found),
                None => Row { about: format!("{}, the same in both", row.about), ..row },
            }
        });

        let pair_at = |rank: usize| {
            let found = findings[table.rows[rank].place].filter(|found| found.distance.is_some())?;
            Some((rank, [found.first.as_ref()?, found.second.as_ref()?]))
        };
        let (ranks, pairs): (Vec<_>, Vec<_>) = (0..table.rows.len()).filter_map(pair_at).take(MOST_DRAWN).unzip();
        Portrait::of_changes(&pairs, Drawing::blocks_for(pairs.len()), |pair, portrait| {
            table.rows[ranks[pair]].row.drawing = Some(Drawing::new("B − A", portrait));
        })?;

        let summary = format!("{} the same, {} different", Count(diff.same, "tensor"), diff.different.len());
        Ok(Self { command: "diff", title: shown(title), summary, figures: FIGURES, inputs: Vec::new(), table })
    }
}

fn with_finding(row: Row, found: &TensorDiff) -> Row {
    let row = Row { is_counter: found.purpose == Purpose::Counter, ..row };
    let Some(distance) = found.distance else {
        let was = found.first.as_ref().filter(|_| found.second.is_some() && found.difference != Difference::Changed);
        let was = was.map(|first| format!(" from {} {:?}", shown(first.name()), first.shape())).unwrap_or_default();
        return Row { finding: Some(format!("{}{was}", word_for(found.difference))), ..row };
    };
    let not_finite = distance.max_absolute.is_infinite();
    let finding = match distance.relative_change {
        _ if not_finite => "NaN or infinities on only one side".into(),
        f64::INFINITY => "changed from all zeros".into(),
        change @ ..1e-4 => format!("{} by {change:.1e} of its norm", word_for(found.difference)),
        change => format!("{} by {:.2}% of its norm", word_for(found.difference), 100.0 * change),
    };
    let outside = distance.outside as f64;
    let values = [distance.relative_change, distance.norm_ratio, distance.max_absolute, distance.cosine, outside];
    Row { values: values.map(Number).into(), finding: Some(finding), not_finite, ..row }
}
