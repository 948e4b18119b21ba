//! The `burn-pack` crate reads what we write, and we read what it writes.

use std::collections::BTreeMap;

use burn_pack::{Bytes, DType as BurnType, Reader, Scalar, Writer};
use burn_std::BoolStore;
use ciborium::{Value as Cbor, cbor};
use tensorkeep::{Allow, Checkpoint, Convention, DType, Format, ParamId, Tensor, TensorData, Value};

const SHARED_TYPES: [(DType, BurnType); 13] = [
    (DType::F64, BurnType::F64),
    (DType::F32, BurnType::F32),
    (DType::F16, BurnType::F16),
    (DType::BF16, BurnType::BF16),
    (DType::I64, BurnType::I64),
    (DType::I32, BurnType::I32),
    (DType::I16, BurnType::I16),
    (DType::I8, BurnType::I8),
    (DType::U64, BurnType::U64),
    (DType::U32, BurnType::U32),
    (DType::U16, BurnType::U16),
    (DType::U8, BurnType::U8),
    (DType::Bool, BurnType::Bool(BoolStore::Native)),
];

/// A tensor in terms that either library can give and take.
#[derive(Clone, Debug, PartialEq)]
struct Plain {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
    id: Option<u64>,
    bytes: Vec<u8>,
}

impl Plain {
    /// The bytes depend on the name, so that a tensor read from another's place shows.
    fn new(name: &str, dtype: DType, shape: &[usize], id: Option<u64>) -> Self {
        let len = shape.iter().product::<usize>() * dtype.bits() / 8;
        let seed: usize = name.bytes().map(usize::from).sum();
        let modulus = if dtype == DType::Bool { 2 } else { 251 };
        let bytes = (0..len).map(|index| ((seed + index * 7) % modulus) as u8).collect();
        Self { name: name.into(), dtype, shape: shape.into(), id, bytes }
    }

    fn to_ours(&self) -> Tensor {
        let tensor = Tensor::from(TensorData::from_bytes(&self.bytes, self.dtype, &self.shape).unwrap());
        match self.id {
            Some(id) => tensor.with_id(ParamId::from(id)),
            None => tensor,
        }
    }

    fn from_ours(tensor: &Tensor) -> Self {
        let (id, bytes) = (tensor.id().map(u64::from), tensor.read().unwrap().as_bytes().into());
        Self { name: tensor.name().into(), dtype: tensor.dtype(), shape: tensor.shape().into(), id, bytes }
    }

    fn to_theirs(&self) -> burn_pack::Tensor {
        let (_, dtype) = SHARED_TYPES.into_iter().find(|(ours, _)| *ours == self.dtype).unwrap();
        let bytes = Bytes::from_bytes_vec(self.bytes.clone());
        burn_pack::Tensor::new(self.name.clone(), dtype, self.shape.clone(), self.id, bytes)
    }

    fn from_theirs(tensor: burn_pack::Tensor) -> Self {
        let (name, dtype, shape, id, bytes) = tensor.into_parts().unwrap();
        let (dtype, _) = SHARED_TYPES.into_iter().find(|(_, theirs)| *theirs == dtype).unwrap();
        Self { name, dtype, shape: shape.to_vec(), id, bytes: bytes.to_vec() }
    }
}

fn our_checkpoint(tensors: &[Plain]) -> Checkpoint {
    let mut checkpoint = Checkpoint::new();
    tensors.iter().for_each(|tensor| checkpoint.insert(&tensor.name, tensor.to_ours()).unwrap());
    checkpoint
}

fn their_writer(tensors: &[Plain]) -> Writer {
    Writer::new(tensors.iter().map(Plain::to_theirs).collect())
}

fn we_open(writer: Writer) -> Checkpoint {
    Checkpoint::from_bytes(writer.into_bytes().unwrap().to_vec()).unwrap()
}

fn they_open(checkpoint: &Checkpoint) -> Reader {
    Reader::from_bytes(Bytes::from_bytes_vec(
        checkpoint.clone().allow(Allow::Empty).to_bytes(Format::Burnpack).unwrap(),
    ))
    .unwrap()
}

fn by_name(tensors: impl IntoIterator<Item = Plain>) -> BTreeMap<String, Plain> {
    tensors.into_iter().map(|tensor| (tensor.name.clone(), tensor)).collect()
}

fn we_read(checkpoint: &Checkpoint) -> BTreeMap<String, Plain> {
    by_name(checkpoint.tensors().iter().map(Plain::from_ours))
}

fn they_read(reader: Reader) -> BTreeMap<String, Plain> {
    by_name(reader.into_tensors().unwrap().into_iter().map(Plain::from_theirs))
}

/// Through memory and through files, since Burn's reader checks the two differently.
#[track_caller]
fn assert_crosses_both_ways(tensors: &[Plain]) {
    let expected = by_name(tensors.to_vec());
    assert_eq!(we_read(&we_open(their_writer(tensors))), expected, "their bytes");
    assert_eq!(they_read(they_open(&our_checkpoint(tensors))), expected, "our bytes");

    let folder = tempfile::tempdir().unwrap();
    let (theirs, ours) = (folder.path().join("theirs.bpk"), folder.path().join("ours.bpk"));
    their_writer(tensors).write_to_file(&theirs).unwrap();
    assert_eq!(we_read(&Checkpoint::open(theirs).unwrap()), expected, "their file");
    our_checkpoint(tensors).allow(Allow::Empty).save(&ours).unwrap();
    assert_eq!(they_read(Reader::from_file(ours).unwrap()), expected, "our file");
}

#[test]
fn every_type_crosses_at_every_rank() {
    let shapes: [&[usize]; 6] = [&[], &[1], &[0], &[3, 5], &[2, 0, 4], &[2, 3, 1, 4, 5, 2]];
    let of_type = |dtype: DType| shapes.map(|shape| Plain::new(&format!("{dtype}.{shape:?}"), dtype, shape, None));
    assert_crosses_both_ways(&SHARED_TYPES.iter().flat_map(|(dtype, _)| of_type(*dtype)).collect::<Vec<_>>());
}

#[test]
fn empty_tensors_cross_wherever_they_stand() {
    let (empty, full) = (Plain::new("empty", DType::F32, &[0, 3], None), Plain::new("full", DType::U8, &[3], None));
    assert_crosses_both_ways(&[]);
    assert_crosses_both_ways(std::slice::from_ref(&empty));
    assert_crosses_both_ways(&[empty.clone(), full.clone()]);
    assert_crosses_both_ways(&[full, empty]);
}

/// One of these needs no padding, which is where a file could be taken for Burn 0.19's.
#[test]
fn the_index_may_end_anywhere_in_an_alignment_block() {
    for len in 1..=258 {
        let tensors = [Plain::new(&"n".repeat(len), DType::U8, &[256], None), Plain::new("z", DType::U8, &[5], None)];
        assert_eq!(we_read(&we_open(their_writer(&tensors))), by_name(tensors.clone()));
        assert_eq!(they_read(they_open(&our_checkpoint(&tensors))), by_name(tensors));
    }
}

#[test]
fn ids_keep_all_64_bits() {
    let ids = [None, Some(0), Some(1), Some((1 << 53) + 1), Some(u64::MAX)];
    assert_crosses_both_ways(&ids.map(|id| Plain::new(&format!("größe {id:?}"), DType::F32, &[2], id)));
}

#[test]
fn tensors_come_in_module_order() {
    let names = ["stem", "layers.9", "layers.10", "head"];
    let checkpoint = we_open(their_writer(&names.map(|name| Plain::new(name, DType::F32, &[2], None))));
    assert_eq!(checkpoint.tensors().iter().map(Tensor::name).collect::<Vec<_>>(), names);
    assert_eq!((checkpoint.format(), checkpoint.convention()), (Some(Format::Burnpack), Some(Convention::Burn)));
}

#[test]
fn bool_stores_and_flex32_read_as_plain_types() {
    let flags = TensorData::from_bytes(&[1, 0, 1], DType::Bool, [3]).unwrap();
    let floats = TensorData::from_vec(vec![1.5f32, -2.0, 1e-9], [3]).unwrap();
    for (dtype, stored, expected) in [
        (BurnType::Bool(BoolStore::U8), vec![1, 0, 1], &flags),
        (BurnType::Bool(BoolStore::U32), [1u32, 0, 256].map(u32::to_le_bytes).concat(), &flags),
        (BurnType::Flex32, floats.as_bytes().to_vec(), &floats),
    ] {
        let tensor = burn_pack::Tensor::new("t".into(), dtype, vec![3], None, Bytes::from_bytes_vec(stored));
        let checkpoint = we_open(Writer::new(vec![tensor]));
        for read in [&we_read(&checkpoint)["t"], &they_read(they_open(&checkpoint))["t"]] {
            assert_eq!((read.dtype, &read.bytes[..]), (expected.dtype(), expected.as_bytes()), "{dtype:?}");
        }
    }
}

#[test]
fn types_that_burn_lacks_are_refused_by_name() {
    for dtype in [DType::F8E4M3, DType::F4, DType::C64] {
        let checkpoint = our_checkpoint(&[Plain::new("odd.weight", dtype, &[2], None)]);
        let message = checkpoint.to_bytes(Format::Burnpack).unwrap_err().to_string();
        assert!(message.contains("odd.weight") && message.contains(&dtype.to_string()), "{message}");
    }
}

#[test]
fn metadata_crosses() {
    let checkpoint = we_open(Writer::new(vec![]).with_metadata("producer", "burn").with_metadata("注", ""));
    let expected = BTreeMap::from([("producer".into(), "burn".into()), ("注".into(), String::new())]);
    assert_eq!(checkpoint.metadata(), &expected);

    let mut written = they_open(&checkpoint).metadata().clone();
    written.remove("tensorkeep");
    assert_eq!(written, expected);
}

#[test]
fn scalars_cross() {
    let scalars = [
        ("least", Scalar::Int(i64::MIN), Value::Int(i64::MIN.into())),
        ("most", Scalar::UInt(u64::MAX), Value::Int(u64::MAX.into())),
        ("7.momentum.time", Scalar::UInt(3), Value::Int(3)),
        ("shrinks_to_half", Scalar::Float(0.5), Value::Float(0.5)),
        ("needs_double", Scalar::Float(0.1), Value::Float(0.1)),
        ("infinite", Scalar::Float(f64::INFINITY), Value::Float(f64::INFINITY)),
        ("flag", Scalar::Bool(true), Value::Bool(true)),
    ];
    let writer = scalars.iter().fold(Writer::new(vec![]), |writer, (key, scalar, _)| writer.with_scalar(key, *scalar));
    let checkpoint = we_open(writer);
    let reader = they_open(&checkpoint);
    assert_eq!(reader.scalars().len(), scalars.len());
    for (key, scalar, value) in &scalars {
        assert_eq!(checkpoint.value(key).unwrap(), value);
        assert_eq!(&reader.scalars()[*key], scalar);
    }
}

/// We keep an integer's value and not its tag.
#[test]
fn a_positive_signed_scalar_still_converts_to_a_signed_type() {
    let reader = they_open(&we_open(Writer::new(vec![]).with_scalar("step", Scalar::Int(5))));
    assert_eq!(i64::try_from(reader.scalars()["step"]).unwrap(), 5);
}

#[test]
fn burn_finds_the_scalars_among_values_that_it_has_no_field_for() {
    let mut checkpoint = Checkpoint::new();
    *checkpoint.values_mut() =
        Value::Map(vec![("epoch".into(), Value::Int(4)), ("run".into(), Value::Text("a".into()))]);
    assert_eq!(they_open(&checkpoint).scalars(), &BTreeMap::from([("epoch".into(), Scalar::UInt(4))]));
}

#[test]
fn a_shared_id_is_a_tie_and_is_written_under_both_names() {
    let embedding = Plain::new("embedding", DType::F32, &[4, 2], Some(7));
    let head = Plain { name: "head".into(), ..embedding.clone() };
    let tensors = [embedding, Plain::new("other", DType::F32, &[4, 2], Some(8)), head];
    let checkpoint = we_open(their_writer(&tensors));
    assert_eq!(checkpoint.ties(), [["embedding", "head"]]);
    assert_eq!(they_read(they_open(&checkpoint)), by_name(tensors));
}

#[test]
fn optimizer_states_share_an_id_without_being_tied() {
    let states = ["7.momentum.moment_1", "7.momentum.moment_2"].map(|name| Plain::new(name, DType::F32, &[3], Some(7)));
    assert!(we_open(their_writer(&states)).ties().is_empty());
    assert_crosses_both_ways(&states);
}

/// A module and its moving average, made by `clone`, have equal ids and different values.
#[test]
fn a_shared_id_never_replaces_values() {
    let tensors = ["online.weight", "average.weight"].map(|name| Plain::new(name, DType::F32, &[3], Some(7)));
    assert_crosses_both_ways(&tensors);

    let checkpoint = we_open(their_writer(&tensors));
    let all = checkpoint.read_all().unwrap();
    assert!(tensors.iter().all(|tensor| all[&tensor.name].as_bytes() == tensor.bytes), "read_all");
    assert_eq!(we_read(&checkpoint.materialize().unwrap()), by_name(tensors.clone()), "materialize");
    assert_eq!(they_read(they_open(&checkpoint)), by_name(tensors), "saved again");
}

/// A file in the layout of Burn 0.19 (`alignment` 1) or 0.20 (256), whose writers would each bring in a whole Burn of
/// their own. Both spell every type as text, `Bool` included.
fn old_file(tensors: &[Plain], alignment: usize) -> Vec<u8> {
    let (mut entries, mut data) = (BTreeMap::<_, Cbor>::new(), Vec::new());
    for Plain { name, dtype, shape, id, bytes } in tensors {
        data.resize(data.len().next_multiple_of(alignment), 0);
        let offsets = [data.len(), data.len() + bytes.len()];
        let dtype = if *dtype == DType::Bool { "Bool".into() } else { dtype.to_string() };
        let entry = cbor!({ "dtype" => dtype, "shape" => shape, "data_offsets" => offsets, "param_id" => id });
        entries.insert(name, entry.unwrap());
        data.extend(bytes);
    }
    let mut index = Vec::new();
    ciborium::into_writer(&BTreeMap::from([("tensors", entries)]), &mut index).unwrap();
    let mut file = [b"NRUB\x01\x00".as_slice(), &(index.len() as u32).to_le_bytes(), &index].concat();
    file.resize(file.len().next_multiple_of(alignment), 0);
    [file, data].concat()
}

#[test]
fn old_files_that_burn_refuses_are_upgraded() {
    let mask = Plain::new("mask", DType::Bool, &[3], Some(1));
    let (weight, bias) =
        (Plain::new("weight", DType::F64, &[2, 3], Some(2)), Plain::new("b", DType::U8, &[3], Some(3)));
    for (release, alignment, tensors) in [
        ("0.19, unpadded", 1, [bias, weight.clone()]),
        ("0.19, with a bool", 1, [mask.clone(), weight.clone()]),
        ("0.20, with a bool", 256, [mask, weight]),
    ] {
        let file = old_file(&tensors, alignment);
        let by_burn = Reader::from_bytes(Bytes::from_bytes_vec(file.clone())).and_then(Reader::into_tensors);
        assert!(by_burn.is_err(), "{release}");

        let checkpoint = Checkpoint::from_bytes(file).unwrap();
        assert_eq!(we_read(&checkpoint), by_name(tensors.clone()), "{release}");
        assert_eq!(they_read(they_open(&checkpoint)), by_name(tensors), "{release}");
    }
}

/// Ties `old_file` to the real format: where 0.20 and 0.22 agree, it gives the bytes of Burn's writer.
#[test]
fn the_old_layout_is_burns_own_where_nothing_changed() {
    let tensors = [Plain::new("weight", DType::F32, &[2, 3], Some(1)), Plain::new("bias", DType::I64, &[3], Some(2))];
    assert_eq!(old_file(&tensors, 256), their_writer(&tensors).into_bytes().unwrap().to_vec());
}
