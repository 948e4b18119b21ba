//! DeepSpeed's ZeRO checkpoints, as the model that its `zero_to_fp32.py` makes of them.
//!
//! The optimizer has the weights in full precision, as flat vectors of which each rank saves its part. The file of
//! model states says which parameters lie in them, and holds the buffers and the frozen parameters.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;
use tensorkeep_core::{
    base::{Axes, Convention, DType, IndexMap, Remedy, Result, malformed, shape, unsupported},
    tensor::{Body, Tensor, Tile},
};

use super::{files::RankFiles, share::sizes};
use crate::{
    Contents, Format, Opening, Value,
    folder::{
        choose,
        search::{Candidate, Listing, pattern},
    },
};

const LATEST: &str = "latest";
/// The model states of stages 1 and 2. In stage 3 each rank has its own.
const MODEL_STATES: &str = "mp_rank_00_model_states.pt";
/// The entries of the model states that say how the weights were divided.
const BOOKKEEPING: [&str; 7] = [
    "module",
    "optimizer",
    "buffer_names",
    "param_shapes",
    "frozen_param_shapes",
    "frozen_param_fragments",
    "shared_params",
];

static RANK_FILE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^((?:bf16_)?zero_pp_rank_)([0-9]+)(_?mp_rank_00_(?:optim|model)_states\.pt)$"));
/// What tensor parallelism, pipeline parallelism and experts add.
static OTHER_DIVISION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(mp_rank_0*[1-9][0-9]*_\w+|^layer_[0-9].*|^expp_rank_.*)_states\.pt$"));

pub(crate) fn find<'a>(listing: &'a Listing<'a>) -> Result<Vec<Candidate<'a>>> {
    let sets = RankFiles::sets(listing.names.iter().map(String::as_str), &RANK_FILE);
    let Some(name) = sets.first().map(|set| set.name(0)) else { return Ok(Vec::new()) };
    let members = listing.names.iter().filter(|name| name.ends_with("_states.pt"));
    Ok(vec![Candidate::new(name, move || read(listing, &sets)).with_members(members)])
}

/// The step that a run's folder names as its latest.
pub(crate) fn find_latest<'a>(listing: &'a Listing<'a>) -> Result<Vec<Candidate<'a>>> {
    let Some(step) = listing.read_line(LATEST)? else { return Ok(Vec::new()) };
    Ok(vec![Candidate::new(LATEST, move || choose::read_subfolder(listing, &step))])
}

fn read(listing: &Listing<'_>, sets: &[RankFiles<'_>]) -> Result<Contents> {
    if let Some(name) = listing.names.iter().find(|name| OTHER_DIVISION.is_match(name)) {
        return Err(unsupported!(
            "`{name}` shows that the model is also divided by tensors, layers or experts, in a way that only its own \
             code knows; join it with DeepSpeed's `ds_to_universal.py`"
        ));
    }
    let of_kind = |kind| sets.iter().find(|set| set.end.ends_with(kind));
    let optimizer_files = of_kind("optim_states.pt").ok_or_else(|| {
        malformed!(
            "the files `*_optim_states.pt`, which hold the weights of a ZeRO checkpoint, are missing for all ranks"
        )
    })?;
    let masters = Masters::read(listing, optimizer_files)?;
    let model_files = of_kind("model_states.pt");
    let model = match model_files {
        Some(files) if !listing.has(MODEL_STATES) => {
            files.require(1)?;
            listing.open(&files.name(0))?
        }
        _ => listing.open(MODEL_STATES)?,
    };
    let model = ModelStates(model);
    model.refuse_experts()?;

    let mut weights = Weights { by_name: IndexMap::default(), opening: listing.opening };
    weights.add_buffers(&model)?;
    if masters.is_stage_3 {
        weights.add_from_every_rank(&model.groups()?.concat(), &masters)?;
        if let Some(files) = model_files {
            weights.add_frozen_from_every_rank(&model, listing, files, masters.by_rank.len())?;
        }
    } else {
        weights.add_end_to_end(&model.groups()?, &masters)?;
        weights.add_frozen(&model)?;
    }
    weights.into_checkpoint(model, masters.is_stage_3)
}

/// The optimizer's flat copies of the weights.
struct Masters {
    is_stage_3: bool,
    /// Each rank's part of each group of parameters.
    by_rank: Vec<Vec<Tensor>>,
    /// How many unused elements follow each parameter of each group.
    paddings: Vec<Vec<usize>>,
}

impl Masters {
    fn read(listing: &Listing<'_>, files: &RankFiles<'_>) -> Result<Self> {
        files.require(1)?;
        let mut masters = Self { is_stage_3: false, by_rank: Vec::new(), paddings: Vec::new() };
        for name in files.names() {
            let file = listing.open(name)?;
            let state = |key: &str| file.values.get(&format!("optimizer_state_dict.{key}"));
            let count = state("partition_count").and_then(rank_count);
            let count = count.ok_or_else(|| file.blame(malformed!("it doesn't say how many ranks there are")))?;
            files.require(count)?;
            if count != files.count() {
                let mix = malformed!("it is of a run on {count} ranks, and the folder has {}", files.count());
                return Err(file.blame(mix));
            }

            let of_stage_3 = numbered(&file, "optimizer_state_dict.fp32_flat_groups");
            masters.is_stage_3 = !of_stage_3.is_empty();
            let of_earlier_stages = || numbered(&file, "optimizer_state_dict.single_partition_of_fp32_groups");
            let groups = if masters.is_stage_3 { of_stage_3 } else { of_earlier_stages() };
            let is_like_the_first = masters.by_rank.first().is_none_or(|first| first.len() == groups.len());
            if groups.is_empty() || !is_like_the_first || groups.iter().any(|group| group.shape.len() != 1) {
                return Err(file.blame(malformed!("it lacks its part of the weights")));
            }
            masters.by_rank.push(groups);
            if let Some(paddings) = state("param_alignment_paddings") {
                masters.paddings = paddings.deserialize::<Option<_>>()?.unwrap_or_default();
            }
        }
        Ok(masters)
    }
}

/// It is one number, or one for each group.
fn rank_count(value: &Value) -> Option<usize> {
    value.deserialize().ok().or_else(|| sizes(value)?.into_iter().max())
}

/// The tensors of the list at `path`.
fn numbered(file: &Contents, path: &str) -> Vec<Tensor> {
    (0..).map_while(|index| file.get(&format!("{path}.{index}")).cloned()).collect()
}

#[derive(Clone)]
struct Parameter<'a> {
    name: &'a str,
    shape: Axes<usize>,
    count: usize,
}

struct ModelStates(Contents);

impl ModelStates {
    /// The trained parameters, in the order in which they lie in each group.
    fn groups(&self) -> Result<Vec<Vec<Parameter<'_>>>> {
        match self.0.values.get("param_shapes") {
            Some(Value::List(groups)) => groups.iter().map(|group| self.parameters(group)).collect(),
            _ => Err(self.0.blame(unsupported!("it has no list `param_shapes`; use the `zero_to_fp32.py` beside it"))),
        }
    }

    fn frozen(&self) -> Result<Vec<Parameter<'_>>> {
        self.0.values.get("frozen_param_shapes").map_or(Ok(Vec::new()), |shapes| self.parameters(shapes))
    }

    fn parameters<'a>(&self, shapes: &'a Value) -> Result<Vec<Parameter<'a>>> {
        let Value::Map(entries) = shapes.content() else { return Ok(Vec::new()) };
        let parameter = |(name, shape): &'a (String, Value)| {
            let shape = sizes(shape).ok_or_else(|| self.0.blame(malformed!("it has no shape").at_tensor(name)))?;
            Ok(Parameter { name, count: shape::byte_len(DType::U8, &shape)?, shape })
        };
        entries.iter().map(parameter).collect()
    }

    fn frozen_fragment(&self, name: &str) -> Result<&Tensor> {
        let fragment = self.0.get(&format!("frozen_param_fragments.{name}"));
        fragment.ok_or_else(|| self.0.blame(malformed!("this frozen parameter is missing").at_tensor(name)))
    }

    /// The model's `state_dict()`. In stage 3 its parameters are empty.
    fn module(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.0.tensors().iter().filter_map(|tensor| Some((tensor.name().strip_prefix("module.")?, tensor)))
    }

    /// Experts are divided among fewer ranks than the rest.
    fn refuse_experts(&self) -> Result<()> {
        if self.0.values.children().any(|(key, value)| key.ends_with("autoep_layers") && !value.is_empty()) {
            return Err(unsupported!("its experts are divided in their own way; join it with `ds_to_universal.py`"));
        }
        Ok(())
    }
}

/// The model's tensors, as they are found.
struct Weights<'a> {
    by_name: IndexMap<String, Tensor>,
    opening: &'a Opening,
}

impl Weights<'_> {
    fn add_buffers(&mut self, model: &ModelStates) -> Result<()> {
        let names: Vec<&str> = model.0.values.get("buffer_names").map_or(Ok(Vec::new()), Value::deserialize)?;
        for name in names {
            // Those that are not persistent are listed, and not saved.
            let Some(buffer) = model.0.get(&format!("module.{name}")).cloned() else { continue };
            let buffer = if buffer.dtype.is_float() { buffer.cast(DType::F32)? } else { buffer };
            self.by_name.insert(name.into(), buffer);
        }
        Ok(())
    }

    /// In stages 1 and 2, a group's parameters lie end to end, and that vector is divided among the ranks.
    fn add_end_to_end(&mut self, groups: &[Vec<Parameter<'_>>], masters: &Masters) -> Result<()> {
        if groups.len() != masters.by_rank[0].len() {
            return Err(mismatch());
        }
        for (number, parameters) in groups.iter().enumerate() {
            let parts: Vec<_> = masters.by_rank.iter().map(|groups| groups[number].clone()).collect();
            let flat = Tensor::join(&parts, 0)?;
            let mut paddings = masters.paddings.get(number).into_iter().flatten();
            let mut start: usize = 0;
            for parameter in parameters {
                let end = start.saturating_add(parameter.count);
                self.add(parameter, &flat, start..end, parts.len())?;
                start = end.saturating_add(*paddings.next().unwrap_or(&0));
            }
            let alignment = 2 * parts.len();
            if start.div_ceil(alignment) != flat.element_count().div_ceil(alignment) {
                return Err(mismatch());
            }
        }
        Ok(())
    }

    /// In stage 3, each parameter is divided among the ranks, and a rank's pieces lie end to end.
    fn add_from_every_rank(&mut self, parameters: &[Parameter<'_>], masters: &Masters) -> Result<()> {
        let flats = masters.by_rank.iter().map(|groups| Tensor::join(groups, 0)).collect::<Result<Vec<_>>>()?;
        let tiles = flats.len() * masters.by_rank[0].len();
        let mut start: usize = 0;
        for parameter in parameters {
            let end = start.saturating_add(parameter.count.div_ceil(flats.len()));
            self.opening.index.spend(tiles as u64)?;
            let pieces = flats.iter().map(|flat| cut(flat, start..end)).collect::<Result<Vec<_>>>()?;
            self.add(parameter, &Tensor::join(&pieces, 0)?, 0..parameter.count, pieces.len())?;
            start = end;
        }
        if flats.iter().any(|flat| flat.element_count() != start) {
            return Err(mismatch());
        }
        Ok(())
    }

    fn add_frozen(&mut self, model: &ModelStates) -> Result<()> {
        for parameter in model.frozen()? {
            self.by_name.insert(parameter.name.into(), model.frozen_fragment(parameter.name)?.clone());
        }
        Ok(())
    }

    fn add_frozen_from_every_rank(
        &mut self,
        model: &ModelStates,
        listing: &Listing<'_>,
        files: &RankFiles<'_>,
        ranks: usize,
    ) -> Result<()> {
        let frozen = model.frozen()?;
        if frozen.is_empty() {
            return Ok(());
        }
        files.require(ranks)?;
        let mut pieces = vec![Vec::new(); frozen.len()];
        for name in files.names().take(ranks) {
            let states = ModelStates(listing.open(name)?);
            if states.0.values.get("global_steps") != model.0.values.get("global_steps") {
                return Err(states.0.blame(malformed!(
                    "it is of another step than rank 0, so the folder mixes files of different saves"
                )));
            }
            for (parameter, pieces) in frozen.iter().zip(&mut pieces) {
                pieces.push(states.frozen_fragment(parameter.name)?.clone());
            }
        }
        for (parameter, pieces) in frozen.iter().zip(pieces) {
            self.add(parameter, &Tensor::join(&pieces, 0)?, 0..parameter.count, ranks)?;
        }
        Ok(())
    }

    /// Adds the parameter that lies in this range of `flat`, a vector made of so many tiles.
    fn add(&mut self, parameter: &Parameter<'_>, flat: &Tensor, range: Range<usize>, tiles: usize) -> Result<()> {
        self.opening.index.spend((tiles * size_of::<Tile>()) as u64)?;
        let tensor = cut(flat, range).and_then(|values| values.reshape(parameter.shape.clone()));
        self.by_name.insert(parameter.name.into(), tensor.map_err(|error| error.at_tensor(parameter.name))?);
        Ok(())
    }

    /// Adds the tied names, and puts the tensors in the model's own order.
    fn into_checkpoint(mut self, model: ModelStates, is_stage_3: bool) -> Result<Contents> {
        let stored = self.by_name.values().map(Tensor::byte_len).fold(0, u64::saturating_add);
        for (alias, original) in model.0.values.get("shared_params").into_iter().flat_map(Value::children) {
            if let Value::Text(original) = original
                && let Some(tensor) = self.by_name.get(original).cloned()
            {
                self.by_name.insert(alias.into_owned(), tensor);
            }
        }
        self.opening.check_expansion(self.by_name.values(), stored)?;

        let mut whole = model.0.emptied();
        for (name, saved) in model.module() {
            // Stage 1 and early releases don't list frozen parameters, which then are in the model states or nowhere.
            let tensor = match self.by_name.get(name) {
                Some(tensor) => tensor.clone(),
                None if is_stage_3 && saved.element_count() == 0 => {
                    let lost = unsupported!("DeepSpeed saved no values for it").with_remedy(Remedy::Drop);
                    Tensor::new(saved.dtype, saved.shape.clone(), Body::Unreadable(lost))
                }
                None => saved.clone(),
            };
            self.opening.add(&mut whole, tensor.named(name))?;
        }
        for (name, tensor) in self.by_name {
            if !whole.contains(&name) {
                self.opening.add(&mut whole, tensor.named(name))?;
            }
        }
        if let Value::Map(entries) = &mut whole.values {
            entries.retain(|(key, _)| !BOOKKEEPING.contains(&key.as_str()));
        }
        whole.convention = Some(Convention::PyTorch);
        whole.set_format(Format::DeepSpeed);
        Ok(whole)
    }
}

/// A range of a vector. One that lies in a single tile is a plain view of it, which is faster to rearrange.
fn cut(flat: &Tensor, range: Range<usize>) -> Result<Tensor> {
    let part = flat.slice(0, range).map_err(|_| mismatch())?;
    match &part.body {
        Body::Tiles(tiles) if tiles.len() == 1 => Ok(tiles[0].tensor.clone()),
        _ => Ok(part),
    }
}

fn mismatch() -> tensorkeep_core::base::Error {
    malformed!("the ranks' weights don't add up to the parameters that the model states list")
}
