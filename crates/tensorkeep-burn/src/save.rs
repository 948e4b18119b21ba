//! A snapshot of a module.

use std::path::Path;

use burn_core::{
    module::{Module, Param, Parameter},
    tensor::{DType, Tensor},
};
use tensorkeep::{
    Checkpoint, Convention, Error, ModuleRecord, RecordError, Result, RotaryOrder,
    adapter::{Recorder, Route, note_rotary_order, to_burn, to_pytorch},
};

use crate::{
    describe::Description,
    dtypes,
    params::{self, EachParam, Kind, Segment, dotted},
    statistics,
};

/// The convention that a file's readers assume. They would take a square weight either way round, with no error.
pub(crate) fn convention_for(path: &Path) -> Convention {
    let is_burnpack = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("bpk"));
    if is_burnpack { Convention::Burn } else { Convention::PyTorch }
}

pub(crate) fn checkpoint(module: &impl Module, convention: Convention) -> Result<Checkpoint, RecordError> {
    let (record, model) = (snapshot(module)?, Description::of(module)?);
    if convention != Convention::PyTorch {
        return Ok(to_burn(&record, &model.slots));
    }
    model.check_like_pytorch(|_| true).map_err(RecordError::Parameter)?;
    model.check_settings_show(|_| true).map_err(RecordError::Parameter)?;
    let mut export = to_pytorch(&record, &model.slots)?;
    if model.has_rotary_encoding {
        note_rotary_order(&mut export, RotaryOrder::Pairs);
    }
    Ok(export)
}

pub(crate) fn checkpoint_like(module: &impl Module, source: &ModuleRecord) -> Result<Checkpoint, RecordError> {
    let model = Description::of(module)?;
    Ok(Route::new(source, &model.slots, model.habits())?.restore(&snapshot(module)?)?)
}

fn snapshot(module: &impl Module) -> Result<Checkpoint, RecordError> {
    statistics::catch_up(module);
    let recorder = params::for_each(module, Snapshot(Ok(Recorder::default()))).0?;
    recorder.finish().checkpoint().cloned()
}

struct Snapshot(Result<Recorder>);

impl EachParam for Snapshot {
    fn param<const D: usize, K: Kind>(&mut self, path: &[Segment], param: &Param<Tensor<D, K>>)
    where
        Tensor<D, K>: Parameter,
        Param<Tensor<D, K>>: Module,
    {
        let Ok(recorder) = &mut self.0 else { return };
        let recorded = match param.dtype() {
            DType::QFloat(_) => quantized(param).map(|tensor| recorder.add_tensor(&dotted(path), tensor)),
            _ => dtypes::from_burn_data(param.transform_for_save().val().into_data())
                .map(|data| recorder.add(&dotted(path), param.id.val().into(), data)),
        };
        if let Err(error) = recorded {
            self.0 = Err(error);
        }
    }
}

/// Through a record of its own, whose burnpack we read with the encoding intact.
fn quantized(param: &impl Module) -> Result<tensorkeep::Tensor> {
    let bytes = param.clone().into_record().into_bytes().map_err(Error::custom)?;
    Checkpoint::from_bytes(bytes.to_vec())?.tensor("").cloned()
}
