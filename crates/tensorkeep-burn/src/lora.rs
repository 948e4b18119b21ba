//! PEFT's adapters, into and out of Burn's LoRA layers.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use burn_core::{
    module::{LoraAdapter, Module, ModuleMapper, Param, ParamId, Parameter, Reparameterizer},
    tensor::{self as burn, DType, Tensor},
};
use tensorkeep::{
    Checkpoint, Error, ModuleRecord, RecordError, Result,
    adapter::{LowRank, Route},
};

use crate::{
    describe::Description,
    dtypes,
    params::{self, EachParam, Kind, Segment, dotted},
};

pub(crate) fn load<M: Module>(module: &mut M, adapter: &Checkpoint, base: &ModuleRecord) -> Result<(), RecordError> {
    if !params::for_each(module, Factors::default()).by_weight.is_empty() {
        let problem = "the model already has LoRA layers; call `load_adapter` instead of `apply_lora`";
        return Err(RecordError::Parameter(Error::custom(problem)));
    }
    let model = Description::of(module)?;
    let factors = Route::new(base, &model.slots, model.habits())?.import_lora(adapter)?;
    let mut attach = Attach(HashMap::new());
    for (slot, factors) in model.slots.iter().zip(factors) {
        if let Some(LowRank { a, b, scale }) = factors {
            attach.0.insert(slot.path.clone(), (dtypes::into_burn_data(a)?, dtypes::into_burn_data(b)?, scale));
        }
    }
    *module = module.clone().apply_reparameterization(attach);
    Ok(())
}

/// Each weight's two factors and their scale, by its path.
struct Attach(HashMap<String, (burn::TensorData, burn::TensorData, f64)>);

impl Reparameterizer for Attach {
    type Reparam = LoraAdapter;

    fn reparameterize<const D: usize>(
        &mut self,
        path: &str,
        param: Param<Tensor<D>>,
    ) -> (Param<Tensor<D>>, Option<LoraAdapter>) {
        let adapter = self.0.remove(path).map(|(a, b, scale)| {
            let (device, own) = (param.lazy_device(), params::dtype_of(&param));
            let dtype = if own.is_float() { own } else { DType::F32 };
            let [a, b] = [a, b].map(|data| Param::from_tensor(Tensor::from_data(data, (&device, dtype))));
            LoraAdapter { a, b, scale }
        });
        (param.set_require_grad(false), adapter)
    }
}

pub(crate) fn export(module: &impl Module, base: &ModuleRecord, folder: &Path) -> Result<(), RecordError> {
    let Factors { mut by_weight, paths, ids } = params::for_each(module, Factors::default());
    if by_weight.is_empty() {
        return Err(RecordError::Parameter(Error::custom("the model has no LoRA layers")));
    }
    let mut model = Description::of(module)?;
    model.slots.retain(|slot| !paths.contains(&slot.path));
    let adapted = model.slots.iter().filter(|slot| by_weight.contains_key(&slot.path));
    let weights: HashSet<ParamId> = adapted.filter_map(|slot| Some(u64::from(slot.id?).into())).collect();
    let probed = module.clone().map(&mut Probe { weights, factors: ids }).materialize();
    let scales = params::for_each(&probed, Scales(by_weight.keys().map(|path| (path.clone(), 0.0)).collect())).0;

    let mut factors = Vec::new();
    for slot in &model.slots {
        factors.push(match by_weight.remove(&slot.path).as_deref() {
            Some([a, b]) => {
                let (a, b) = (dtypes::from_burn_data(a.clone())?, dtypes::from_burn_data(b.clone())?);
                Some(LowRank { a, b, scale: scales[&slot.path] })
            }
            _ => None,
        });
    }
    Ok(Route::new(base, &model.slots, model.habits())?.export_lora(&factors, folder)?)
}

/// The factors of a module's LoRA layers.
#[derive(Default)]
struct Factors {
    /// The values of `a` and then `b`, by their weight's path.
    by_weight: HashMap<String, Vec<burn::TensorData>>,
    paths: HashSet<String>,
    ids: HashSet<ParamId>,
}

impl EachParam for Factors {
    fn param<const D: usize, K: Kind>(&mut self, path: &[Segment], param: &Param<Tensor<D, K>>)
    where
        Tensor<D, K>: Parameter,
    {
        if let Some((weight, [_lora, factor])) = path.split_last_chunk()
            && factor.owner == "Struct:LoraAdapter"
        {
            self.by_weight.entry(dotted(weight)).or_default().push(param.val().into_data());
            self.paths.insert(dotted(path));
            self.ids.insert(param.id);
        }
    }
}

/// Burn shows a layer's scale to no visitor. With a weight of 0 and factors of 1, the merged weight is that scale.
struct Probe {
    weights: HashSet<ParamId>,
    factors: HashSet<ParamId>,
}

impl ModuleMapper for Probe {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let is_factor = self.factors.contains(&param.id);
        if !is_factor && !self.weights.contains(&param.id) {
            return param;
        }
        Param::initialized(param.id, Tensor::full([1; D], f32::from(is_factor), (&param.lazy_device(), DType::F32)))
    }
}

/// The value of each probed weight, by its path.
struct Scales(HashMap<String, f64>);

impl EachParam for Scales {
    fn param<const D: usize, K: Kind>(&mut self, path: &[Segment], param: &Param<Tensor<D, K>>)
    where
        Tensor<D, K>: Parameter,
    {
        if let Some(scale) = self.0.get_mut(&dotted(path)) {
            *scale = param.val().into_data().iter::<f64>().sum();
        }
    }
}
