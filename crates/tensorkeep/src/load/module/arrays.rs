//! `ndarray` arrays as parameters.

use alloc::vec::Vec;

use ndarray::{Array, ArrayD, Dimension};
use tensorkeep_core::{
    base::{DType, Result, invalid},
    tensor::{Element, TensorData},
};

use super::param::Parameter;

impl<T: Element, D: Dimension + 'static> Parameter for Array<T, D> {
    fn dtype(&self) -> DType {
        T::DTYPE
    }

    fn shape(&self) -> Vec<usize> {
        self.raw_dim().slice().into()
    }

    fn to_data(&self) -> TensorData {
        let values = self.as_slice().map_or_else(|| self.iter().copied().collect(), Vec::from);
        TensorData::from_vec(values, Parameter::shape(self)).expect("an array has as many values as its shape says")
    }

    fn from_data(data: TensorData) -> Result<Self> {
        let shape = data.shape().to_vec();
        let array = ArrayD::from_shape_vec(shape, data.into_vec()?).and_then(ArrayD::into_dimensionality);
        array.map_err(|error| invalid!("the values don't fit the array's type: {error}"))
    }
}
