//! The pickled `.metadata`, which lists each item, its chunks, and where their bytes lie.

use hashbrown::HashMap;
use tensorkeep_core::{
    base::{Axes, Error, Result, malformed, shape, unsupported},
    io::{Folder, Window},
    tensor::Tensor,
};

use super::chunk;
use crate::{
    Opening,
    common::cost,
    containers::pickle::{Id, Pickle},
    folder::{nest::Place, ranks::Tiling},
    pytorch,
};

/// The bytes of each chunk, by its item's name and its corner.
type Places<'a> = HashMap<(&'a str, Axes<usize>), Window>;

pub(super) struct Metadata<'a> {
    pickle: &'a Pickle,
    places: Places<'a>,
    /// Where each item was before the state dict was flattened.
    paths: HashMap<&'a str, &'a [Id]>,
}

/// An entry of the flattened state dict, as one file of metadata describes it.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub(super) name: &'a str,
    id: Id,
    metadata: &'a Metadata<'a>,
}

/// What is known of a tensor before its chunks are.
pub(super) enum Outline {
    Tiled(Tiling),
    OfUnknownType(Tensor),
}

impl<'a> Metadata<'a> {
    pub(super) fn new(pickle: &'a Pickle, folder: &dyn Folder, opening: &Opening) -> Result<Self> {
        let mut metadata = Self { pickle, places: Places::new(), paths: HashMap::new() };
        metadata.places = metadata.places(folder, opening)?;
        let paths = metadata.dict(pickle.root, "planner_data").unwrap_or_default();
        metadata.paths = paths.iter().filter_map(|&(name, path)| pickle.word(name).zip(pickle.items(path))).collect();
        Ok(metadata)
    }

    pub(super) fn items(&'a self, opening: &Opening) -> Result<Vec<Item<'a>>> {
        let item = |&(name, id): &(Id, Id)| {
            let name = self.pickle.text(name).ok_or_else(bad_metadata)?;
            opening.index.spend((name.len() + size_of::<Item<'_>>()) as u64)?;
            Ok(Item { name, id, metadata: self })
        };
        self.dict(self.pickle.root, "state_dict_metadata")?.iter().map(item).collect()
    }

    /// The size of all its chunks.
    pub(super) fn stored_len(&self) -> u64 {
        self.places.values().map(Window::len).fold(0, u64::saturating_add)
    }

    fn state(&self, object: Id) -> Option<Id> {
        self.pickle.object(object)?.contents.state
    }

    fn field(&self, object: Id, name: &str) -> Result<Id> {
        /// Far more than any of these classes has. A file could have all its objects search one long dict.
        const MOST_FIELDS: usize = 64;
        let state = self.state(object).and_then(|state| self.pickle.object(state)).ok_or_else(bad_metadata)?;
        let mut fields = state.contents.entries.iter().take(MOST_FIELDS);
        fields.find(|&&(key, _)| self.pickle.text(key) == Some(name)).map(|&(_, value)| value).ok_or_else(bad_metadata)
    }

    fn get<T>(&self, object: Id, name: &str, convert: impl Fn(&'a Pickle, Id) -> Option<T>) -> Result<T> {
        convert(self.pickle, self.field(object, name)?).ok_or_else(bad_metadata)
    }

    fn dict(&self, object: Id, name: &str) -> Result<std::borrow::Cow<'a, [(Id, Id)]>> {
        self.get(object, name, Pickle::entries)
    }

    fn places(&self, folder: &dyn Folder, opening: &Opening) -> Result<Places<'a>> {
        let (mut files, mut places) = (HashMap::new(), Places::new());
        for &(index, info) in self.dict(self.pickle.root, "storage_data")?.iter() {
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
}

impl<'a> Item<'a> {
    pub(super) fn is_tensor(&self) -> bool {
        self.metadata.field(self.id, "chunks").is_ok()
    }

    /// The bytes of its chunk that starts at `corner`. An item that is no tensor has one chunk, with an empty corner.
    pub(super) fn chunk(&self, corner: &[usize]) -> Result<&'a Window> {
        let place = self.metadata.places.get(&(self.name, corner.into()));
        place.ok_or_else(|| malformed!("its chunk at {corner:?} is missing"))
    }

    pub(super) fn outline(&self) -> Result<Outline> {
        let Metadata { pickle, .. } = self.metadata;
        // The properties are a tuple that starts with the type, or in early releases a dict.
        let properties = self.metadata.field(self.id, "properties")?;
        let first = self.metadata.state(properties).and_then(|state| pickle.tuple(state)?.first().copied());
        let type_id = first.map_or_else(|| self.metadata.field(properties, "dtype"), Ok)?;
        let shape = self.metadata.get(self.id, "size", Pickle::sizes)?;
        match pytorch::known_dtype(pickle, type_id)? {
            Some(dtype) => Tiling::new(dtype, shape).map(Outline::Tiled),
            None => {
                let type_name = pickle.global(type_id).unwrap_or_default();
                Tensor::of_unknown_type(type_name, Tensor::no_bytes()?, shape).map(Outline::OfUnknownType)
            }
        }
    }

    pub(super) fn add_chunks(&self, tiling: &mut Tiling, opening: &Opening) -> Result<()> {
        if !matches!(self.outline()?, Outline::Tiled(own) if own.dtype == tiling.dtype && own.shape == tiling.shape) {
            return Err(malformed!(
                "its ranks disagree on its type or shape, so the folder mixes files of different saves"
            ));
        }
        for &chunk in self.metadata.get(self.id, "chunks", Pickle::items)? {
            let corner: Axes<usize> = self.metadata.get(chunk, "offsets", Pickle::sizes)?;
            let extent: Axes<usize> = self.metadata.get(chunk, "sizes", Pickle::sizes)?;
            // An empty chunk takes time too, and all of a file's items could share one long list of them.
            opening.index.spend(cost::STORAGE + 2 * size_of_val::<[usize]>(&extent) as u64)?;
            if shape::byte_len(tiling.dtype, &extent)? > 0 {
                let tensor = chunk::tensor(self.chunk(&corner)?, tiling.dtype, extent, opening)?;
                tiling.add(corner, tensor, &opening.index)?;
            }
        }
        Ok(())
    }

    /// Where it was before the state dict was flattened.
    pub(super) fn path(&self, opening: &Opening) -> Result<Vec<Place<'a>>> {
        let Metadata { pickle, paths, .. } = self.metadata;
        let Some(parts) = paths.get(self.name) else { return Ok(vec![Place::Key(self.name)]) };
        opening.limits.check_nesting(parts.len())?;
        let place = |&part: &Id| pickle.size(part).map(Place::Index).or_else(|| pickle.text(part).map(Place::Key));
        parts.iter().map(|part| place(part).ok_or_else(bad_metadata)).collect()
    }
}

fn bad_metadata() -> Error {
    malformed!("its `.metadata` is not that of a distributed checkpoint")
}
