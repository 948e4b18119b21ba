//! A number for each axis of a tensor.

use alloc::{
    boxed::Box,
    vec::{self, Vec},
};
use core::{
    fmt,
    hash::{Hash, Hasher},
    ops::{Deref, DerefMut},
    slice,
};

/// A boxed slice that needs no allocation for a vector or a matrix, which most tensors are.
#[derive(Clone, Default)]
pub enum Axes<T> {
    #[default]
    Scalar,
    Vector(T),
    Matrix([T; 2]),
    More(Box<[T]>),
}

impl<T> Deref for Axes<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self {
            Self::Scalar => &[],
            Self::Vector(only) => slice::from_ref(only),
            Self::Matrix(both) => both,
            Self::More(all) => all,
        }
    }
}

impl<T> DerefMut for Axes<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Self::Scalar => &mut [],
            Self::Vector(only) => slice::from_mut(only),
            Self::Matrix(both) => both,
            Self::More(all) => all,
        }
    }
}

impl<T> AsRef<[T]> for Axes<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T> FromIterator<T> for Axes<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let mut values = values.into_iter();
        let Some(first) = values.next() else { return Self::Scalar };
        let Some(second) = values.next() else { return Self::Vector(first) };
        let Some(third) = values.next() else { return Self::Matrix([first, second]) };
        Self::More([first, second, third].into_iter().chain(values).collect())
    }
}

impl<T: Copy> From<&[T]> for Axes<T> {
    fn from(values: &[T]) -> Self {
        values.iter().copied().collect()
    }
}

impl<T, const RANK: usize> From<[T; RANK]> for Axes<T> {
    fn from(values: [T; RANK]) -> Self {
        values.into_iter().collect()
    }
}

impl<T> From<Vec<T>> for Axes<T> {
    fn from(values: Vec<T>) -> Self {
        values.into_iter().collect()
    }
}

impl<T: Copy> IntoIterator for Axes<T> {
    type Item = T;
    type IntoIter = vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        Vec::from(&*self).into_iter()
    }
}

impl<'a, T> IntoIterator for &'a Axes<T> {
    type Item = &'a T;
    type IntoIter = slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<T: PartialEq> PartialEq for Axes<T> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl<T: Eq> Eq for Axes<T> {}

impl<T: Hash> Hash for Axes<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl<T: fmt::Debug> fmt::Debug for Axes<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
