//! During training, a batch norm holds its latest statistics aside, where no visitor or mapper sees them.

use burn_core::{
    module::{Module, ModuleMapper, Param, Parameter},
    tensor::{Bool, Int, Tensor},
};

use crate::params::Kind;

/// Applies pending updates, which a save would otherwise miss, and which would replace what a load put there.
///
/// Only `valid` does that. Clones share their statistics, so it runs on one with nothing left to initialize.
pub(crate) fn catch_up(module: &impl Module) {
    drop(module.clone().map(&mut WithoutLazy).valid());
}

struct WithoutLazy;

fn stand_in<const D: usize, K: Kind>(param: Param<Tensor<D, K>>) -> Param<Tensor<D, K>>
where
    Tensor<D, K>: Parameter,
{
    if param.is_initialized() {
        return param;
    }
    Param::initialized(param.id, Tensor::empty([1; D], &param.lazy_device()))
}

impl ModuleMapper for WithoutLazy {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        stand_in(param)
    }

    fn map_int<const D: usize>(&mut self, param: Param<Tensor<D, Int>>) -> Param<Tensor<D, Int>> {
        stand_in(param)
    }

    fn map_bool<const D: usize>(&mut self, param: Param<Tensor<D, Bool>>) -> Param<Tensor<D, Bool>> {
        stand_in(param)
    }
}
