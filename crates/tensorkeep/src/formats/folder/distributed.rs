//! `torch.distributed.checkpoint`: a pickled `.metadata`, and chunks that are each a PyTorch zip inside a larger file.

use std::sync::Arc;

use hashbrown::HashMap;
use once_cell::race::OnceBox;

use crate::{
    base::{Convention, DType, Error, Result, budget, malformed, shape, unsupported},
    checkpoint::{Checkpoint, Value},
    formats::{
        Format, Opening,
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
    let pickle =
        pickle::load(&mut Cursor::new(folder.require(".metadata")?), &mut budget!(opening.limits, index_bytes))?;
    let metadata = Metadata(&pickle);
    let places = metadata.places(folder)?;
    let paths =
        metadata.field(pickle.root, "planner_data").ok().and_then(|paths| pickle.entries(paths)).unwrap_or_default();
    let paths: HashMap<_, _> =
        paths.iter().filter_map(|&(name, path)| pickle.text(name).zip(pickle.items(path))).collect();

    let mut checkpoint = Checkpoint::new();
    for &(name, item) in metadata.dict(pickle.root, "state_dict_metadata")?.iter() {
        let name = pickle.text(name).ok_or_else(bad_metadata)?;
        let place = |corner: &[usize]| {
            places.get(&(name, corner.into())).ok_or_else(|| malformed!("its chunk at {corner:?} is missing"))
        };
        let mut add = || match metadata.field(item, "chunks") {
            Ok(_) => opening.add(&mut checkpoint, metadata.tensor(item, &place, opening)?.named(name)),
            // Anything but a tensor is saved whole, as a checkpoint of its own.
            Err(_) => {
                let value = opening.absorb(&mut checkpoint, name, open_chunk(place(&[])?, opening)?)?;
                metadata.put(&mut checkpoint.values, name, paths.get(name).copied(), value, opening)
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
        self.state(object).and_then(|state| self.0.entry(state, name)).ok_or_else(bad_metadata)
    }

    fn get<T>(&self, object: Id, name: &str, convert: impl Fn(&'a Pickle, Id) -> Option<T>) -> Result<T> {
        convert(self.0, self.field(object, name)?).ok_or_else(bad_metadata)
    }

    fn dict(&self, object: Id, name: &str) -> Result<std::borrow::Cow<'a, [(Id, Id)]>> {
        self.get(object, name, Pickle::entries)
    }

    fn places(&self, folder: &dyn Folder) -> Result<Places<'a>> {
        let (mut files, mut places) = (HashMap::new(), Places::new());
        for &(index, info) in self.dict(self.0.root, "storage_data")?.iter() {
            if self.get(info, "transform_descriptors", Pickle::items).is_ok_and(|transforms| !transforms.is_empty()) {
                return Err(unsupported!("its chunks are compressed or encrypted; save it without extensions"));
            }
            let path = self.get(info, "relative_path", Pickle::text)?;
            if !files.contains_key(path) {
                files.insert(path, folder.require(path)?);
            }
            let (file, offset, len) =
                (&files[path], self.get(info, "offset", Pickle::size::<u64>)?, self.get(info, "length", Pickle::size)?);
            file.require(offset.saturating_add(len)).map_err(|error| error.in_file(file.name()))?;
            let corner = self.get(index, "offset", Pickle::sizes).unwrap_or_default();
            places.insert((self.get(index, "fqn", Pickle::text)?, corner), file.slice(offset, len)?);
        }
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
        let dtype = pytorch::dtype(self.0, first.map_or_else(|| self.field(properties, "dtype"), Ok)?)?;
        if dtype.is_packed() {
            return Err(unsupported!("{dtype} values can't be put together from chunks"));
        }
        let shape: Box<[usize]> = self.get(item, "size", Pickle::sizes)?;
        shape::byte_len(dtype, &shape)?;

        let mut tiles = Vec::new();
        for &chunk in self.get(item, "chunks", Pickle::items)? {
            let (corner, extent): (Box<[usize]>, _) =
                (self.get(chunk, "offsets", Pickle::sizes)?, self.get(chunk, "sizes", Pickle::sizes)?);
            if shape::byte_len(dtype, &extent)? > 0 {
                let chunk = Chunk {
                    file: place(&corner)?.clone(),
                    opening: *opening,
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
        check_cover(&shape, &mut tiles)?;
        Tensor::tiled(dtype, shape, tiles)
    }

    /// Puts a value back where it was before the state dict was flattened.
    fn put(
        &self,
        mut node: &mut Value,
        name: &str,
        path: Option<&[Id]>,
        value: Value,
        opening: &Opening,
    ) -> Result<()> {
        let Some(path) = path else {
            node.push_entry(name, value);
            return Ok(());
        };
        opening.limits.check_nesting(path.len())?;
        for &part in path {
            // An index beyond the pickle's own size can't be of a real list.
            node = match (self.0.size::<usize>(part).filter(|&index| index < self.0.len()), self.0.text(part)) {
                (Some(index), _) => node.item_mut(index),
                (_, key) => key.and_then(|key| node.entry_mut(key)),
            }
            .ok_or_else(bad_metadata)?;
        }
        *node = value;
        Ok(())
    }
}

/// Checks that every element lies in exactly one tile.
fn check_cover(shape: &[usize], tiles: &mut Vec<Tile>) -> Result<()> {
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
    opening: Opening,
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
        self.opened.get_or_try_init(|| match open_chunk(&self.file, &self.opening)?.tensors() {
            [tensor] if tensor.dtype == self.dtype && tensor.shape == self.shape => Ok(tensor.clone().into()),
            _ => Err(malformed!("a chunk is not what `.metadata` says it is").in_file(self.file.name())),
        })
    }
}
