//! Small models, and ways to look at them.

use tensorkeep::{Checkpoint, DType, Module, ModuleVisitor, Param, ParamId, Parameter, Place, TensorData};

/// `first`, `first + 1` and so on.
pub(crate) fn ramp(shape: &[usize], first: f32) -> TensorData {
    TensorData::from_vec((0..shape.iter().product()).map(|index| first + index as f32).collect(), shape).unwrap()
}

pub(crate) fn checkpoint(tensors: &[(&str, TensorData)]) -> Checkpoint {
    let mut checkpoint = Checkpoint::new();
    tensors.iter().for_each(|(name, data)| checkpoint.insert(name, data.clone()).unwrap());
    checkpoint
}

#[derive(Module, Clone, Debug)]
#[module(kind = Linear)]
pub(crate) struct Linear {
    pub(crate) weight: Param<TensorData>,
    pub(crate) bias: Param<TensorData>,
}

impl Linear {
    pub(crate) fn new(first: f32) -> Self {
        Self { weight: ramp(&[2, 3], first).into(), bias: ramp(&[2], first).into() }
    }

    /// Its initializers panic.
    pub(crate) fn lazy() -> Self {
        let lazy = |shape: &[usize]| Param::uninitialized(DType::F32, shape, || panic!("an initializer ran"));
        Self { weight: lazy(&[2, 3]), bias: lazy(&[2]) }
    }
}

/// Every parameter's path, id and values.
pub(crate) fn state(module: &impl Module) -> Vec<(String, ParamId, TensorData)> {
    struct Collect(Vec<(String, ParamId, TensorData)>);
    impl ModuleVisitor for Collect {
        fn visit_param<T: Parameter>(&mut self, place: &Place, param: &Param<T>) {
            self.0.push((place.path().into(), param.id(), param.val().to_data()));
        }
    }
    let mut collect = Collect(Vec::new());
    module.visit(&mut collect);
    collect.0
}

/// Tensors of these names and shapes, whose values are unrelated and the same on every run.
pub(crate) fn noise(tensors: &[(&str, &[usize])]) -> Checkpoint {
    let mut state = 1u64;
    let mut next = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 56) as f32 / 128.0 - 1.0
    };
    let mut checkpoint = Checkpoint::new();
    for &(name, shape) in tensors {
        let values = (0..shape.iter().product()).map(|_| next()).collect();
        checkpoint.insert(name, TensorData::from_vec::<f32>(values, shape).unwrap()).unwrap();
    }
    checkpoint
}
