//! One walk over a module's float, int and bool parameters alike.

use burn_core::{
    module::{Module, ModuleVisitor, Param, Parameter},
    tensor::{Bool, DType, Device, Float, Int, Tensor, kind::Basic},
};

/// What differs between the three kinds of tensor.
pub(crate) trait Kind: Basic + Send + Sync + 'static {
    /// The type that a lazy parameter will have.
    fn default_dtype(device: &Device) -> DType;
}

impl Kind for Float {
    fn default_dtype(device: &Device) -> DType {
        device.settings().float_dtype.into()
    }
}

impl Kind for Int {
    fn default_dtype(device: &Device) -> DType {
        device.settings().int_dtype.into()
    }
}

impl Kind for Bool {
    fn default_dtype(device: &Device) -> DType {
        device.settings().bool_dtype.into()
    }
}

/// The element type that a parameter has or will have. A lazy one stays lazy.
pub(crate) fn dtype_of<const D: usize, K: Kind>(param: &Param<Tensor<D, K>>) -> DType
where
    Tensor<D, K>: Parameter,
{
    if param.is_initialized() { param.dtype() } else { K::default_dtype(&param.lazy_device()) }
}

/// One segment of a parameter's path.
pub(crate) struct Segment {
    pub(crate) name: String,
    /// What it is a member of, as Burn puts it: `Struct:Linear`, `Enum:Head` or `Vec`.
    pub(crate) owner: String,
}

pub(crate) fn dotted(path: &[Segment]) -> String {
    path.iter().map(|segment| segment.name.as_str()).collect::<Vec<_>>().join(".")
}

pub(crate) trait EachParam {
    fn param<const D: usize, K: Kind>(&mut self, path: &[Segment], param: &Param<Tensor<D, K>>)
    where
        Tensor<D, K>: Parameter,
        Param<Tensor<D, K>>: Module;

    /// Sees each member on the way, those of layers without parameters too.
    fn enter(&mut self, _: &Segment) {}
}

pub(crate) fn for_each<E: EachParam>(module: &impl Module, each: E) -> E {
    let mut walk = Walk { path: Vec::new(), each };
    module.visit(&mut walk);
    walk.each
}

struct Walk<E> {
    path: Vec<Segment>,
    each: E,
}

impl<E: EachParam> ModuleVisitor for Walk<E> {
    fn enter_module(&mut self, name: &str, owner: &str) {
        let segment = Segment { name: name.into(), owner: owner.into() };
        self.each.enter(&segment);
        self.path.push(segment);
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.pop();
    }

    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        self.each.param(&self.path, param);
    }

    fn visit_int<const D: usize>(&mut self, param: &Param<Tensor<D, Int>>) {
        self.each.param(&self.path, param);
    }

    fn visit_bool<const D: usize>(&mut self, param: &Param<Tensor<D, Bool>>) {
        self.each.param(&self.path, param);
    }
}
