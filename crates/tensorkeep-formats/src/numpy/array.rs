//! NumPy's description of an array.

use std::sync::Arc;

use tensorkeep_core::{
    base::{Axes, DType, Result, shape},
    tensor::{Step, Storage, Tensor},
};

const TYPE_CODES: &[(&str, DType)] = &[
    ("b1", DType::Bool),
    ("u1", DType::U8),
    ("i1", DType::I8),
    ("u2", DType::U16),
    ("i2", DType::I16),
    ("u4", DType::U32),
    ("i4", DType::I32),
    ("u8", DType::U64),
    ("i8", DType::I64),
    ("f2", DType::F16),
    ("f4", DType::F32),
    ("f8", DType::F64),
    ("c8", DType::C64),
    ("c16", DType::C128),
];

/// A numeric or boolean NumPy type.
#[derive(Clone, Copy)]
pub(crate) struct NumpyType {
    pub(crate) dtype: DType,
    big_endian: bool,
}

impl NumpyType {
    /// From a byte order such as `<` and a code such as `f4`.
    pub(crate) fn new(byte_order: &str, code: &str) -> Option<Self> {
        let dtype = match (byte_order, code) {
            // How ml_dtypes and MLX spell these in a file. NumPy's own opaque bytes have no byte order.
            ("<" | ">", "V2") => DType::BF16,
            (_, "f1") => DType::F8E5M2,
            (_, "c4") => DType::C32,
            _ => TYPE_CODES.iter().find(|(known, _)| *known == code)?.1,
        };
        Some(Self::of(byte_order, dtype))
    }

    pub(crate) fn of(byte_order: &str, dtype: DType) -> Self {
        Self { dtype, big_endian: byte_order == ">" }
    }

    pub(crate) fn code(dtype: DType) -> Option<&'static str> {
        TYPE_CODES.iter().find(|(_, known)| *known == dtype).map(|&(code, _)| code)
    }

    /// An array that fills `storage`, where `order` lists its axes from the outermost to the innermost.
    pub(crate) fn array(self, storage: Arc<Storage>, shape: Axes<usize>, order: &[usize]) -> Result<Tensor> {
        shape::byte_len(self.dtype, &shape)?;
        let mut strides = vec![0; shape.len()];
        for (&axis, stride) in order.iter().zip(shape::row_major(&shape::permuted(&shape, order), self.dtype.width())) {
            strides[axis] = stride;
        }
        let tensor = Tensor::view(storage, self.dtype, shape, 0, strides.into())?;
        Ok(if self.big_endian { tensor.then(Step::SwapBytes) } else { tensor })
    }
}

/// The axis order of a C or Fortran array.
pub(crate) fn axis_order(rank: usize, fortran: bool) -> Vec<usize> {
    (0..rank).map(|axis| if fortran { rank - 1 - axis } else { axis }).collect()
}
