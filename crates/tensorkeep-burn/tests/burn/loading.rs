//! What a load does to a module, and what it leaves alone.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use burn::{
    module::{Module, Param, ParamId},
    nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig},
    tensor::{DType as BurnDType, Device, Tensor},
};
use tensorkeep::{
    Cast, Convention, DType, DTypePolicy, Error, Format, ModuleRecord, OpenOptions, RecordError, Rules, Source,
};
use tensorkeep_burn::Weights;

use crate::support::*;

#[derive(Module, Debug)]
struct Normed {
    norm: BatchNorm,
    head: Linear,
}

impl Normed {
    fn new(device: &Device) -> Self {
        Self { norm: BatchNormConfig::new(STEPS).init(device), head: square(device) }
    }

    fn loaded() -> Self {
        let mut model = Self::new(&cpu());
        let _ = model.norm.load_weights_from(weights("batch_norm")).unwrap();
        let _ = model.head.load_weights_from(weights("square")).unwrap();
        model
    }

    /// Leaves the norm with an update that its statistics don't show yet.
    fn train_norm(&self) {
        self.norm.forward(input().to_device(&cpu().autodiff()).autodiff());
    }
}

#[test]
fn a_foreign_checkpoint_is_cast_to_the_modules_type() {
    let narrow = weights("square").apply(&Rules::new().cast(DType::BF16)).unwrap();
    let mut model = square(&cpu());
    assert_eq!(model.load_weights_from(&narrow).unwrap().cast.len(), 2);
    let widened = narrow.apply(&Rules::new().cast(DType::F32)).unwrap();
    assert_eq!(contents(&model.to_checkpoint(Convention::PyTorch).unwrap()), contents(&widened));
    assert_eq!(model.forward(input()).dtype(), BurnDType::F32);

    let _ = model.load_weights_from(ModuleRecord::from(narrow).with_dtype_policy(DTypePolicy::FromRecord)).unwrap();
    assert_eq!(model.weight.dtype(), BurnDType::BF16);
}

#[test]
fn burns_own_checkpoint_keeps_its_types() {
    let own = square(&cpu()).to_checkpoint(Convention::Burn).unwrap();
    let mut model = square(&cpu());
    let report = model.load_weights_from(own.apply(&Rules::new().cast(Cast::to(DType::F16))).unwrap()).unwrap();
    assert_eq!(report.retyped.len(), 2);
    assert!(report.to_string().contains("weight: F16 in place of F32"), "{report}");
    assert_eq!(model.weight.dtype(), BurnDType::F16);
}

#[test]
fn ids_come_from_the_checkpoint_if_it_has_them() {
    let (saved, mut model) = (square(&cpu()), square(&cpu()));
    let own = model.weight.id;
    let _ = model.load_weights_from(weights("square")).unwrap();
    assert_eq!(model.weight.id, own);
    let _ = model.load_weights_from(saved.to_checkpoint(Convention::Burn).unwrap()).unwrap();
    assert_eq!((model.weight.id, model.bias.unwrap().id), (saved.weight.id, saved.bias.unwrap().id));
}

#[test]
fn no_initializer_runs_and_what_is_not_loaded_stays_lazy() {
    let mut model = Mlp::new(&cpu());
    let never = |_: &Device, _| unreachable!("the initializer ran");
    model.up.weight = Param::uninitialized(ParamId::new(), never, cpu(), true, [WIDTH, 8].into());
    let most = weights("mlp").apply(&Rules::new().drop("mix.*")).unwrap();
    assert!(!model.check_weights(&most).unwrap().is_ok());
    let _ = refusal(model.load_weights_from(&most));
    assert!(!model.down.weight.is_initialized());

    let report = model.load_weights_from(ModuleRecord::from(most).allow_partial(true)).unwrap();
    assert_eq!(report.missing, ["mix.weight", "mix.bias"]);
    assert!(model.up.weight.is_initialized() && !model.mix.weight.is_initialized());
}

#[test]
fn frozen_parameters_stay_frozen_and_the_others_get_gradients() {
    let device = cpu().autodiff();
    let mut model = Mlp::new(&device);
    model.down = model.down.no_grad();
    let _ = model.load_weights_from(weights("mlp")).unwrap();
    let gradients = model.forward(Tensor::ones([1, 1, WIDTH], &device)).sum().backward();
    let has_gradient = [&model.up, &model.down, &model.mix].map(|layer| layer.weight.grad(&gradients).is_some());
    assert_eq!(has_gradient, [true, false, true]);
}

/// Fails to read its last byte once it is broken.
struct Failing {
    bytes: Vec<u8>,
    is_broken: Arc<AtomicBool>,
}

impl Source for Failing {
    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> tensorkeep::Result<()> {
        let range = offset as usize..offset as usize + buffer.len();
        if range.end == self.bytes.len() && self.is_broken.load(Ordering::Relaxed) {
            return Err(Error::custom("the disk is gone"));
        }
        buffer.copy_from_slice(&self.bytes[range]);
        Ok(())
    }
}

#[test]
fn a_failure_changes_nothing_not_even_statistics() {
    let checkpoint = Normed::loaded().to_checkpoint(Convention::Burn).unwrap();
    let is_broken = Arc::new(AtomicBool::new(false));
    let source = Failing { bytes: checkpoint.to_bytes(Format::Safetensors).unwrap(), is_broken: is_broken.clone() };
    let unreadable = OpenOptions::new().open_source(source).unwrap();
    is_broken.store(true, Ordering::Relaxed);

    let mut model = Normed::new(&cpu());
    let before = (state(&model), model.head.weight.id);
    let error = model.load_weights_from(unreadable).unwrap_err();
    assert!(matches!(error, RecordError::Io(_)) && error.to_string().contains("the disk is gone"), "{error}");
    let _ = refusal(model.load_weights_from(checkpoint.apply(&Rules::new().slice("head.bias", 0, ..2)).unwrap()));
    assert_eq!((state(&model), model.head.weight.id), before);
}

#[test]
fn a_pending_update_does_not_replace_loaded_statistics() {
    let saved = Normed::loaded();
    // The head stays lazy, as a branch that training never took would.
    let mut model = Normed::new(&cpu().autodiff());
    model.train_norm();
    let _ = model.load_weights_from(saved.to_checkpoint(Convention::Burn).unwrap()).unwrap();
    assert_eq!(state(&model.valid()), state(&saved));
}

#[test]
fn a_pending_update_is_saved() {
    let model = Normed::new(&cpu().autodiff());
    let before = state(&model);
    model.train_norm();
    let saved = contents(&model.to_checkpoint(Convention::Burn).unwrap());
    assert_ne!(saved["norm.running_mean"], before["norm.running_mean"]);
    assert_eq!(saved, state(&model.valid()));
}

#[test]
#[expect(unsafe_code)]
fn a_mapped_file_becomes_the_weights_without_a_copy() {
    let (folder, config) = (tempfile::tempdir().unwrap(), LinearConfig::new(256, 128).with_bias(false));
    let original = config.init(&cpu());
    for name in ["linear.safetensors", "linear.pt"] {
        let path = folder.path().join(name);
        original.export_weights(&path).unwrap();
        // SAFETY: the file is this test's own, and is not written again.
        let checkpoint = unsafe { OpenOptions::new().mmap(true) }.open(&path).unwrap();
        let mut model = config.init(&cpu());
        let _ = model.load_weights_from(checkpoint).unwrap();
        assert_eq!(model.weight.val().into_data(), original.weight.val().into_data());
        if cfg!(target_os = "linux") {
            assert!(std::fs::read_to_string("/proc/self/maps").unwrap().contains(path.to_str().unwrap()), "{name}");
        }
    }
}
