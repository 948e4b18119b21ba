//! Following every tensor over a series of checkpoints.

use alloc::{string::String, vec::Vec};
use std::path::Path;

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Result, invalid},
    io::location::display_name,
    tensor::Tensor,
};
use tensorkeep_measure::{Stats, TensorTrack, follow, judge};

use crate::{
    checkpoint::Checkpoint,
    files::{OpenOptions, series},
};

/// How many checkpoints are open and read in step, and how many tensors they may list before no more are added. The
/// last of such a group is read again as the first of the next.
const MOST_OPEN: usize = 16;
const MOST_TENSORS: usize = 100_000;

/// How each tensor moved over a series of checkpoints.
///
/// ```no_run
/// let track = tensorkeep::Track::open(&["run/"])?;
/// for tensor in &track.tensors {
///     if let Some(input) = tensor.since() {
///         println!("{} went wrong at {}", tensor.name, track.inputs[input]);
///     }
/// }
/// # Ok::<(), tensorkeep::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Track {
    /// The checkpoints' names, in order.
    pub inputs: Vec<String>,
    /// The most disturbed come first: those that stopped being finite, the earliest first; those that jumped; and the
    /// rest by their typical relative change. In each part weights precede an optimizer's state. Counters come last.
    pub tensors: Vec<TensorTrack>,
}

impl Track {
    /// Tracks the [`series`](series::series) that `paths` stand for: several checkpoints, or a training folder.
    pub fn open(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let (options, paths) = (OpenOptions::new(), series::series(paths)?);
        Self::of(paths.iter().map(|path| display_name(path)).collect(), |input| options.open(&paths[input]))
    }

    /// Tracks the checkpoints that `open` gives for each place in `inputs`, in one streamed pass. The numbers in the
    /// names say how many steps lie between them.
    pub fn of(inputs: Vec<String>, mut open: impl FnMut(usize) -> Result<Checkpoint>) -> Result<Self> {
        if inputs.len() < 2 {
            return Err(invalid!("tracking needs at least two checkpoints, or a folder of them"));
        }
        let mut tracks = Tracks { list: Vec::new(), places: HashMap::new(), inputs: inputs.len() };
        let mut group = Vec::new();
        for input in 0..inputs.len() {
            group.push(open(input)?);
            tracks.enrol(&group[group.len() - 1]);
            let listed: usize = group.iter().map(|checkpoint| checkpoint.tensors().len()).sum();
            if input + 1 == inputs.len() || group.len() == MOST_OPEN || (group.len() > 1 && listed > MOST_TENSORS) {
                tracks.measure(&group, input + 1 - group.len())?;
                group.drain(..group.len() - 1);
            }
        }
        let mut tensors = tracks.list;
        if !tensors.iter().flat_map(|track| track.points.iter().flatten()).any(|point| point.change.is_some()) {
            return Err(invalid!(
                "no tensor has the same name and shape in two consecutive checkpoints, so none can be tracked"
            ));
        }
        judge(&mut tensors, &series::gaps(&inputs));
        Ok(Self { inputs, tensors })
    }
}

struct Tracks {
    list: Vec<TensorTrack>,
    places: HashMap<String, usize>,
    inputs: usize,
}

impl Tracks {
    fn enrol(&mut self, checkpoint: &Checkpoint) {
        let mut purposes = None;
        for tensor in checkpoint.tensors() {
            if Stats::exist_for(tensor) && !self.places.contains_key(tensor.name()) {
                let purposes = purposes.get_or_insert_with(|| checkpoint.purposes());
                let mut track = TensorTrack::new(tensor, self.list.len(), purposes.of(tensor), self.inputs);
                track.parameter = purposes.parameter(tensor).map(String::from);
                self.places.insert(track.name.clone(), self.list.len());
                self.list.push(track);
            }
        }
    }

    /// `start` is the group's place in the series.
    fn measure(&mut self, group: &[Checkpoint], start: usize) -> Result<()> {
        let (mut runs, mut owners) = (Vec::<Vec<&Tensor>>::new(), Vec::new());
        for (place, track) in self.list.iter().enumerate() {
            let mut shape_before = None;
            for (input, checkpoint) in (start..).zip(group) {
                let version = checkpoint.get(&track.name).filter(|tensor| Stats::exist_for(tensor));
                if let Some(tensor) = version {
                    match runs.last_mut() {
                        Some(run) if shape_before == Some(tensor.shape()) => run.push(tensor),
                        _ => runs.push([tensor].into()),
                    }
                    owners.push((place, input));
                }
                shape_before = version.map(Tensor::shape);
            }
        }
        for ((place, input), point) in owners.into_iter().zip(follow(&runs)?) {
            // The group before has measured its last checkpoint, with the change.
            self.list[place].points[input].get_or_insert(point);
        }
        Ok(())
    }
}
