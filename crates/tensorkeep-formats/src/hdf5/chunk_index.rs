//! Where each chunk of a dataset lies. HDF5 chooses among six kinds of index, by how the dataset may grow.

use hashbrown::HashMap;
use tensorkeep_core::base::{Axes, Result, shape};

use super::{
    btree,
    chunk_arrays::{self, Entries},
    dataset::Array,
    file::{Fields, File, damaged},
};

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) address: u64,
    pub(super) len: u64,
    /// A bit for each of the dataset's filters that this chunk didn't go through.
    pub(super) skipped_filters: u32,
}

pub(super) struct ChunkIndex {
    /// With as many axes as the dataset's tensor has.
    pub(super) chunk_shape: Axes<usize>,
    /// The bytes of a chunk before any filter.
    pub(super) chunk_len: usize,
    /// Whether the chunks that reach past the dataset's edge skip all filters.
    pub(super) has_plain_edges: bool,
    /// What a step of one chunk along each of the dataset's axes adds to a chunk's number.
    strides: Vec<u64>,
    places: HashMap<u64, Place>,
}

enum Kind {
    TreeV1,
    /// One chunk, with its length and skipped filters if it has filters.
    Single(Option<(u64, u32)>),
    /// All the chunks, unfiltered and end to end.
    Implicit,
    FixedArray,
    ExtensibleArray,
    TreeV2,
}

impl ChunkIndex {
    /// Reads the rest of a `layout` message, and the index that it names.
    pub(super) fn read(file: &File<'_>, layout: &mut Fields<'_>, version: u8, array: &Array) -> Result<Self> {
        let (flags, lengths, kind, address);
        if version == 3 {
            let count = layout.u8()?;
            (flags, kind, address) = (0, Kind::TreeV1, layout.optional_address()?);
            lengths = axes(layout, count, 4)?;
        } else {
            let [own_flags, count, size] = layout.array()?;
            (flags, lengths) = (own_flags, axes(layout, count, size.into())?);
            (kind, address) = (Kind::parse(layout, flags)?, layout.optional_address()?);
        }

        // The last length is that of an element.
        let (dtype, tensor_shape) = array.dtype_and_shape();
        let rank = array.space.shape.len();
        if lengths.get(rank..) != Some(&[array.datatype.size]) || lengths.contains(&0) {
            return Err(damaged("chunk shape"));
        }
        let chunk_shape: Axes<usize> = lengths[..tensor_shape.len()].into();
        let mut index = Self {
            chunk_len: shape::byte_len(dtype, &chunk_shape)?,
            has_plain_edges: flags & 1 != 0,
            strides: strides(array, &chunk_shape, &kind)?,
            chunk_shape,
            places: HashMap::new(),
        };
        if let Some(address) = address {
            index.read_places(file, kind, address, array)?;
        }
        Ok(index)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// None if the chunk that starts at the element `corner` was never written.
    pub(super) fn place_of(&self, corner: &[usize]) -> Option<Place> {
        let steps = corner.iter().zip(&self.chunk_shape).map(|(start, len)| (start / len) as u64);
        let number = steps.zip(&self.strides).map(|(steps, stride)| steps.saturating_mul(*stride));
        self.places.get(&number.fold(0, u64::saturating_add)).copied()
    }

    fn insert(&mut self, file: &File<'_>, number: u64, place: Place) -> Result<()> {
        file.opening.index.spend(2 * size_of::<(u64, Place)>() as u64)?;
        self.places.insert(number, place);
        Ok(())
    }

    fn read_places(&mut self, file: &File<'_>, kind: Kind, address: u64, array: &Array) -> Result<()> {
        let plain_len = self.chunk_len as u64;
        let entries: Entries = match kind {
            Kind::TreeV1 => return self.read_tree_v1(file, address, array),
            Kind::TreeV2 => return self.read_tree_v2(file, address, array),
            Kind::Single(filtered) => {
                let (len, skipped_filters) = filtered.unwrap_or((plain_len, 0));
                return self.insert(file, 0, Place { address, len, skipped_filters });
            }
            Kind::Implicit => {
                let chunks_along = |axis: usize| array.space.shape[axis].div_ceil(self.chunk_shape[axis]) as u64;
                let count = self.strides.first().map_or(1, |stride| stride.saturating_mul(chunks_along(0)));
                file.window.slice(address, count.saturating_mul(plain_len))?;
                return (0..count).try_for_each(|number| {
                    let place = Place { address: address + number * plain_len, len: plain_len, skipped_filters: 0 };
                    self.insert(file, number, place)
                });
            }
            Kind::FixedArray => chunk_arrays::fixed(file, address)?,
            Kind::ExtensibleArray => chunk_arrays::extensible(file, address)?,
        };
        for (number, entry) in entries {
            if let Some(place) = self.parse_place(&mut file.fields(entry), 0)? {
                self.insert(file, number, place)?;
            }
        }
        Ok(())
    }

    /// An address, and a length and skipped filters if the entry has more than `trailer` bytes after that.
    fn parse_place(&self, entry: &mut Fields<'_>, trailer: u64) -> Result<Option<Place>> {
        let Some(address) = entry.optional_address()? else { return Ok(None) };
        let (len, skipped_filters) = match entry.remaining().checked_sub(trailer + 4) {
            Some(len_size) => (entry.uint(len_size as usize)?, entry.u32()?),
            None => (self.chunk_len as u64, 0),
        };
        Ok(Some(Place { address, len, skipped_filters }))
    }

    fn read_tree_v1(&mut self, file: &File<'_>, root: u64, array: &Array) -> Result<()> {
        let key_len = 8 + 8 * (self.strides.len() as u64 + 1);
        btree::walk_v1(file, root, key_len, |mut key, address| {
            let place = Place { address, len: key.u32()?.into(), skipped_filters: key.u32()? };
            let steps = self.chunk_shape[..self.strides.len()].iter().map(|&len| Ok(key.uint(8)? / len as u64));
            let steps = steps.collect::<Result<Vec<_>>>()?;
            self.insert_at(file, &steps, place, array)
        })
    }

    fn read_tree_v2(&mut self, file: &File<'_>, header: u64, array: &Array) -> Result<()> {
        let rank = self.strides.len();
        for record in btree::records_v2(file, header)? {
            let mut record = file.fields(record);
            if let Some(place) = self.parse_place(&mut record, 8 * rank as u64)? {
                let steps = (0..rank).map(|_| record.uint(8)).collect::<Result<Vec<_>>>()?;
                self.insert_at(file, &steps, place, array)?;
            }
        }
        Ok(())
    }

    /// Adds the chunk that is `steps` chunks from the start of each axis.
    fn insert_at(&mut self, file: &File<'_>, steps: &[u64], place: Place, array: &Array) -> Result<()> {
        let mut number = 0;
        for (axis, &steps) in steps.iter().enumerate() {
            if steps >= array.space.shape[axis].div_ceil(self.chunk_shape[axis]) as u64 {
                return Err(damaged("chunk index"));
            }
            number += steps * self.strides[axis];
        }
        self.insert(file, number, place)
    }
}

impl Kind {
    fn parse(layout: &mut Fields<'_>, flags: u8) -> Result<Self> {
        let is_filtered = flags & 2 != 0;
        // An index's own header repeats the settings that follow here.
        let (kind, settings_len) = match layout.u8()? {
            1 if is_filtered => (Self::Single(Some((layout.length()?, layout.u32()?))), 0),
            1 => (Self::Single(None), 0),
            2 => (Self::Implicit, 0),
            3 => (Self::FixedArray, 1),
            4 => (Self::ExtensibleArray, 5),
            5 => (Self::TreeV2, 6),
            _ => return Err(damaged("chunk index")),
        };
        layout.skip(settings_len)?;
        Ok(kind)
    }
}

fn axes(layout: &mut Fields<'_>, count: u8, size: usize) -> Result<Vec<usize>> {
    (0..count).map(|_| shape::axis(layout.uint(size)?)).collect()
}

/// Arrays number the chunks row-major in the largest shape that the dataset may have, with an unlimited axis outermost.
/// Trees don't number them, so any order does.
fn strides(array: &Array, chunk_shape: &[usize], kind: &Kind) -> Result<Vec<u64>> {
    let space = &array.space;
    let largest = |axis: usize| match kind {
        Kind::TreeV1 | Kind::TreeV2 => Some(space.shape[axis] as u64),
        _ => space.largest[axis],
    };
    let (mut strides, mut stride) = (vec![0; space.shape.len()], 1u64);
    for axis in (0..strides.len()).rev() {
        if let Some(len) = largest(axis) {
            strides[axis] = stride;
            stride = stride.checked_mul(len.div_ceil(chunk_shape[axis] as u64)).ok_or_else(|| damaged("dataspace"))?;
        }
    }
    if let Some(unlimited) = (0..strides.len()).find(|&axis| largest(axis).is_none()) {
        strides[unlimited] = stride;
    }
    Ok(strides)
}
