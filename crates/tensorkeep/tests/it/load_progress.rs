//! Following a load, and cancelling it.
#![cfg(feature = "std")]

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering},
};

use tensorkeep::{Checkpoint, DType, ErrorKind, Module, ModuleRecord, Param, RecordError, TensorData};

const LARGE: usize = 5 << 20;

type Model = Vec<Param<TensorData>>;

fn model() -> Model {
    let lazy =
        |len| Param::uninitialized(DType::U32, [len], move || TensorData::from_vec(vec![9u32; len], [len]).unwrap());
    vec![lazy(3), lazy(LARGE), lazy(3)]
}

/// The first tensor and the last are tied.
fn saved(folder: &tempfile::TempDir) -> ModuleRecord {
    let counting =
        |len: usize| tensorkeep::Tensor::from(TensorData::from_vec((0..len as u32).collect(), [len]).unwrap());
    let (mut checkpoint, small) = (Checkpoint::new(), counting(3));
    for (name, tensor) in [("0", small.clone()), ("1", counting(LARGE)), ("2", small)] {
        checkpoint.insert(name, tensor).unwrap();
    }
    checkpoint.save(folder.path().join("model.safetensors")).unwrap();
    ModuleRecord::load(folder.path().join("model.safetensors")).unwrap()
}

#[test]
fn progress_rises_to_the_total_even_within_a_tensor() {
    let (folder, mut model) = (tempfile::tempdir().unwrap(), model());
    let heard = Arc::new(Mutex::new(Vec::new()));
    let noting = heard.clone();
    let _ = model
        .load_from(saved(&folder).progress(move |now| noting.lock().unwrap().push((now.done, now.total))))
        .unwrap();

    let (heard, total) = (heard.lock().unwrap(), 4 * (LARGE as u64 + 6));
    assert!(heard.is_sorted() && heard.last() == Some(&(total, total)), "{heard:?}");
    assert!(heard.iter().any(|&(done, _)| done > 1 << 20 && done < total - (1 << 20)), "{heard:?}");
    assert!(model[1].val().as_slice::<u32>().unwrap().iter().copied().eq(0..LARGE as u32));
}

#[test]
fn a_cancelled_load_leaves_the_model_as_it_was() {
    let (folder, mut model) = (tempfile::tempdir().unwrap(), model());
    let flag = Arc::new(AtomicBool::new(false));
    let record =
        saved(&folder).cancel_on(flag.clone()).progress(move |now| flag.store(now.done > 1 << 20, Ordering::Relaxed));
    let error = model.load_from(record).unwrap_err();
    assert!(matches!(&error, RecordError::Io(error) if matches!(error.kind(), ErrorKind::Cancelled)), "{error}");
    assert_eq!(model[0].val().as_slice::<u32>().unwrap(), [9; 3]);
}
