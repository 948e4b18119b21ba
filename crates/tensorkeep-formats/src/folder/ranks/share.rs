//! What one rank holds of a `DTensor` or a `ShardedTensor`, as the tree of values describes it.

use std::collections::BTreeMap;

use tensorkeep_core::{
    base::{Axes, Error, Result, malformed, shape::MAX_RANK, unsupported},
    tensor::Tensor,
};

use crate::{Contents, Value, pieces::MESH_RANK_LISTS};

pub(super) struct Share {
    /// Of the whole tensor.
    pub(super) shape: Axes<usize>,
    /// How many ranks there are at least.
    pub(super) ranks: usize,
    pub(super) held: Held,
}

pub(super) enum Held {
    /// A `ShardedTensor` has any number of boxes, each with its corner.
    Boxes(Vec<(Axes<usize>, Tensor)>),
    /// A `DTensor` has one box, whose corner follows from the rank's place and from the other ranks' boxes.
    OnMesh(Box<MeshBox>),
}

/// The ranks form a grid, the *mesh*. Each axis of that either cuts an axis of the tensor, or copies it.
pub(super) struct MeshBox {
    pub(super) tensor: Tensor,
    coordinates: Axes<usize>,
    /// In the order in which they are made.
    cuts: Vec<Cut>,
}

#[derive(PartialEq)]
struct Cut {
    mesh_axis: usize,
    tensor_axis: usize,
    /// Into how many parts the later cuts have in fact divided the axis already. FSDP over tensor parallelism has this.
    made_within: usize,
}

impl Share {
    /// `object` is the value at `path` in `file`.
    pub(super) fn read(file: &Contents, path: &str, object: &Value) -> Result<Self> {
        let tensor = |name: &str| {
            let name = if path.is_empty() { name.into() } else { format!("{path}.{name}") };
            file.get(&name).cloned().ok_or_else(unknown_layout)
        };
        match object.get("_spec") {
            Some(spec) => Self::of_dtensor(spec, tensor("_local_tensor")?),
            None => Self::of_sharded_tensor(object, tensor),
        }
    }

    fn of_dtensor(spec: &Value, tensor: Tensor) -> Result<Self> {
        let shape = sizes_at(spec, "tensor_meta.0")?;
        let meshes = ["mesh", "mesh._root_mesh"].into_iter().filter_map(|path| spec.get(path));
        let lists = meshes.filter_map(|mesh| MESH_RANK_LISTS.iter().find_map(|name| mesh.get(name)));
        let ranks = lists.filter_map(sizes).flatten().max().map_or(0, |last| last.saturating_add(1));
        if spec.get("mesh._coordinate_on_dim") == Some(&Value::Null) {
            return Ok(Self { shape, ranks, held: Held::Boxes(Vec::new()) });
        }

        let (coordinates, cuts) = (sizes_at(spec, "mesh._coordinate_on_dim")?, cuts(spec, shape.len())?);
        if tensor.shape.len() != shape.len() || cuts.iter().any(|cut| cut.mesh_axis >= coordinates.len()) {
            return Err(unknown_layout());
        }
        Ok(Self { shape, ranks, held: Held::OnMesh(MeshBox { tensor, coordinates, cuts }.into()) })
    }

    /// Its state is a tuple: the rank's shards, the whole's metadata, and the state of the process group.
    fn of_sharded_tensor(state: &Value, tensor: impl Fn(&str) -> Result<Tensor>) -> Result<Self> {
        let mut boxes = Vec::new();
        for (index, shard) in state.get("0").ok_or_else(unknown_layout)?.children() {
            boxes.push((sizes_at(shard, "metadata.shard_offsets")?, tensor(&format!("0.{index}.tensor"))?));
        }
        let ranks = state.get("2.global_world_size").and_then(|count| count.deserialize().ok()).unwrap_or(0);
        Ok(Self { shape: sizes_at(state, "1.size")?, ranks, held: Held::Boxes(boxes) })
    }
}

fn cuts(spec: &Value, axes: usize) -> Result<Vec<Cut>> {
    let mut cuts = Vec::new();
    for (mesh_axis, (_, placement)) in spec.get("placements").ok_or_else(unknown_layout)?.children().enumerate() {
        let Value::Object { class, .. } = placement else { return Err(unknown_layout()) };
        let number = |key| placement.get(key).and_then(|value| value.deserialize::<usize>().ok());
        let made_within = match class.rsplit('.').next().unwrap_or(class) {
            "Replicate" => continue,
            "Shard" => 1,
            "_StridedShard" => number("split_factor").or_else(|| number("_split_factor")).ok_or_else(unknown_layout)?,
            other => return Err(cannot_join(other)),
        };
        let tensor_axis = number("dim").filter(|&axis| axis < axes).ok_or_else(unknown_layout)?;
        cuts.push(Cut { mesh_axis, tensor_axis, made_within });
    }

    // Each entry is an axis of the tensor, and the axes of the mesh in the order in which they cut it.
    if cuts.iter().all(|cut| cut.made_within == 1) {
        let entries = spec.get("shard_order").into_iter().flat_map(Value::children);
        let stated = entries.filter_map(|(_, entry)| sizes(entry.get("1")?)).flatten();
        let places: BTreeMap<usize, usize> = stated.zip(0..).collect();
        cuts.sort_by_key(|cut| places.get(&cut.mesh_axis).copied());
    }
    Ok(cuts)
}

/// The corner of each box. Along each axis they lie in the order of their coordinates, with no gap between them.
pub(super) fn corners(boxes: &[&MeshBox]) -> Result<Vec<Axes<usize>>> {
    let Some(first) = boxes.first() else { return Ok(Vec::new()) };
    let is_alike = |other: &&MeshBox| other.coordinates.len() == first.coordinates.len() && other.cuts == first.cuts;
    if !boxes.iter().all(is_alike) {
        return Err(malformed!("its ranks disagree on how it is sharded"));
    }
    let mesh_len = |axis: usize| boxes.iter().map(|held| held.coordinates[axis].saturating_add(1)).max().unwrap_or(1);

    let mut corners: Vec<Axes<usize>> = vec![vec![0; first.tensor.shape.len()].into(); boxes.len()];
    for axis in 0..first.tensor.shape.len() {
        let order = outermost_first(first.cuts.iter().filter(|cut| cut.tensor_axis == axis), mesh_len)?;
        let place = |held: &MeshBox| order.iter().map(|&mesh_axis| held.coordinates[mesh_axis]).collect::<Vec<_>>();
        let lens: BTreeMap<_, _> = boxes.iter().map(|held| (place(held), held.tensor.shape[axis])).collect();
        let mut starts = BTreeMap::new();
        let mut start: usize = 0;
        for (place, len) in lens {
            starts.insert(place, start);
            start = start.saturating_add(len);
        }
        for (corner, held) in corners.iter_mut().zip(boxes) {
            corner[axis] = starts[&place(held)];
        }
    }
    Ok(corners)
}

/// The axes of the mesh that make these cuts of one axis, from the coarsest cut to the finest.
fn outermost_first<'a>(
    cuts: impl DoubleEndedIterator<Item = &'a Cut>,
    mesh_len: impl Fn(usize) -> usize,
) -> Result<Vec<usize>> {
    let mut order: Vec<usize> = Vec::new();
    for cut in cuts.rev() {
        let (mut place, mut parts) = (0, 1usize);
        while parts < cut.made_within && place < order.len() {
            parts = parts.saturating_mul(mesh_len(order[place]));
            place += 1;
        }
        if parts != cut.made_within {
            return Err(cannot_join("_StridedShard"));
        }
        order.insert(place, cut.mesh_axis);
    }
    Ok(order)
}

pub(super) fn sizes(value: &Value) -> Option<Axes<usize>> {
    value.deserialize::<Vec<usize>>().ok().map(Axes::from)
}

fn sizes_at(value: &Value, path: &str) -> Result<Axes<usize>> {
    value.get(path).and_then(sizes).filter(|sizes| sizes.len() <= MAX_RANK).ok_or_else(unknown_layout)
}

fn unknown_layout() -> Error {
    unsupported!("its shard's position is stored in an unknown format")
}

fn cannot_join(placement: &str) -> Error {
    unsupported!("its placement `{placement}` is not supported; save its `full_tensor()` instead")
}
