//! `torch.distributed.checkpoint`: a pickled `.metadata`, and chunks that are each a PyTorch zip inside a larger file.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use once_cell::race::OnceBox;

use super::nest::{Nest, Place};
use crate::{
    base::{Budget, Convention, DType, Error, ErrorKind, Limits, Result, malformed, shape, unsupported},
    checkpoint::Checkpoint,
    formats::{
        Format, Opening,
        common::cost,
        containers::{
            pickle::{self, Id, Pickle},
            zip::Archive,
        },
        pytorch,
    },
    io::{Cursor, Folder, Window},
    tensor::{Content, Deferred, Storage, Tensor, Tile},
};

pub(crate) fn read(folder: &dyn Folder, opening: &Opening) -> Result<Checkpoint> {
    let pickle = pickle::load(&mut Cursor::new(folder.require(".metadata")?), &opening.index)?;
    let metadata = Metadata(&pickle);
    let places = metadata.places(folder, opening)?;
    let paths =
        metadata.field(pickle.root, "planner_data").ok().and_then(|paths| pickle.entries(paths)).unwrap_or_default();
    let paths: HashMap<_, _> =
        paths.iter().filter_map(|&(name, path)| pickle.word(name).zip(pickle.items(path))).collect();

    let (mut checkpoint, mut nest) = (Checkpoint::new(), Nest::default());
    let mut opened = HashSet::new();
    for &(name, item) in metadata.dict(pickle.root, "state_dict_metadata")?.iter() {
        let name = pickle.text(name).ok_or_else(bad_metadata)?;
        opening.index.spend(name.len() as u64)?;
        let place = |corner: &[usize]| {
            places.get(&(name, corner.into())).ok_or_else(|| malformed!("its chunk at {corner:?} is missing"))
        };
        let mut add = || match metadata.field(item, "chunks") {
            Ok(_) => opening.add(&mut checkpoint, metadata.tensor(item, &place, opening)?.named(name)),
            // Anything but a tensor is saved whole, as a checkpoint of its own.
            Err(_) => {
                let chunk = place(&[])?;
                if !opened.insert(name) {
                    return Err(ErrorKind::DuplicateName.into());
                }
                let value = opening.absorb(&mut checkpoint, name, open_chunk(chunk, opening)?)?;
                match paths.get(name) {
                    Some(path) => {
                        nest.put(&mut checkpoint.values, &metadata.path(path, opening)?, value, &opening.index)
                    }
                    None => nest.put(&mut checkpoint.values, &[Place::Key(name)], value, &opening.index),
                }
            }
        };
        add().map_err(|error| error.at_tensor(name))?;
    }
    opening.check_expansion(checkpoint.tensors(), places.values().map(Window::len).fold(0, u64::saturating_add))?;
    checkpoint.convention = Some(Convention::PyTorch);
    checkpoint.set_format(Format::PyTorchDistributed);
    Ok(checkpoint)
}

fn open_chunk(file: &Window, opening: &Opening) -> Result<Checkpoint> {
    let chunk = Archive::open(file, opening).and_then(|archive| pytorch::read_zip(&archive, opening));
    chunk.map_err(|error| error.in_file(file.name()))
}

fn bad_metadata() -> Error {
    malformed!("its `.metadata` is not that of a distributed checkpoint")
}

/// The bytes of each chunk, by its item's name and its corner.
type Places<'a> = HashMap<(&'a str, Box<[usize]>), Window>;

struct Metadata<'a>(&'a Pickle);

impl<'a> Metadata<'a> {
    fn state(&self, object: Id) -> Option<Id> {
        self.0.object(object)?.contents.state
    }

    fn field(&self, object: Id, name: &str) -> Result<Id> {
        /// Far more than any of these classes has. A file could have all its objects search one long dict.
        const MOST_FIELDS: usize = 64;
        let state = self.state(object).and_then(|state| self.0.object(state)).ok_or_else(bad_metadata)?;
        let mut fields = state.contents.entries.iter().take(MOST_FIELDS);
        fields.find(|&&(key, _)| self.0.text(key) == Some(name)).map(|&(_, value)| value).ok_or_else(bad_metadata)
    }

    fn get<T>(&self, object: Id, name: &str, convert: impl Fn(&'a Pickle, Id) -> Option<T>) -> Result<T> {
        convert(self.0, self.field(object, name)?).ok_or_else(bad_metadata)
    }

    fn dict(&self, object: Id, name: &str) -> Result<std::borrow::Cow<'a, [(Id, Id)]>> {
        self.get(object, name, Pickle::entries)
    }

    fn places(&self, folder: &dyn Folder, opening: &Opening) -> Result<Places<'a>> {
        let (mut files, mut places) = (HashMap::new(), Places::new());
        for &(index, info) in self.dict(self.0.root, "storage_data")?.iter() {
            if self.get(info, "transform_descriptors", Pickle::items).is_ok_and(|transforms| !transforms.is_empty()) {
                return Err(unsupported!("its chunks are compressed or encrypted; save it without extensions"));
            }
            let path = self.get(info, "relative_path", Pickle::word)?;
            if !files.contains_key(path) {
                files.insert(path, folder.require(path)?);
            }
            let (file, offset, len) =
                (&files[path], self.get(info, "offset", Pickle::size::<u64>)?, self.get(info, "length", Pickle::size)?);
            file.require(offset.saturating_add(len)).map_err(|error| error.in_file(file.name()))?;
            let corner = self.get(index, "offset", Pickle::sizes).unwrap_or_default();
            let name = self.get(index, "fqn", Pickle::text)?;
            opening.index.spend((name.len() + size_of_val::<[usize]>(&corner)) as u64 + cost::STORAGE)?;
            places.insert((name, corner), file.slice(offset, len)?);
        }
        // Chunks that share their bytes are parsed and read once for each.
        let total = |windows: &mut dyn Iterator<Item = &Window>| windows.map(Window::len).fold(0, u64::saturating_add);
        opening.repeated.spend(total(&mut places.values()).saturating_sub(total(&mut files.values())))?;
        Ok(places)
    }

    fn tensor<'w>(
        &self,
        item: Id,
        place: &impl Fn(&[usize]) -> Result<&'w Window>,
        opening: &Opening,
    ) -> Result<Tensor> {
        // The properties are a tuple that starts with the type, or in early releases a dict.
        let properties = self.field(item, "properties")?;
        let first = self.state(properties).and_then(|state| self.0.tuple(state)?.first().copied());
        let type_id = first.map_or_else(|| self.field(properties, "dtype"), Ok)?;
        let shape: Box<[usize]> = self.get(item, "size", Pickle::sizes)?;
        let Some(dtype) = pytorch::known_dtype(self.0, type_id)? else {
            return Tensor::of_unknown_type(self.0.global(type_id).unwrap_or_default(), Tensor::no_bytes()?, shape);
        };
        if dtype.is_packed() {
            return Err(unsupported!("{dtype} values can't be put together from chunks"));
        }
        shape::byte_len(dtype, &shape)?;

        let mut tiles = Vec::new();
        for &chunk in self.get(item, "chunks", Pickle::items)? {
            let (corner, extent): (Box<[usize]>, _) =
                (self.get(chunk, "offsets", Pickle::sizes)?, self.get(chunk, "sizes", Pickle::sizes)?);
            let tile_len = size_of::<Tile>() + size_of::<Chunk>() + 4 * size_of_val::<[usize]>(&extent);
            opening.index.spend(tile_len as u64 + cost::STORAGE)?;
            if shape::byte_len(dtype, &extent)? > 0 {
                let chunk = Chunk {
                    file: place(&corner)?.clone(),
                    limits: opening.limits,
                    checksums: opening.checksums,
                    lenient: opening.lenient,
                    dtype,
                    shape: extent.clone(),
                    opened: OnceBox::new(),
                };
                tiles.push(Tile {
                    corner,
                    tensor: Tensor::dense(Storage::new(Content::Deferred(Arc::new(chunk))), dtype, extent)?,
                });
            }
        }
        check_cover(&shape, &mut tiles, &opening.index)?;
        Tensor::tiled(dtype, shape, tiles)
    }

    /// Where a value was before the state dict was flattened.
    fn path(&self, parts: &[Id], opening: &Opening) -> Result<Vec<Place<'a>>> {
        opening.limits.check_nesting(parts.len())?;
        let place = |&part: &Id| self.0.size(part).map(Place::Index).or_else(|| self.0.text(part).map(Place::Key));
        parts.iter().map(|part| place(part).ok_or_else(bad_metadata)).collect()
    }
}

/// Checks that every element lies in exactly one tile.
fn check_cover(shape: &[usize], tiles: &mut Vec<Tile>, budget: &Budget) -> Result<()> {
    let end = |tile: &Tile, axis: usize| tile.corner[axis].saturating_add(tile.tensor.shape[axis]);
    let axes = || 0..shape.len();
    let fits = |tile: &Tile| {
        tile.corner.len() == shape.len()
            && tile.tensor.shape.len() == shape.len()
            && axes().all(|axis| end(tile, axis) <= shape[axis])
    };
    if !tiles.iter().all(fits) {
        return Err(malformed!("a chunk lies outside the tensor"));
    }
    // Sorted along the axis that is cut finest, a tile can only overlap the few that start before it ends.
    let finest = axes().max_by_key(|&axis| tiles.first().map(|tile| shape[axis] / tile.tensor.shape[axis]));
    tiles.sort_by_key(|tile| (finest.map(|axis| tile.corner[axis]), tile.corner.clone()));
    tiles.dedup_by(|a, b| a.corner == b.corner && a.tensor.shape == b.tensor.shape);
    for (index, tile) in tiles.iter().enumerate() {
        let mut near =
            tiles[index + 1..].iter().take_while(|next| finest.is_none_or(|axis| next.corner[axis] < end(tile, axis)));
        budget.spend((near.clone().count() * shape.len()) as u64)?;
        if near
            .any(|next| axes().all(|axis| next.corner[axis] < end(tile, axis) && tile.corner[axis] < end(next, axis)))
        {
            return Err(malformed!("two of its chunks overlap"));
        }
    }
    match shape.iter().product::<usize>() - tiles.iter().map(|tile| tile.tensor.element_count()).sum::<usize>() {
        0 => Ok(()),
        gap => Err(malformed!("there is a gap in its chunks: {gap} elements are missing")),
    }
}

/// A chunk's own zip is opened only when its values are read.
struct Chunk {
    file: Window,
    limits: Limits,
    checksums: bool,
    lenient: bool,
    dtype: DType,
    shape: Box<[usize]>,
    opened: OnceBox<Tensor>,
}

impl Deferred for Chunk {
    fn byte_len(&self) -> u64 {
        self.shape.iter().product::<usize>() as u64 * self.dtype.width() as u64
    }

    fn announce(&self) {
        self.file.will_read(0, self.file.len());
    }

    fn tensor(&self) -> Result<&Tensor> {
        /// A chunk's index describes one tensor. Every chunk keeps its own, so none may take more than this.
        const LARGEST_INDEX: u64 = 64 << 10;
        self.opened.get_or_try_init(|| {
            let opening = Opening::new(self.limits, self.checksums, self.lenient);
            let chunk = open_chunk(&self.file, &opening)?;
            let is_expected = |tensor: &Tensor| tensor.dtype == self.dtype && tensor.shape == self.shape;
            match chunk.tensors() {
                [tensor] if is_expected(tensor) && opening.index.spent() <= LARGEST_INDEX => Ok(tensor.clone().into()),
                _ => Err(malformed!("a chunk is not what `.metadata` says it is").in_file(self.file.name())),
            }
        })
    }
}

pub(crate) const METADATA: &str = ".metadata";

pub(crate) fn find<'a>(listing: &'a super::search::Listing<'a>) -> Result<Vec<super::search::Candidate<'a>>> {
    if !listing.has(METADATA) {
        return Ok(Vec::new());
    }
    Ok(vec![super::search::Candidate::new(METADATA, || read(listing.folder, listing.opening))])
}
