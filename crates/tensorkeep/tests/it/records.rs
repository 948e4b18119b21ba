//! Saving a model and loading it back.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use ndarray::Array1;
use tensorkeep::{
    Allow, Checkpoint, DType, DTypePolicy, Error, Format, Module, ModuleRecord, OpenOptions, Param, ParamGroup,
    Parameter, Pattern, RecordError, Report, Rules, Source, TensorData,
};

use crate::support::{
    floats,
    models::{Linear, checkpoint, ramp, state},
};

fn two(first: f32) -> Vec<Linear> {
    vec![Linear::new(first), Linear::new(first + 10.0)]
}

fn changed(record: &ModuleRecord, rules: Rules) -> ModuleRecord {
    record.checkpoint().unwrap().apply(&rules).unwrap().into()
}

/// The report of a load that must fail, and leave the model as it was.
#[track_caller]
fn refusal(model: &mut impl Module, record: ModuleRecord) -> Report {
    let before = state(model);
    let Err(RecordError::Validation(report)) = model.load_from(record) else { panic!("the load must be refused") };
    assert_eq!(state(model), before);
    *report
}

#[test]
fn values_and_ids_come_back_from_bytes_and_files() {
    let (model, folder) = (two(1.0), tempfile::tempdir().unwrap());
    let record = ModuleRecord::from_bytes(model.clone().into_record().into_bytes().unwrap()).unwrap();
    assert_eq!((record.len(), record.is_empty()), (4, false));
    assert_eq!(state(&vec![Linear::lazy(), Linear::lazy()].load_record(record)), state(&model));
    for (name, format) in [("m.bpk", Format::Burnpack), ("m", Format::Burnpack), ("m.safetensors", Format::Safetensors)]
    {
        let path = folder.path().join(name);
        model.save_file(&path).unwrap();
        assert_eq!(Checkpoint::open(&path).unwrap().format(), Some(format));
        assert_eq!(state(&two(0.0).load_file(path)), state(&model));
    }
    assert!(matches!(two(0.0).try_load_file(folder.path().join("absent")), Err(RecordError::Io(_))));
}

#[test]
fn a_tensor_without_an_id_leaves_the_parameter_its_own() {
    let mut model = Linear::lazy();
    let id = model.bias.id();
    let _ = model.load_from(checkpoint(&[("weight", ramp(&[2, 3], 0.0)), ("bias", ramp(&[2], 0.0))])).unwrap();
    assert_eq!((model.bias.id(), model.bias.val()), (id, &ramp(&[2], 0.0)));
}

#[test]
fn clones_of_a_parameter_are_recorded_as_tied() {
    let param = Param::new(floats(&[1.0]));
    let mut parted = param.clone();
    parted.set(floats(&[2.0]));
    assert_eq!((param.clone(), parted, param).to_record().checkpoint().unwrap().ties(), [["0", "2"]]);
}

#[test]
fn the_dtype_policy_decides_who_gives_way() {
    let half = changed(&(Param::new(floats(&[1.5])),).to_record(), Rules::new().cast(DType::F16));
    let flexible = || (Param::new(floats(&[0.0])),);
    assert_eq!(flexible().load_record(half.clone()).0.dtype(), DType::F16);
    assert_eq!(
        flexible().load_record(half.clone().with_dtype_policy(DTypePolicy::CastToModule)).0.val(),
        &floats(&[1.5])
    );

    let mut fixed = (Param::new(Array1::<f32>::zeros(1)),);
    let report = refusal(&mut fixed, half.clone());
    assert_eq!((report.wrong_dtypes[0].found, report.wrong_dtypes[0].expected), (DType::F16, DType::F32));
    assert!(report.to_string().contains("cast_to_module_dtype()"), "{report}");
    assert_eq!(fixed.load_from(half.clone().cast_to_module_dtype()).unwrap().cast.len(), 1);
    assert_eq!(fixed.0.val()[0], 1.5);

    let codes = changed(&half, Rules::new().cast(DType::I8));
    assert_eq!(refusal(&mut flexible(), codes.clone()).wrong_dtypes.len(), 1);
    assert_eq!(refusal(&mut flexible(), codes.cast_to_module_dtype()).wrong_dtypes.len(), 1);

    let large = (Param::new(floats(&[1e9])),).into_record().cast_to_module_dtype();
    let mut narrow = flexible().load_record(half);
    assert!(narrow.load_from(large.clone()).unwrap_err().to_string().contains("overflow"));
    let allowed = ModuleRecord::from(large.checkpoint().unwrap().clone().allow(Allow::LossyCast));
    assert_eq!(narrow.load_from(allowed.cast_to_module_dtype()).unwrap().overflows, 1);
}

#[test]
fn missing_and_unused_tensors_need_their_options() {
    let one = vec![Linear::new(5.0)].into_record();
    assert_eq!(refusal(&mut two(0.0), one.clone().allow_unused(true)).missing, ["1.weight", "1.bias"]);
    let model = vec![Linear::lazy(), Linear::lazy()].load_record(one.allow_partial(true));
    assert!(model[0].bias.is_initialized() && !model[1].bias.is_initialized());

    let (mut small, record) = (vec![Linear::new(0.0)], two(5.0).into_record());
    assert_eq!(refusal(&mut small, record.clone().allow_partial(true)).unused, ["1.weight", "1.bias"]);
    assert_eq!(small.load_from(record.clone().allow_unused(true)).unwrap().applied, ["0.weight", "0.bias"]);

    let foreign = changed(&record, Rules::new().add_prefix("x.")).allow_partial(true).allow_unused(true);
    assert!(refusal(&mut small, foreign).applied.is_empty());
}

#[test]
fn without_validation_a_wrong_shape_is_skipped() {
    let (mut model, record) = (Linear::new(0.0), changed(&Linear::new(5.0).to_record(), Rules::new().transpose("*")));
    assert_eq!(refusal(&mut model, record.clone()).wrong_shapes[0].found, [3, 2]);
    assert_eq!(model.load_from(record.validate(false)).unwrap().wrong_shapes[0].name, "weight");
    assert_eq!((model.weight.val(), model.bias.val()), (&ramp(&[2, 3], 0.0), &ramp(&[2], 5.0)));
}

#[test]
fn a_group_never_touches_the_rest() {
    let trained = two(5.0);
    for group in [ParamGroup::matching("1.*"), ParamGroup::from_ids([trained[1].weight.id(), trained[1].bias.id()])] {
        let part = trained.to_record_group(group.clone()).unwrap();
        assert_eq!(part.len(), 2);
        for record in [part, trained.to_record().group(group)] {
            let model = vec![Linear::lazy(), Linear::lazy()].load_record(record);
            assert!(!model[0].weight.is_initialized());
            assert_eq!(state(&model[1]), state(&trained[1]));
        }
    }
    let nothing = ParamGroup::matching("2.*");
    assert!(matches!(trained.to_record_group(nothing.clone()), Err(RecordError::EmptyGroup)));
    assert!(matches!(two(0.0).load_from(trained.to_record().group(nothing)), Err(RecordError::EmptyGroup)));
    assert!(matches!(
        trained.to_record_group(ParamGroup::matching(Pattern::regex("("))),
        Err(RecordError::BadGroup(_))
    ));
}

#[test]
fn two_parameters_with_one_path_can_be_neither_saved_nor_loaded() {
    #[derive(Module)]
    struct Clash {
        fc: Linear,
        #[module(rename = "fc.bias")]
        other: Param<TensorData>,
    }
    let mut model = Clash { fc: Linear::new(0.0), other: ramp(&[2], 9.0).into() };
    let record = model.to_record();
    assert!(record.clone().into_bytes().unwrap_err().to_string().contains("`fc.bias`"));
    assert_eq!(refusal(&mut model, record).name_clashes, ["fc.bias"]);
}

/// Fails any read of one byte.
struct BadSector(Vec<u8>, Arc<AtomicU64>);

impl Source for BadSector {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
        let hit = (offset..offset + buffer.len() as u64).contains(&self.1.load(Relaxed));
        if hit { Err(Error::custom("bad sector")) } else { Ok(()) }
    }
}

#[test]
fn a_read_error_at_any_tensor_leaves_the_model_as_it_was() {
    let (bytes, bad) = (two(5.0).into_record().into_bytes().unwrap(), Arc::new(AtomicU64::new(u64::MAX)));
    let last = bytes.len() as u64 - 1;
    let file = OpenOptions::new().open_source(BadSector(bytes, bad.clone())).unwrap();
    let mut model = two(0.0);
    let before = state(&model);
    for (from_end, (name, ..)) in (0..).zip(before.iter().rev()) {
        bad.store(last - 256 * from_end, Relaxed);
        assert!(model.dry_run(&file).unwrap().is_ok());
        let Err(RecordError::Io(error)) = model.load_from(&file) else { panic!("{name} must fail") };
        assert_eq!((error.tensor(), state(&model)), (Some(name.as_str()), before.clone()));
    }
}

#[derive(Clone)]
struct Positive(f32);

impl Parameter for Positive {
    fn dtype(&self) -> DType {
        DType::F32
    }

    fn shape(&self) -> Vec<usize> {
        vec![1]
    }

    fn to_data(&self) -> TensorData {
        floats(&[self.0])
    }

    fn from_data(data: TensorData) -> Result<Self, Error> {
        Some(data.as_slice()?[0]).filter(|&value| value > 0.0).map(Self).ok_or_else(|| Error::custom("not positive"))
    }
}

#[test]
fn a_refusal_or_a_panic_in_the_users_code_leaves_the_model_as_it_was() {
    let picky = |value: Positive| if value.0 == 13.0 { panic!("unlucky") } else { value };
    let mut model = (Param::new(Positive(1.0)), Param::new(Positive(1.0)).load_mapper(picky));
    let (before, file) = (state(&model), |last| checkpoint(&[("0", floats(&[2.0])), ("1", floats(&[last]))]));
    assert!(matches!(model.load_from(file(-1.0)), Err(RecordError::Parameter(error)) if error.tensor() == Some("1")));
    assert!(catch_unwind(AssertUnwindSafe(|| model.load_from(file(13.0)))).is_err());
    assert_eq!(state(&model), before);
    let _ = model.load_from(file(3.0)).unwrap();
    assert_eq!(model.1.val().0, 3.0);
}

#[test]
fn load_record_panics_with_the_whole_report() {
    let record = Linear::new(0.0).into_record();
    let report = two(0.0).dry_run(&record).unwrap();
    let panic = catch_unwind(AssertUnwindSafe(|| two(0.0).load_record(record))).unwrap_err();
    assert_eq!(panic.downcast_ref::<String>(), Some(&format!("Failed to load record: {report}")));
}
