//! A `torch.save` from each rank, of a state dict whose tensors are `DTensor`s or `ShardedTensor`s, as FSDP's are.

use std::{mem, sync::LazyLock};

use hashbrown::{HashMap, HashSet};
use regex::Regex;
use tensorkeep_core::{
    base::{IndexMap, Result, Warning, allocation, malformed},
    tensor::{Body, Content, Tensor},
};

use super::{
    files::RankFiles,
    share::{self, Held, Share},
    tiles::Tiling,
};
use crate::{
    Contents, Format, Opening, ROOT_TENSOR, Value,
    common::cost,
    folder::search::{Candidate, Listing, pattern},
    pieces::is_distributed_class,
};

static FILE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)^(.*(?:rank|shard)[-_]?)([0-9]+)(.*\.(?:pt|pth|bin|ckpt))$"));
/// What is saved beside a model in the same way.
static TRAINER_STATE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)optim|extra_state|scheduler|rng|dataloader"));
static STATED_COUNT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)(?:world_size_|[-_]of[-_])([0-9]+)"));

pub(crate) fn find<'a>(listing: &'a Listing<'a>) -> Result<Vec<Candidate<'a>>> {
    let names = listing.names.iter().map(String::as_str).filter(|name| !name.starts_with('.'));
    let is_trainer_state = |set: &RankFiles<'_>| TRAINER_STATE.is_match(&set.name(0));
    let (mut others, mut models): (Vec<_>, Vec<_>) =
        RankFiles::sets(names, &FILE).into_iter().partition(is_trainer_state);
    if models.is_empty() {
        models = mem::take(&mut others);
    }

    let mut candidates = Vec::new();
    for files in models {
        // Names alone don't tell these from whole checkpoints that are numbered.
        let Some(name) = files.names().next() else { continue };
        let first = match listing.open(name) {
            Ok(first) if first.origin.python_classes.iter().any(|class| is_distributed_class(class)) => first,
            _ => continue,
        };
        let members: Vec<_> = files.names().chain(others.iter().flat_map(RankFiles::names)).collect();
        candidates.push(Candidate::new(name, move || read(listing, &files, first)).with_members(members));
    }
    Ok(candidates)
}

fn read(listing: &Listing<'_>, files: &RankFiles<'_>, first: Contents) -> Result<Contents> {
    let name = files.name(0);
    files.require(STATED_COUNT.captures(&name).and_then(|found| found[1].parse().ok()).unwrap_or(1))?;

    let mut gathered = Gathered::default();
    let mut whole = gathered.add(first)?;
    for name in files.names().skip(1) {
        whole.origin.add_classes(&gathered.add_further(listing, name)?.origin);
    }
    files.require(gathered.ranks)?;

    let mut unequal = Vec::new();
    for (name, item) in gathered.items {
        let joined = item.join(listing.opening, files).map_err(|error| error.at_tensor(&name))?;
        if joined.copies_differ {
            unequal.push(name.clone());
        }
        listing.opening.add(&mut whole, joined.tensor.named(name))?;
    }
    let (buffers, weights): (Vec<_>, Vec<_>) = unequal.into_iter().partition(|name| is_each_ranks_own(name));
    if let Some(first) = weights.first() {
        whole.warn(Warning::RanksDisagree { first: first.clone(), count: weights.len() });
    }
    if let Some(first) = buffers.first() {
        whole.warn(Warning::RankBuffersDiffer { first: first.clone(), count: buffers.len() });
    }
    whole.set_format(Format::PyTorchRanks);
    Ok(whole)
}

/// No rank is meant to agree with another on these.
fn is_each_ranks_own(name: &str) -> bool {
    let is_own = |part: &str| ["running_", "rng", "random_state"].iter().any(|start| part.starts_with(start));
    name.split('.').any(|part| is_own(part) || part.ends_with("rng_state") || part == "num_batches_tracked")
}

/// What the ranks so far hold of each tensor.
#[derive(Default)]
struct Gathered {
    items: IndexMap<String, Item>,
    /// How many ranks the shares say that there are.
    ranks: usize,
}

#[derive(Default)]
struct Item {
    shares: Vec<Share>,
    /// From the ranks that have it as an ordinary tensor.
    copies: Vec<Tensor>,
}

struct Joined {
    tensor: Tensor,
    /// Whether ranks that should hold the same values don't.
    copies_differ: bool,
}

impl Gathered {
    /// Adds a rank of which only the tensors are kept. The rest is refunded, or a thousand ranks would pass the limits.
    fn add_further(&mut self, listing: &Listing<'_>, name: &str) -> Result<Contents> {
        /// A real rank's file parses to some 20 times its size, if it holds hardly any weights.
        const REFUNDED_A_BYTE: u64 = 64;

        let Opening { index, repeated, .. } = listing.opening;
        let (index_before, repeated_before) = (index.spent(), repeated.spent());
        let file = listing.open(name)?;
        let most = listing.folder.require(name)?.len().saturating_mul(REFUNDED_A_BYTE);
        let tensors = file.tensors().iter().map(|tensor| cost::tensor(tensor) + cost::STORAGE);
        let classes = file.origin.python_classes.iter().map(|class| 2 * allocation(class.len() as u64));
        let kept: u64 = tensors.chain(classes).sum();
        index.refund((index.spent() - index_before).saturating_sub(kept).min(most));
        repeated.refund((repeated.spent() - repeated_before).min(most));
        self.add(file)
    }

    /// Takes the tensors of a rank's file, and returns the rest of it.
    fn add(&mut self, file: Contents) -> Result<Contents> {
        let mut rest = file.emptied();
        rest.origin.other_members.clear();
        let mut objects = Vec::new();
        take_distributed(&mut rest.values, "", &mut objects);

        // Names keep the order of the file, in which a distributed tensor stands where its inner tensors do.
        let paths: HashSet<&str> = objects.iter().map(|(path, _)| path.as_str()).collect();
        for tensor in file.tensors() {
            match enclosing(tensor.name(), &paths) {
                Some(path) => drop(self.item(path)),
                None => self.item(tensor.name()).copies.push(tensor.clone()),
            }
        }
        for (path, object) in &objects {
            let share = Share::read(&file, path, object).map_err(|error| file.blame(error.at_tensor(path)))?;
            self.ranks = self.ranks.max(share.ranks);
            self.item(path).shares.push(share);
        }
        Ok(rest)
    }

    fn item(&mut self, path: &str) -> &mut Item {
        self.items.entry(if path.is_empty() { ROOT_TENSOR } else { path }.into()).or_default()
    }
}

/// The one of `paths` that `name` lies under.
fn enclosing<'a>(name: &'a str, paths: &HashSet<&str>) -> Option<&'a str> {
    /// `w._spec.mesh._root_mesh._flatten_mapping.dp._rank_map` is as deep as they go, but for meshes of meshes.
    const DEEPEST: usize = 16;
    let outer = name.rmatch_indices('.').map(|(dot, _)| &name[..dot]).take(DEEPEST);
    outer.chain([""]).find(|path| paths.contains(path))
}

/// Moves the distributed tensors out of the tree, as if they were plain ones. Returns whether nothing is left of it.
fn take_distributed(value: &mut Value, path: &str, taken: &mut Vec<(String, Value)>) -> bool {
    let child_path = |key: &str| if path.is_empty() { key.into() } else { format!("{path}.{key}") };
    let count_before = taken.len();
    let is_empty = match value {
        Value::Object { class, .. } if is_distributed_class(class) => {
            taken.push((path.into(), mem::take(value)));
            true
        }
        Value::Object { content, .. } => take_distributed(content, path, taken),
        Value::Map(entries) => {
            entries.retain_mut(|(key, child)| !take_distributed(child, &child_path(key), taken));
            entries.is_empty()
        }
        Value::List(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                take_distributed(item, &child_path(&index.to_string()), taken);
            }
            items.iter().all(Value::is_empty)
        }
        _ => false,
    };
    is_empty && taken.len() > count_before
}

impl Item {
    fn join(self, opening: &Opening, files: &RankFiles<'_>) -> Result<Joined> {
        let Some(shape) = self.shares.first().map(|share| share.shape.clone()) else {
            let first = self.copies.first().ok_or_else(|| malformed!("no rank holds any of it"))?;
            let copies_differ = self.copies.iter().any(|copy| differ(first, copy));
            return Ok(Joined { tensor: first.clone(), copies_differ });
        };
        if !self.copies.is_empty() || self.shares.iter().any(|share| share.shape != shape) {
            return Err(malformed!("its ranks disagree on its shape, so the folder mixes files of different saves"));
        }

        let (mut boxes, mut on_mesh) = (Vec::new(), Vec::new());
        for share in &self.shares {
            match &share.held {
                Held::Boxes(held) => boxes.extend(held.iter().map(|(corner, tensor)| (corner.clone(), tensor))),
                Held::OnMesh(held) => on_mesh.push(&**held),
            }
        }
        boxes.extend(share::corners(&on_mesh)?.into_iter().zip(on_mesh.iter().map(|held| &held.tensor)));

        let missing_rank = || files.missing(files.count());
        let mut tiling = Tiling::new(boxes.first().ok_or_else(missing_rank)?.1.dtype, shape)?;
        let mut first_at = HashMap::new();
        let mut copies_differ = false;
        for (corner, tensor) in boxes.into_iter().filter(|(_, tensor)| tensor.element_count() > 0) {
            copies_differ |= differ(first_at.entry(corner.clone()).or_insert(tensor), tensor);
            tiling.add(corner, tensor.clone(), &opening.index)?;
        }
        Ok(Joined { tensor: tiling.finish(&opening.index, |_| missing_rank())?, copies_differ })
    }
}

/// Whether two tensors are known to differ, without reading them.
fn differ(first: &Tensor, second: &Tensor) -> bool {
    let crc_of_values = |tensor: &Tensor| match &tensor.body {
        Body::View(view) if view.is_plain(&tensor.shape) && view.storage.len() == tensor.byte_len() => {
            let Content::Stored { crc, .. } = view.storage.content else { return None };
            crc
        }
        _ => None,
    };
    let crcs = crc_of_values(first).zip(crc_of_values(second));
    first.dtype != second.dtype || first.shape != second.shape || crcs.is_some_and(|(first, second)| first != second)
}
