//! The page of one checkpoint, on which a tensor stands out by being unlike those of its role in other layers.

use indicatif::BinaryBytes;
use tensorkeep::{Checkpoint, Portrait, Purpose, Result, Stats, Tensor};

use super::{
    data::{Drawing, Figure, MOST_DRAWN, Number, Page, Row, Scale, shown},
    roles::Roles,
};
use crate::terminal::Count;

const FIGURES: &[Figure] = &[
    Figure { label: "Root mean square", scale: Scale::Peers },
    Figure { label: "Largest magnitude", scale: Scale::Peers },
    Figure { label: "Deviation", scale: Scale::Peers },
    Figure { label: "Share of zeros", scale: Scale::Size },
    Figure { label: "Mean", scale: Scale::None },
    Figure { label: "NaN or infinite", scale: Scale::None },
];
/// The places of those that can make a tensor stand out, and of the count.
const TELLING: [usize; 2] = [0, 1];
const NOT_FINITE: usize = 5;
/// For each of them, the ratio to a role's median that is worth a finding. Sound layers differ a lot in their peaks.
const STRIKING: [f64; 2] = [2.5, 10.0];
/// With fewer layers, nothing says which is the odd one.
const FEWEST_PEERS: usize = 3;
/// With too many tensors to draw all, so many are read again to be drawn.
const DRAWN_AFTERWARDS: usize = MOST_DRAWN / 4;

type Figures = [f64; FIGURES.len()];

/// How a tensor is unlike its peers.
#[derive(Clone, Copy, Default)]
struct Oddity {
    /// It is 1 for a ratio that is just striking.
    score: f32,
    ratio: f32,
    figure: u8,
}

impl Page {
    /// Reads every tensor.
    pub fn of_checkpoint(title: &str, checkpoint: &Checkpoint) -> Result<Self> {
        let (tensors, purposes) = (checkpoint.tensors().iter().collect::<Vec<_>>(), checkpoint.purposes());
        let mut figures = vec![[f64::NAN; FIGURES.len()]; tensors.len()];
        let mut drawings = Vec::new();
        if tensors.len() <= MOST_DRAWN {
            drawings.resize_with(tensors.len(), || None);
            Portrait::of_each(&tensors, Drawing::blocks_for(tensors.len()), |place, portrait| {
                figures[place] = figures_of(tensors[place], &portrait.stats);
                drawings[place] = Some(Drawing::new("the values", portrait));
            })?;
        } else {
            Stats::of_each(&tensors, |place, stats| figures[place] = figures_of(tensors[place], &stats))?;
        }

        let roles = Roles::new(tensors.iter().map(|tensor| (tensor.name(), purposes.parameter(tensor))));
        let oddities = oddities(&roles, &figures);
        let is_spoiled = |place: usize| figures[place][NOT_FINITE] > 0.0;
        let mut ranking: Vec<usize> = (0..tensors.len()).collect();
        ranking
            .sort_by(|&a, &b| is_spoiled(b).cmp(&is_spoiled(a)).then(oddities[b].score.total_cmp(&oddities[a].score)));
        let mut table = roles.table(&ranking, |place| {
            let tensor = tensors[place];
            let is_counter = purposes.of(tensor) == Purpose::Counter;
            Row {
                values: figures[place].map(Number).into(),
                finding: finding(&figures[place], oddities[place]).filter(|_| !is_counter),
                not_finite: is_spoiled(place),
                is_counter,
                ..Row::new(tensor.name(), tensor.dtype(), tensor.shape(), purposes.parameter(tensor))
            }
        });

        if drawings.is_empty() {
            let chosen: Vec<_> = table.rows.iter().take(DRAWN_AFTERWARDS).map(|row| tensors[row.place]).collect();
            Portrait::of_each(&chosen, Drawing::blocks_for(chosen.len()), |rank, portrait| {
                table.rows[rank].row.drawing = Some(Drawing::new("the values", portrait));
            })?;
        } else {
            table.rows.iter_mut().for_each(|placed| placed.row.drawing = drawings[placed.place].take());
        }

        let size = BinaryBytes(tensors.iter().map(|tensor| tensor.byte_len()).fold(0, u64::saturating_add));
        let spoiled = (0..tensors.len()).filter(|&place| is_spoiled(place)).count();
        let mut summary = format!("{}, {size}; {spoiled} with NaN or infinities", Count(tensors.len(), "tensor"));
        if let unexamined @ 1.. = tensors.iter().filter(|tensor| !Stats::exist_for(tensor)).count() {
            summary += &format!("; {unexamined} not examined (complex, packed or without data)");
        }
        Ok(Self { command: "inspect", title: shown(title), summary, figures: FIGURES, inputs: Vec::new(), table })
    }
}

fn figures_of(tensor: &Tensor, stats: &Stats) -> Figures {
    let &Stats { min, max, mean, deviation, zeros, nans, infinities, .. } = stats;
    let zeros = zeros as f64 / tensor.element_count() as f64;
    [mean.hypot(deviation), min.abs().max(max.abs()), deviation, zeros, mean, (nans + infinities) as f64]
}

fn oddities(roles: &Roles<'_>, figures: &[Figures]) -> Vec<Oddity> {
    let mut oddities = vec![Oddity::default(); figures.len()];
    for peers in roles.groups().filter(|peers| peers.len() >= FEWEST_PEERS) {
        for (figure, striking) in TELLING.into_iter().zip(STRIKING) {
            let mut values: Vec<f64> = peers.iter().map(|&place| figures[place][figure]).collect();
            let median = *values.select_nth_unstable_by(peers.len() / 2, f64::total_cmp).1;
            for &place in peers {
                let ratio = figures[place][figure] / median;
                let score = ratio.log(striking).abs() as f32;
                if score > oddities[place].score {
                    oddities[place] = Oddity { score, ratio: ratio as f32, figure: figure as u8 };
                }
            }
        }
    }
    oddities
}

fn finding(figures: &Figures, Oddity { score, ratio, figure }: Oddity) -> Option<String> {
    let label = FIGURES[usize::from(figure)].label.to_lowercase();
    match ratio {
        _ if figures[NOT_FINITE] > 0.0 => Some(format!("{} NaN or infinite", figures[NOT_FINITE])),
        _ if score < 1.0 => None,
        0.0 => Some("all zeros, unlike the other layers".into()),
        f32::INFINITY => Some("not zeros, unlike the other layers".into()),
        ..1.0 => Some(format!("{label} 1/{:.1} of the median layer's", ratio.recip())),
        _ => Some(format!("{label} {ratio:.1}× the median layer's")),
    }
}
