//! The planner, for a model that Python describes.

use std::collections::BTreeMap;

use pyo3::{exceptions::PyValueError, prelude::*};
use tensorkeep::{
    DTypePolicy, LayerKind, ModuleRecord, RotaryOrder,
    adapter::{self, Habits, NormScale, Orientation},
};

use crate::{
    checkpoint::Checkpoint,
    checks::Fit,
    errors::Raise,
    rules::Rules,
    tensor::{Tensor, dtype},
    waiting, wording,
};

#[derive(FromPyObject)]
pub(crate) struct Slot {
    path: String,
    dtype: String,
    shape: Vec<usize>,
    id: u64,
    layer: String,
    norm_adds_one: Option<bool>,
}

impl Slot {
    fn described(self) -> PyResult<adapter::Slot> {
        let is_matrix = self.shape.len() == 2;
        let mut slot = adapter::Slot::new(self.path, dtype(&self.dtype)?, self.shape);
        slot.id = Some(self.id.into());
        slot.layer = match self.layer.as_str() {
            "linear" => LayerKind::Linear,
            "conv" => LayerKind::Conv,
            "embedding" => LayerKind::Embedding,
            "norm" => LayerKind::Norm,
            _ => LayerKind::Other,
        };
        slot.orientation = (slot.layer == LayerKind::Linear && is_matrix).then_some(Orientation::OutIn);
        slot.norm = self.norm_adds_one.map(|adds| if adds { NormScale::OnePlusWeight } else { NormScale::Weight });
        Ok(slot)
    }
}

/// The arguments of `tensorkeep.load_into`.
#[derive(FromPyObject)]
pub(crate) struct Options {
    infer_rules: bool,
    allow_partial: bool,
    allow_unused: bool,
    skip_wrong_shapes: bool,
    rotary: Option<String>,
    own_rotary: Option<String>,
    keep_rotary_rows: bool,
    cast: bool,
}

/// The fields of `tensorkeep.Report`.
#[derive(IntoPyObject)]
struct Report {
    ok: bool,
    text: String,
    applied: Vec<String>,
    grounds: BTreeMap<String, String>,
    missing: Vec<String>,
    unused: Vec<String>,
    wrong_shapes: Vec<String>,
    wrong_dtypes: Vec<String>,
    wrong_rotary_rows: Vec<String>,
    offset_norms: Vec<String>,
    unknown_meanings: Vec<String>,
    cast: Vec<String>,
    warnings: Vec<String>,
    inferred: Rules,
    proposal: Fit,
}

fn rotary_order(name: Option<String>) -> PyResult<Option<RotaryOrder>> {
    match name.as_deref() {
        None => Ok(None),
        Some("pairs") => Ok(Some(RotaryOrder::Pairs)),
        Some("halves") => Ok(Some(RotaryOrder::Halves)),
        Some(_) => Err(PyValueError::new_err("`rotary` is neither \"pairs\" nor \"halves\"")),
    }
}

/// A load, in the library's terms.
pub(crate) fn request(
    checkpoint: &Checkpoint,
    slots: Vec<Slot>,
    options: Options,
) -> PyResult<(ModuleRecord, Vec<adapter::Slot>, Habits)> {
    let slots = slots.into_iter().map(Slot::described).collect::<PyResult<Vec<_>>>()?;
    let record = ModuleRecord::from(checkpoint.for_pytorch())
        .with_dtype_policy(if options.cast { DTypePolicy::CastToModule } else { DTypePolicy::FromRecord })
        .infer_rules(options.infer_rules)
        .allow_partial(options.allow_partial)
        .allow_unused(options.allow_unused)
        .keep_rotary_rows(options.keep_rotary_rows)
        .validate(!options.skip_wrong_shapes);
    let record = rotary_order(options.rotary)?.into_iter().fold(record, ModuleRecord::rotary);
    let habits = Habits::default().dropping_bookkeeping();
    let habits = rotary_order(options.own_rotary)?.into_iter().fold(habits, Habits::rotating);
    Ok((record, slots, habits))
}

#[pyclass(frozen, module = "tensorkeep._native")]
pub(crate) struct Plan(adapter::Plan);

#[pymethods]
impl Plan {
    #[new]
    fn new(py: Python<'_>, checkpoint: &Checkpoint, slots: Vec<Slot>, options: Options) -> PyResult<Self> {
        let (record, slots, habits) = request(checkpoint, slots, options)?;
        waiting::abandonable(py, move || adapter::Plan::new(&record, &slots, habits))?.map(Self).or_raise()
    }

    /// For each slot, the tensor that it takes.
    fn tensors(&self) -> Vec<Option<Tensor>> {
        self.0.tensors().iter().map(|tensor| tensor.clone().map(Tensor)).collect()
    }

    fn report(&self) -> Report {
        let report = self.0.report().clone();
        let text = report.worded(&wording::PYTHON).to_string();
        let grounds = report.grounds.iter().map(|ground| format!("{ground:?}").to_lowercase());
        Report {
            ok: report.is_ok(),
            text,
            grounds: report.applied.iter().cloned().zip(grounds).collect(),
            applied: report.applied,
            missing: report.missing,
            unused: report.unused,
            wrong_shapes: report.wrong_shapes.into_iter().map(|mismatch| mismatch.name).collect(),
            wrong_dtypes: report.wrong_dtypes.into_iter().map(|mismatch| mismatch.name).collect(),
            cast: report.cast.into_iter().map(|mismatch| mismatch.name).collect(),
            wrong_rotary_rows: report.wrong_rotary_rows,
            offset_norms: report.offset_norms,
            unknown_meanings: report.unknown_meanings,
            warnings: wording::warnings(&report.warnings),
            inferred: Rules(report.inferred),
            proposal: report.proposal.into(),
        }
    }
}
