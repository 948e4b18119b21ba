//! The page of a series, which draws each tensor as it was when it jumped, or else at the end.

use std::collections::BTreeMap;

use tensorkeep::{Checkpoint, Portrait, Purpose, Result, TensorTrack, Track};

use super::{
    data::{Curves, Drawing, Figure, MOST_DRAWN, Number, Page, Row, Scale, shown},
    roles::Roles,
};
use crate::track::{finding, summary};

const FIGURES: &[Figure] = &[
    Figure { label: "Largest change relative to the usual one", scale: Scale::Size },
    Figure { label: "Largest relative change", scale: Scale::Size },
    Figure { label: "Last norm relative to the first", scale: Scale::Ratio },
];

impl Page {
    /// `open` gives an input again, by its place. About one checkpoint's worth is read.
    pub fn of_track(track: &Track, mut open: impl FnMut(usize) -> Result<Checkpoint>) -> Result<Self> {
        let inputs = short_names(&track.inputs);
        let mut tensors: Vec<&TensorTrack> = track.tensors.iter().collect();
        tensors.sort_by_key(|tensor| tensor.place);
        let place_of = |tensor: &TensorTrack| tensors.partition_point(|other| other.place < tensor.place);
        let ranking: Vec<usize> = track.tensors.iter().map(place_of).collect();
        let roles = Roles::new(tensors.iter().map(|tensor| (&*tensor.name, tensor.parameter.as_deref())));
        let mut table = roles.table(&ranking, |place| row(tensors[place], &inputs));

        let mut by_input: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for (rank, placed) in table.rows.iter().enumerate().take(MOST_DRAWN) {
            let tensor = tensors[placed.place];
            if let Some(input) = tensor.since().or_else(|| tensor.points.iter().rposition(Option::is_some)) {
                by_input.entry(input).or_default().push(rank);
            }
        }
        let blocks = Drawing::blocks_for(table.rows.len().min(MOST_DRAWN));
        for (input, ranks) in by_input {
            let (checkpoint, of) = (open(input)?, format!("the values at {}", inputs[input]));
            let drawn = ranks.iter().map(|&rank| checkpoint.tensor(&tensors[table.rows[rank].place].name));
            Portrait::of_each(&drawn.collect::<Result<Vec<_>>>()?, blocks, |tensor, portrait| {
                table.rows[ranks[tensor]].row.drawing = Some(Drawing::new(&of, portrait));
            })?;
        }

        let ends = [track.inputs.first(), inputs.last()].map(|input| input.map(shown).unwrap_or_default());
        Ok(Self {
            command: "track", title: ends.join(" … "), summary: summary(track), figures: FIGURES, inputs, table
        })
    }
}

fn row(tensor: &TensorTrack, inputs: &[String]) -> Row {
    let each =
        |figure: fn(&TensorTrack, usize) -> Option<f64>| (0..inputs.len()).map(move |input| figure(tensor, input));
    let largest = each(TensorTrack::relative_change).flatten().filter(|change| change.is_finite()).reduce(f64::max);
    let norms: Vec<f64> = each(TensorTrack::norm).flatten().collect();
    let growth = norms.last().zip(norms.first()).map(|(last, first)| last / first);
    let curves = Curves {
        norm: each(TensorTrack::norm).map(Number::from).collect(),
        change: each(TensorTrack::relative_change).map(Number::from).collect(),
        not_finite: tensor.points.iter().map(|point| point.map_or(0, |point| point.nans + point.infinities)).collect(),
        since: tensor.since(),
    };
    Row {
        values: [Some(tensor.jump), largest, growth].map(Number::from).into(),
        finding: finding(tensor, inputs),
        not_finite: tensor.not_finite_since.is_some(),
        is_counter: tensor.purpose == Purpose::Counter,
        curves: Some(Box::new(curves)),
        ..Row::new(&tensor.name, tensor.dtype, &tensor.shape, tensor.parameter.as_deref())
    }
}

/// Without the folder that they are all in.
fn short_names(inputs: &[String]) -> Vec<String> {
    let first = inputs.first().map_or("", String::as_str);
    let is_shared = |&len: &usize| inputs.iter().all(|input| input.len() > len && input.starts_with(&first[..len]));
    let folder = first.rmatch_indices('/').map(|(at, _)| at + 1).find(is_shared).unwrap_or(0);
    inputs.iter().map(|input| shown(&input[folder..])).collect()
}
