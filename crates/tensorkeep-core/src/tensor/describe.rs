//! The parts of a tensor's description, and the checks that make it sound.

use alloc::{boxed::Box, string::String, sync::Arc, vec::Vec};
use core::fmt;

use super::{decoder::Decoder, layout::Layout};
use crate::{
    base::{Axes, DType, Error, ErrorKind, ParamId, Remedy, Result, shape, unsupported},
    io::Window,
    tensor::TensorData,
};

/// A tensor whose name, type and shape are known, and whose values are read only when asked for.
///
/// It is cheap to clone, and keeps its file open.
#[derive(Clone)]
pub struct Tensor {
    #[doc(hidden)]
    pub name: Arc<str>,
    #[doc(hidden)]
    pub dtype: DType,
    #[doc(hidden)]
    pub shape: Axes<usize>,
    #[doc(hidden)]
    pub id: Option<ParamId>,
    #[doc(hidden)]
    pub layout: Layout,
    /// Whether a read goes on when a cast overflows, or turns most of it to zero.
    #[doc(hidden)]
    pub allows_lossy_cast: bool,
    /// Whether it is one machine's share, so that the rest of its storage must not be read for the checksum's sake.
    #[doc(hidden)]
    pub is_share: bool,
    #[doc(hidden)]
    pub body: Body,
}

#[derive(Clone)]
pub enum Body {
    View(View),
    /// Elements narrower than a byte: the inner tensor's `U8` values are their bytes.
    Packed(Arc<Tensor>),
    /// Other tensors, which cover this one exactly.
    Tiles(Arc<[Tile]>),
    /// Listed, but an error to read.
    Unreadable(Error),
}

#[derive(Clone)]
pub struct Tile {
    /// Where its first element lies in the whole.
    pub corner: Axes<usize>,
    pub tensor: Tensor,
}

/// Element `i` lies at `offset + Σ i[axis] * strides[axis]` in the storage, as a `stored` value that `steps` convert.
#[derive(Clone)]
pub struct View {
    pub storage: Arc<Storage>,
    pub offset: u64,
    pub strides: Axes<u64>,
    pub stored: DType,
    pub steps: Box<[Step]>,
}

impl View {
    /// Whether elements of this shape lie row-major, without gaps and unconverted, so that one copy reads them.
    pub fn is_plain(&self, shape: &[usize]) -> bool {
        self.steps.is_empty() && shape::is_dense(shape, &self.strides, self.stored.width())
    }
}

/// A conversion of each element on its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Step {
    SwapBytes,
    Conjugate,
    Negate,
    Cast(DType),
    /// A cast that [`Tensor::unrounded`] takes back, so that a value is rounded once, to the type that it ends in.
    Round(DType),
}

/// A run of bytes that tensors view.
pub struct Storage {
    pub content: Content,
    /// A storage of which the file says that this one is a copy. It makes their tensors tied, but is never read
    /// instead: another tool may have changed one and kept the claim.
    pub twin: Option<Arc<Storage>>,
    /// Whether its checksum was copied here from another file, by a program that didn't compute it.
    pub has_copied_crc: bool,
}

#[derive(Clone)]
pub enum Content {
    Stored {
        window: Window,
        crc: Option<u32>,
    },
    Memory(TensorData),
    /// Another tensor's row-major values, for a reshape that strides can't express.
    Values(Box<Tensor>),
    /// The row-major values that an encoding stands for.
    Decoded(Arc<Encoding>),
    /// The row-major values that a formula makes from other tensors.
    Computed(Arc<Computation>),
    /// The row-major values of a tensor that has an index of its own.
    Deferred(Arc<dyn Deferred>),
}

/// How the reader runs a formula. See `computed.rs`.
pub struct Computation {
    pub inputs: Vec<Tensor>,
    /// For each input, whether it is read whole, once. The others are read in step with the result.
    pub(super) is_held: Vec<bool>,
    pub(super) decoder: Box<dyn Decoder>,
    /// The fewest elements that are worth making at a time.
    pub(super) least_block: usize,
    /// The most elements that one thread should make, if that is not left to the reader.
    pub(super) task: Option<usize>,
    pub(super) byte_len: u64,
}

/// A tensor whose index is read only when its values are.
pub trait Deferred: Send + Sync {
    fn byte_len(&self) -> u64;
    fn tensor(&self) -> Result<&Tensor>;
    /// Says that all of it is about to be read, without opening it.
    fn announce(&self);
}

/// How a quantized or sparse tensor is stored. Reading the tensor itself gives its dense, dequantized values.
pub struct Encoding {
    name: String,
    pub(super) parts: Vec<Tensor>,
    /// None for a kind that can only be listed.
    #[doc(hidden)]
    pub decoder: Option<Box<dyn Decoder>>,
    shape: Axes<usize>,
    decoded_len: u64,
}

impl Encoding {
    /// A short name for people, such as `Q4_K` or `sparse CSR`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The raw tensors, such as `codes` and `scales`, as the file has them whatever rules were applied since.
    pub fn parts(&self) -> &[Tensor] {
        &self.parts
    }

    /// The size of all the parts.
    pub fn stored_bytes(&self) -> u64 {
        self.parts.iter().map(Tensor::byte_len).fold(0, u64::saturating_add)
    }
}

impl fmt::Debug for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(&self.name).field(&self.parts).finish()
    }
}

impl Storage {
    pub fn stored(window: Window, crc: Option<u32>) -> Arc<Self> {
        Self::new(Content::Stored { window, crc })
    }

    pub fn new(content: Content) -> Arc<Self> {
        Arc::new(Self { content, twin: None, has_copied_crc: false })
    }

    pub(super) fn task(&self) -> Option<usize> {
        let Content::Computed(computation) = &self.content else { return None };
        computation.task
    }

    pub fn len(&self) -> u64 {
        match &self.content {
            Content::Stored { window, .. } => window.len(),
            Content::Memory(data) => data.as_bytes().len() as u64,
            Content::Values(tensor) => tensor.byte_len(),
            Content::Decoded(encoding) => encoding.decoded_len,
            Content::Computed(computation) => computation.byte_len,
            Content::Deferred(deferred) => deferred.byte_len(),
        }
    }
}

/// Equal for tensors that are tied: the same elements of the same storage, converted alike.
#[derive(PartialEq, Eq, Hash)]
pub struct Identity<'a> {
    storage: usize,
    offset: u64,
    strides: &'a [u64],
    steps: &'a [Step],
    dtype: DType,
    shape: &'a [usize],
}

impl Tensor {
    /// A view whose offset and strides count bytes. Fails unless it lies inside the storage.
    #[doc(hidden)]
    pub fn view(
        storage: Arc<Storage>,
        dtype: DType,
        shape: Axes<usize>,
        offset: u64,
        strides: Axes<u64>,
    ) -> Result<Self> {
        let (offset, strides) = match shape::byte_len(dtype, &shape)? {
            // PyTorch lets a tensor without elements point anywhere.
            0 => (0, shape::row_major(&shape, dtype.width())),
            _ => (offset, strides),
        };
        let (needed, available) = (offset.saturating_add(shape::span(&shape, &strides, dtype.width())), storage.len());
        if needed > available {
            return Err(ErrorKind::ShortStorage { needed, available }.into());
        }
        Ok(Self::new(dtype, shape, Body::View(View { storage, offset, strides, stored: dtype, steps: Box::default() })))
    }

    /// Row-major values from the start of the storage.
    #[doc(hidden)]
    pub fn dense(storage: Arc<Storage>, dtype: DType, shape: Axes<usize>) -> Result<Self> {
        let (needed, available) = (shape::byte_len(dtype, &shape)? as u64, storage.len());
        match needed <= available {
            true => Ok(Self::whole(storage, dtype, shape)),
            false => Err(ErrorKind::ShortStorage { needed, available }.into()),
        }
    }

    /// A tensor that `decoder` computes from named `parts`. Without a decoder, it is an error to read.
    #[doc(hidden)]
    pub fn encoded(
        name: String,
        parts: Vec<Self>,
        decoder: Option<Box<dyn Decoder>>,
        dtype: DType,
        shape: Axes<usize>,
    ) -> Result<Self> {
        let encoding = Encoding {
            name,
            parts,
            decoder,
            decoded_len: shape::byte_len(dtype, &shape)? as u64,
            shape: shape.clone(),
        };
        Ok(Self::whole(Storage::new(Content::Decoded(encoding.into())), dtype, shape))
    }

    pub(super) fn whole(storage: Arc<Storage>, dtype: DType, shape: Axes<usize>) -> Self {
        let body = if dtype.is_packed() {
            let bytes = shape.iter().product::<usize>() * dtype.bits() / 8;
            Body::Packed(Self::whole(storage, DType::U8, [bytes].into()).into())
        } else {
            let strides = shape::row_major(&shape, dtype.width());
            Body::View(View { storage, offset: 0, strides, stored: dtype, steps: Box::default() })
        };
        Self::new(dtype, shape, body)
    }

    /// The shape must have passed [`shape::byte_len`].
    #[doc(hidden)]
    pub fn new(dtype: DType, shape: Axes<usize>, body: Body) -> Self {
        Self {
            name: Arc::default(),
            dtype,
            shape,
            id: None,
            layout: Layout::default(),
            allows_lossy_cast: false,
            is_share: false,
            body,
        }
    }

    /// A tensor with a type and a shape but no values, to stand in a target for `Checkpoint::fit`.
    pub fn placeholder(dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        shape::byte_len(dtype, shape.as_ref())?;
        Ok(Self::new(dtype, shape.as_ref().into(), Body::Unreadable(ErrorKind::NoData.into())))
    }

    /// Its name in the checkpoint.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of the values that reading gives.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis; empty for a scalar.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The id of the parameter that it was saved from.
    pub fn id(&self) -> Option<ParamId> {
        self.id
    }

    /// The same tensor with a parameter id.
    #[must_use]
    pub fn with_id(self, id: ParamId) -> Self {
        Self { id: Some(id), ..self }
    }

    /// The number of elements.
    pub fn element_count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size of the values that reading gives.
    pub fn byte_len(&self) -> u64 {
        self.element_count() as u64 * self.dtype.bits() as u64 / 8
    }

    /// The stored bytes that are its row-major values, if reading it is one copy.
    #[doc(hidden)]
    pub fn stored_plainly(&self) -> Option<Window> {
        let bytes = self.unpacked();
        let Body::View(view) = &bytes.body else { return None };
        let Content::Stored { window, .. } = &view.storage.content else { return None };
        window.slice(view.offset, self.byte_len()).ok().filter(|_| view.is_plain(&bytes.shape))
    }

    /// How it is stored, if it is quantized or sparse.
    pub fn encoding(&self) -> Option<&Encoding> {
        let Body::View(view) = &self.body else { return None };
        match &view.storage.content {
            Content::Decoded(encoding) => Some(encoding),
            Content::Values(inner) => inner.encoding(),
            _ => None,
        }
    }

    /// Whether reading it in order jumps about in its storage.
    #[doc(hidden)]
    pub fn is_transposed(&self) -> bool {
        let view = match &self.body {
            Body::View(view) => view,
            Body::Tiles(tiles) => return tiles.iter().any(|tile| tile.tensor.is_transposed()),
            _ => return false,
        };
        let strides = view.strides.iter().zip(&self.shape).filter(|&(&stride, &len)| len > 1 && stride > 0);
        !strides.is_sorted_by(|outer, inner| outer.0 >= inner.0)
            || matches!(&view.storage.content, Content::Values(inner) if inner.is_transposed())
    }

    /// Whether even the elements of one row lie apart in its storage, which is not so if rows are only reordered.
    #[doc(hidden)]
    pub fn has_scattered_rows(&self) -> bool {
        match &self.body {
            Body::View(view) => {
                view.strides.last().is_some_and(|&stride| stride > view.stored.width() as u64)
                    || matches!(&view.storage.content, Content::Values(inner) if inner.has_scattered_rows())
            }
            Body::Tiles(tiles) => tiles.iter().any(|tile| tile.tensor.has_scattered_rows()),
            Body::Packed(_) | Body::Unreadable(_) => false,
        }
    }

    /// How many of its elements are work enough for one thread, if it views a formula that says.
    pub(super) fn task(&self) -> Option<usize> {
        let Body::View(view) = &self.body else { return None };
        view.storage.task()
    }

    /// Whether it is all that a formula makes, and not a slice of that.
    pub(super) fn is_wholly_computed(&self) -> bool {
        let view = match &self.body {
            Body::View(view) => view,
            Body::Tiles(tiles) => return tiles.iter().all(|tile| tile.tensor.is_wholly_computed()),
            Body::Packed(_) | Body::Unreadable(_) => return false,
        };
        let views_all = self.element_count() as u64 * view.stored.width() as u64 == view.storage.len();
        match &view.storage.content {
            Content::Computed(_) => views_all,
            Content::Values(inner) => views_all && inner.is_wholly_computed(),
            _ => false,
        }
    }

    /// Whether any of it comes from an encoding.
    #[doc(hidden)]
    pub fn is_decoded(&self) -> bool {
        self.encoding().is_some()
            || matches!(&self.body, Body::Tiles(tiles) if tiles.iter().any(|tile| tile.tensor.is_decoded()))
    }

    /// Its [encoding](Self::encoding), if no rule has cut, moved or cast its values, so that the parts can stand for it.
    pub fn untouched_encoding(&self) -> Option<&Encoding> {
        let Body::View(view) = &self.body else { return None };
        let Content::Decoded(encoding) = &view.storage.content else { return None };
        let is_whole = self.byte_len() == encoding.decoded_len && self.shape == encoding.shape;
        (is_whole && view.is_plain(&self.shape)).then_some(encoding)
    }

    /// Whether it has values to read. A meta tensor doesn't, nor one in an encoding that can only be listed.
    pub fn has_data(&self) -> bool {
        self.check_readable().is_ok()
    }

    #[doc(hidden)]
    pub fn check_readable(&self) -> Result<()> {
        match &self.unpacked().body {
            Body::Unreadable(error) => Err(error.clone().at_tensor(&self.name)),
            _ => match self.encoding() {
                Some(Encoding { name, decoder: None, .. }) => Err(unsupported!("its encoding {name} can't be decoded")
                    .with_remedy(Remedy::Drop)
                    .at_tensor(&self.name)),
                _ => Ok(()),
            },
        }
    }

    /// The tensor of whole-byte elements that has this one's bytes.
    #[doc(hidden)]
    pub fn unpacked(&self) -> &Self {
        match &self.body {
            Body::Packed(bytes) => bytes,
            _ => self,
        }
    }

    /// None for a tensor that can't be tied to another.
    #[doc(hidden)]
    pub fn identity(&self) -> Option<Identity<'_>> {
        self.identify(|storage| storage.twin.as_ref().unwrap_or(storage))
    }

    /// Like [`identity`](Self::identity), but takes no file's word that two storages are copies.
    #[doc(hidden)]
    pub fn exact_identity(&self) -> Option<Identity<'_>> {
        self.identify(|storage| storage)
    }

    /// Whether it is the same description, so that no rule has changed one of them.
    #[doc(hidden)]
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.dtype == other.dtype && self.shape == other.shape && self.exact_identity() == other.exact_identity()
    }

    fn identify(&self, original: fn(&Arc<Storage>) -> &Arc<Storage>) -> Option<Identity<'_>> {
        let (storage, offset, strides, steps) = match &self.unpacked().body {
            _ if self.element_count() == 0 => return None,
            Body::View(view) => {
                (Arc::as_ptr(original(&view.storage)).addr(), view.offset, &*view.strides, &*view.steps)
            }
            Body::Tiles(tiles) => (Arc::as_ptr(tiles).addr(), 0, &[][..], &[][..]),
            _ => return None,
        };
        Some(Identity { storage, offset, strides, steps, dtype: self.dtype, shape: &self.shape })
    }
}

impl From<TensorData> for Tensor {
    fn from(data: TensorData) -> Self {
        let (dtype, shape) = (data.dtype(), data.shape().into());
        Self::whole(Storage::new(Content::Memory(data)), dtype, shape)
    }
}

/// Equal when tied, or alike and without values. To compare values, read them.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.dtype == other.dtype && self.shape == other.shape && self.identity() == other.identity()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({:?} {} {:?})", self.name, self.dtype, self.shape)
    }
}
