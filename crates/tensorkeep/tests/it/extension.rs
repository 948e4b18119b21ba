//! What another crate can do with the public API alone.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tensorkeep::{
    Checkpoint, DType, Error, ErrorKind, Format, Remedy, Tensor, TensorData, TensorReader,
    adapter::{Habits, Plan, Slot},
};

use crate::support::{
    Probe, assert_says, floats,
    torch::{self, dict, storage, tensor},
};

const LEN: usize = 1 << 20;
const QUARTER: usize = LEN / 4;

/// Three tensors that view three quarters of one storage.
fn file_with_a_shared_storage() -> Vec<u8> {
    let quarter = |number: usize| tensor(storage("Byte", LEN), number * QUARTER, &[QUARTER], &[1]);
    let data: Vec<u8> = (0..LEN).map(|position| (position / QUARTER) as u8 + 1).collect();
    torch::zip_file(&dict(&[("a", quarter(0)), ("b", quarter(1)), ("c", quarter(3))]), &data)
}

fn plan(checkpoint: &Checkpoint) -> Plan {
    let slots = ["a", "b", "c"].map(|name| Slot::new(name, DType::U8, [QUARTER]));
    Plan::new(&checkpoint.into(), &slots, Habits::default()).unwrap().accepted().unwrap()
}

#[test]
fn a_load_in_batches_reads_a_shared_storage_once() {
    let (checkpoint, probe) = Probe::open(file_with_a_shared_storage());
    probe.take_count();
    let mut plan = plan(&checkpoint);
    let mut own_memory = vec![0; QUARTER];

    assert_eq!(plan.read(0..1).unwrap()[0].as_ref().unwrap().as_bytes()[0], 1);
    assert_eq!(plan.read(1..2).unwrap()[0].as_ref().unwrap().as_bytes()[0], 2);
    plan.read_into(2, &mut own_memory).unwrap();
    assert_eq!(plan.finish().unwrap().applied.len(), 3);

    assert_eq!(own_memory, [4; QUARTER]);
    assert!((LEN..LEN + 64).contains(&probe.take_count()));
}

#[test]
fn finishing_finds_damage_that_no_single_read_could() {
    let mut file = file_with_a_shared_storage();
    file[LEN * 3 / 8] ^= 1;
    let mut plan = plan(&Checkpoint::from_bytes(file).unwrap());
    for slot in 0..3 {
        plan.read(slot..slot + 1).unwrap();
    }
    assert!(plan.finish().unwrap_err().to_string().contains("checksum mismatch"));
}

#[test]
fn a_read_into_a_buffer_needs_no_alignment_but_the_right_length() {
    let tensor = Tensor::from(floats(&[1.0, -2.0, 3.0])).cast(DType::F64).unwrap();
    let mut buffer = [0; 25];
    tensor.read_into(&mut buffer[1..]).unwrap();
    assert_eq!(buffer[9..17], (-2f64).to_le_bytes());

    assert_says(tensor.read_into(&mut buffer), "it has 24 bytes, and the buffer 25");
    assert_says(TensorReader::new().read_part_into(&tensor, 4, &mut buffer[..8]), "not whole elements");
    assert_says(TensorReader::new().read_part_into(&tensor, 16, &mut buffer[..16]), "not whole elements");
}

/// Bytes that count how many of their kind are alive.
struct Counted(Vec<u8>, Arc<AtomicUsize>);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.1.fetch_sub(1, Relaxed);
    }
}

#[test]
fn a_save_makes_each_tensor_once_and_holds_few_at_a_time() {
    const BYTES: usize = 5 << 20;
    let [alive, most_alive, made] = [(); 3].map(|()| Arc::new(AtomicUsize::new(0)));
    let mut checkpoint = Checkpoint::new();
    for number in 0..6 {
        let (alive, most_alive, made) = (alive.clone(), most_alive.clone(), made.clone());
        let produce = move || {
            made.fetch_add(1, Relaxed);
            most_alive.fetch_max(alive.fetch_add(1, Relaxed) + 1, Relaxed);
            TensorData::from_owner(Counted(vec![number; BYTES], alive.clone()), DType::U8, [BYTES])
        };
        checkpoint.insert(&number.to_string(), Tensor::on_demand(produce, DType::U8, [BYTES]).unwrap()).unwrap();
    }
    let saved = Checkpoint::from_bytes(checkpoint.to_bytes(Format::Safetensors).unwrap()).unwrap();

    assert!(saved.tensor("5").unwrap().read().unwrap().as_bytes() == vec![5; BYTES]);
    assert_eq!((made.load(Relaxed), alive.load(Relaxed)), (6, 0));
    assert!(most_alive.load(Relaxed) <= 2);
}

#[test]
fn a_producer_must_keep_its_word_and_its_error_comes_back() {
    let wrong = Tensor::on_demand(|| Ok(floats(&[1.0])), DType::I32, [1]).unwrap();
    assert_says(wrong.read(), "declared as I32 [1], but was produced as F32 [1]");

    let mut checkpoint = Checkpoint::new();
    let failing = Tensor::on_demand(|| Err(Error::custom(std::fmt::Error)), DType::F32, [1]).unwrap();
    checkpoint.insert("w", failing).unwrap();
    let error = checkpoint.to_bytes(Format::Safetensors).unwrap_err();
    assert_eq!(error.tensor(), Some("w"));
    assert!(std::error::Error::source(&error).unwrap().is::<std::fmt::Error>());
}

#[test]
fn a_remedy_is_typed_and_can_be_left_out_of_the_message() {
    let error = Error::from(ErrorKind::AlreadyExists);
    assert_eq!(error.remedy(), Some(Remedy::Overwrite));
    assert_eq!(error.to_string(), "it already exists; to replace it, use `SaveOptions::overwrite(true)`");
    assert_eq!(format!("{error:#}"), "it already exists");
}
