//! Tensor values in memory.

use alloc::{sync::Arc, vec::Vec};
use core::fmt;

use bytemuck::{CheckedBitPattern, NoUninit, allocation::cast_vec};
use half::{bf16, f16};

use crate::{
    base::{Axes, DType, Result, invalid, shape},
    tensor::Buffer,
};

/// A tensor's values, row-major and little-endian. Clones share the memory.
///
/// ```
/// # use tensorkeep::{DType, TensorData};
/// let data = TensorData::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
/// assert_eq!((data.dtype(), data.shape()), (DType::F32, &[2, 2][..]));
/// assert_eq!(data.as_slice::<f32>()?[3], 4.0);
/// # Ok::<(), tensorkeep::Error>(())
/// ```
#[derive(Clone)]
pub struct TensorData {
    dtype: DType,
    shape: Axes<usize>,
    buffer: Arc<Buffer>,
}

impl TensorData {
    /// Takes over `values` without a copy. Fails if their number doesn't fit `shape`.
    pub fn from_vec<T: Element>(values: Vec<T>, shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::new(T::DTYPE, shape.as_ref(), T::into_buffer(values))
    }

    /// Copies little-endian `bytes` of any type. Fails if their number doesn't fit `dtype` and `shape`.
    pub fn from_bytes(bytes: &[u8], dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        check_len(dtype, shape.as_ref(), bytes.len())?;
        let mut buffer = Buffer::zeroed(dtype, bytes.len())?;
        buffer.owned_bytes().copy_from_slice(bytes);
        Self::new(dtype, shape.as_ref(), buffer)
    }

    /// Leaves little-endian bytes with their `owner`, such as a framework's buffer. They are copied only if they are
    /// not aligned for `dtype`. Fails if their number doesn't fit `dtype` and `shape`.
    pub fn from_owner(
        owner: impl AsRef<[u8]> + Send + Sync + 'static,
        dtype: DType,
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        // Moved first, since an owner may hold its bytes inline.
        let owner = Arc::new(owner);
        let bytes = (*owner).as_ref();
        if !bytes.as_ptr().addr().is_multiple_of(dtype.component().width()) {
            return Self::from_bytes(bytes, dtype, shape);
        }
        Self::new(dtype, shape.as_ref(), Buffer::Shared(owner))
    }

    #[doc(hidden)]
    pub fn new(dtype: DType, shape: &[usize], buffer: Buffer) -> Result<Self> {
        check_len(dtype, shape, buffer.bytes().len())?;
        Ok(Self { dtype, shape: shape.into(), buffer: buffer.into() })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis; empty for a scalar.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The values as bytes, aligned for their type.
    pub fn as_bytes(&self) -> &[u8] {
        self.buffer.bytes()
    }

    /// Borrows the values. Fails unless `T` is their type: nothing is converted.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        if T::DTYPE != self.dtype {
            return Err(invalid!("the values are {}, not {}; cast them first", self.dtype, T::DTYPE));
        }
        if self.as_bytes().is_empty() {
            return Ok(&[]);
        }
        bytemuck::checked::try_cast_slice(self.as_bytes())
            .map_err(|_| invalid!("the bytes are not all valid {} values", self.dtype))
    }

    /// Copies the values. Fails unless `T` is their type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.as_slice().map(<[T]>::to_vec)
    }

    /// Hands over the values, without a copy unless they are shared. Fails unless `T` is their type.
    pub fn into_vec<T: Element>(mut self) -> Result<Vec<T>> {
        self.as_slice::<T>()?;
        Arc::get_mut(&mut self.buffer).and_then(T::take_vec).map_or_else(|| self.to_vec(), Ok)
    }
}

fn check_len(dtype: DType, shape: &[usize], found: usize) -> Result<()> {
    match shape::byte_len(dtype, shape) {
        Ok(needed) if needed == found => Ok(()),
        _ => Err(invalid!("{} {dtype} values don't fit the shape {shape:?}", found as u64 * 8 / dtype.bits() as u64)),
    }
}

impl AsRef<[u8]> for TensorData {
    fn as_ref(&self) -> &[u8] {
        self.as_bytes()
    }
}

/// Bit for bit: a NaN equals itself, and 0.0 doesn't equal -0.0.
impl PartialEq for TensorData {
    fn eq(&self, other: &Self) -> bool {
        self.dtype == other.dtype && self.shape == other.shape && self.as_bytes() == other.as_bytes()
    }
}

impl fmt::Debug for TensorData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorData({} {:?})", self.dtype, self.shape)
    }
}

/// A Rust type that [`TensorData`] can hold: the primitive numbers, `bool`, [`f16`](struct@f16) and [`bf16`].
pub trait Element: sealed::Stored + Send + Sync {
    /// The element type that it stands for.
    const DTYPE: DType;
}

mod sealed {
    use super::{Buffer, CheckedBitPattern, NoUninit, Vec};

    pub trait Stored: NoUninit + CheckedBitPattern {
        fn into_buffer(values: Vec<Self>) -> Buffer;
        /// Takes the buffer's allocation, if it can serve as it is.
        fn take_vec(buffer: &mut Buffer) -> Option<Vec<Self>>;
    }
}

macro_rules! elements {
    ($($align:ident: $($type:ty = $dtype:ident),*;)*) => {$($(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Stored for $type {
            fn into_buffer(values: Vec<Self>) -> Buffer {
                Buffer::$align(cast_vec(values))
            }

            fn take_vec(buffer: &mut Buffer) -> Option<Vec<Self>> {
                match buffer {
                    Buffer::$align(words) => Some(cast_vec(core::mem::take(words))),
                    _ => None,
                }
            }
        }
    )*)*};
}

elements! {
    Align1: u8 = U8, i8 = I8;
    Align2: u16 = U16, i16 = I16, f16 = F16, bf16 = BF16;
    Align4: u32 = U32, i32 = I32, f32 = F32;
    Align8: u64 = U64, i64 = I64, f64 = F64;
}

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl sealed::Stored for bool {
    fn into_buffer(values: Vec<Self>) -> Buffer {
        Buffer::Align1(values.into_iter().map(u8::from).collect())
    }

    fn take_vec(_: &mut Buffer) -> Option<Vec<Self>> {
        None
    }
}
