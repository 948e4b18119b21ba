//! One parameter of a model.

use alloc::{boxed::Box, sync::Arc, vec::Vec};
use core::fmt;

use once_cell::race::OnceBox;
use tensorkeep_core::{
    base::{DType, ParamId, Result, shape},
    tensor::{Buffer, TensorData},
};

/// A type that a [`Param`] can hold. [`TensorData`] is one, and so is an `ndarray` array under that feature.
///
/// ```
/// use tensorkeep::{DType, Parameter, TensorData};
///
/// #[derive(Clone)]
/// struct Vector(Vec<f32>);
///
/// impl Parameter for Vector {
///     fn dtype(&self) -> DType { DType::F32 }
///     fn shape(&self) -> Vec<usize> { vec![self.0.len()] }
///     fn to_data(&self) -> TensorData { TensorData::from_vec(self.0.clone(), self.shape()).unwrap() }
///     fn from_data(data: TensorData) -> tensorkeep::Result<Self> { data.into_vec().map(Self) }
/// }
/// ```
pub trait Parameter: Clone + Send + Sync + 'static {
    /// Whether [`from_data`](Self::from_data) takes other element types than the parameter has now.
    const ANY_DTYPE: bool = false;

    /// The type of its elements.
    fn dtype(&self) -> DType;

    /// The length of each axis.
    fn shape(&self) -> Vec<usize>;

    /// Its values, row-major.
    fn to_data(&self) -> TensorData;

    /// Makes one from values whose shape and type have been checked. An error stops the load.
    fn from_data(data: TensorData) -> Result<Self>;
}

impl Parameter for TensorData {
    const ANY_DTYPE: bool = true;

    fn dtype(&self) -> DType {
        self.dtype()
    }

    fn shape(&self) -> Vec<usize> {
        self.shape().into()
    }

    fn to_data(&self) -> TensorData {
        self.clone()
    }

    fn from_data(data: TensorData) -> Result<Self> {
        Ok(data)
    }
}

type Mapper<T> = Arc<dyn Fn(T) -> T + Send + Sync>;

/// A value that is saved and loaded, with an id that lasts through both.
///
/// Mappers let the stored form differ from the live one:
///
/// ```
/// # use tensorkeep::{DType, Param, TensorData};
/// # fn random(shape: [usize; 2]) -> TensorData { TensorData::from_vec(vec![0f32; 6], shape).unwrap() }
/// # fn transpose(m: TensorData) -> TensorData { random([m.shape()[1], m.shape()[0]]) }
/// // Recorded and validated as [3, 2], and used as [2, 3].
/// let weight = Param::uninitialized(DType::F32, [3, 2], || random([3, 2]))
///     .init_mapper(transpose)
///     .load_mapper(transpose)
///     .save_mapper(transpose);
/// assert_eq!(weight.val().shape(), [2, 3]);
/// assert_eq!(weight.stored_shape(), [3, 2]);
/// ```
#[derive(Clone)]
pub struct Param<T> {
    id: ParamId,
    state: State<T>,
    save: Option<Mapper<T>>,
    load: Option<Mapper<T>>,
}

#[derive(Clone)]
enum State<T> {
    Ready(T),
    /// Clones share it, so that they agree on the value whichever asks first.
    Lazy(Arc<Lazy<T>>),
}

struct Lazy<T> {
    dtype: DType,
    shape: Vec<usize>,
    /// Whether `init` ends with a mapper, so that the type and shape above are the stored ones.
    mapped: bool,
    init: Arc<dyn Fn() -> T + Send + Sync>,
    value: OnceBox<T>,
}

impl<T: Parameter> Param<T> {
    /// A parameter with a new id.
    pub fn new(value: T) -> Self {
        Self::of(State::Ready(value))
    }

    /// A parameter whose value `init` makes when it is first needed. A load never runs it.
    ///
    /// `dtype` and `shape` are those of what `init` returns. Threads that race may each run it, and one result is kept.
    pub fn uninitialized(
        dtype: DType,
        shape: impl AsRef<[usize]>,
        init: impl Fn() -> T + Send + Sync + 'static,
    ) -> Self {
        let lazy =
            Lazy { dtype, shape: shape.as_ref().into(), mapped: false, init: Arc::new(init), value: OnceBox::new() };
        Self::of(State::Lazy(lazy.into()))
    }

    fn of(state: State<T>) -> Self {
        Self { id: ParamId::random(), state, save: None, load: None }
    }

    /// The same parameter with another id.
    #[must_use]
    pub fn with_id(self, id: ParamId) -> Self {
        Self { id, ..self }
    }

    /// Turns the initial value, which is in the stored form, into the live one. A lazy parameter stays lazy.
    #[must_use]
    pub fn init_mapper(self, map: impl Fn(T) -> T + Send + Sync + 'static) -> Self {
        let state = match self.pending() {
            Some(Lazy { dtype, shape, init, .. }) => {
                let (dtype, shape, first) = (*dtype, shape.clone(), init.clone());
                let init = Arc::new(move || map(first()));
                State::Lazy(Lazy { dtype, shape, mapped: true, init, value: OnceBox::new() }.into())
            }
            None => State::Ready(map(self.val().clone())),
        };
        Self { state, ..self }
    }

    /// Turns the live value into the stored form, for a save or to learn that form's shape.
    #[must_use]
    pub fn save_mapper(self, map: impl Fn(T) -> T + Send + Sync + 'static) -> Self {
        Self { save: Some(Arc::new(map)), ..self }
    }

    /// Turns a loaded value into the live form.
    #[must_use]
    pub fn load_mapper(self, map: impl Fn(T) -> T + Send + Sync + 'static) -> Self {
        Self { load: Some(Arc::new(map)), ..self }
    }

    /// Its id.
    pub fn id(&self) -> ParamId {
        self.id
    }

    /// Its live value, made now if it is lazy.
    pub fn val(&self) -> &T {
        match &self.state {
            State::Ready(value) => value,
            State::Lazy(lazy) => lazy.value.get_or_init(|| Box::new((lazy.init)())),
        }
    }

    /// Its live value, to change in place.
    pub fn val_mut(&mut self) -> &mut T {
        if let State::Lazy(_) = self.state {
            self.set(self.val().clone());
        }
        match &mut self.state {
            State::Ready(value) => value,
            State::Lazy(_) => unreachable!("it was just set"),
        }
    }

    /// Replaces its live value, without running an initializer.
    pub fn set(&mut self, value: T) {
        self.state = State::Ready(value);
    }

    /// Whether it has a value yet.
    pub fn is_initialized(&self) -> bool {
        self.pending().is_none()
    }

    /// The type of its elements. A lazy parameter stays lazy.
    pub fn dtype(&self) -> DType {
        self.pending().map_or_else(|| self.val().dtype(), |lazy| lazy.dtype)
    }

    /// The shape that it is recorded in and validated against. A lazy parameter stays lazy.
    pub fn stored_shape(&self) -> Vec<usize> {
        self.stored_form().1
    }

    fn pending(&self) -> Option<&Lazy<T>> {
        match &self.state {
            State::Lazy(lazy) if lazy.value.get().is_none() => Some(lazy),
            _ => None,
        }
    }

    pub(super) fn stored_form(&self) -> (DType, Vec<usize>) {
        let form = |value: &T| (value.dtype(), value.shape());
        match (self.pending(), &self.save) {
            (None, None) => form(self.val()),
            (None, Some(save)) => form(&save(self.val().clone())),
            (Some(lazy), save) => {
                // Without an init mapper the declared form is the live one, so ask the save mapper about zeros.
                let probe = save.as_ref().filter(|_| !lazy.mapped).and_then(|save| Some(save(lazy.zeros().ok()?)));
                probe.map_or_else(|| (lazy.dtype, lazy.shape.clone()), |stored| form(&stored))
            }
        }
    }

    pub(super) fn stored_data(&self) -> TensorData {
        self.save.as_ref().map_or_else(|| self.val().to_data(), |save| save(self.val().clone()).to_data())
    }

    /// The live value for stored `data`.
    pub(super) fn prepare(&self, data: TensorData) -> Result<T> {
        let value = T::from_data(data)?;
        Ok(match &self.load {
            Some(load) => load(value),
            None => value,
        })
    }

    pub(super) fn restore(&mut self, value: T, id: Option<ParamId>) {
        self.set(value);
        self.id = id.unwrap_or(self.id);
    }
}

impl<T: Parameter> Lazy<T> {
    fn zeros(&self) -> Result<T> {
        let buffer = Buffer::zeroed(self.dtype, shape::byte_len(self.dtype, &self.shape)?)?;
        T::from_data(TensorData::new(self.dtype, &self.shape, buffer)?)
    }
}

impl<T: Parameter> From<T> for Param<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: Parameter> fmt::Debug for Param<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pending() {
            Some(lazy) => write!(f, "Param({}, {} {:?}, uninitialized)", self.id, lazy.dtype, lazy.shape),
            None => write!(f, "Param({}, {} {:?})", self.id, self.val().dtype(), self.val().shape()),
        }
    }
}
