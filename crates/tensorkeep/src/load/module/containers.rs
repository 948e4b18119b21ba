//! `Module` for a parameter, and for the standard types that hold modules.

use alloc::{boxed::Box, collections::BTreeMap, vec::Vec};
use core::marker::PhantomData;

use tensorkeep_core::base::DType;

use super::{
    param::{Param, Parameter},
    traits::Module,
    walk::{ModuleMapper, ModuleVisitor, Walk},
};
use crate::load::LayerKind;

impl<T: Parameter> Module for Param<T> {
    fn visit_members<V: ModuleVisitor>(&self, walk: &mut Walk<'_, V>) {
        match self.dtype() {
            DType::Bool => walk.walker.visit_bool(&walk.place, self),
            dtype if dtype.is_int() => walk.walker.visit_int(&walk.place, self),
            _ => walk.walker.visit_float(&walk.place, self),
        }
    }

    fn map_members<M: ModuleMapper>(&mut self, walk: &mut Walk<'_, M>) {
        match self.dtype() {
            DType::Bool => walk.walker.map_bool(&walk.place, self),
            dtype if dtype.is_int() => walk.walker.map_int(&walk.place, self),
            _ => walk.walker.map_float(&walk.place, self),
        }
    }

    fn layer_kind(&self) -> Option<LayerKind> {
        None
    }
}

/// Types that add nothing to the path of the module inside them, if there is one.
macro_rules! transparent {
    ($([$($generics:tt)*] $type:ty: |$this:ident| $inner:expr, $inner_mut:expr;)*) => {$(
        impl<$($generics)*> Module for $type {
            fn visit_members<V: ModuleVisitor>(&self, walk: &mut Walk<'_, V>) {
                let $this = self;
                $inner.into_iter().for_each(|inner| inner.visit_members(walk));
            }

            fn map_members<M: ModuleMapper>(&mut self, walk: &mut Walk<'_, M>) {
                let $this = self;
                $inner_mut.into_iter().for_each(|inner| inner.map_members(walk));
            }

            fn layer_kind(&self) -> Option<LayerKind> {
                let $this = self;
                $inner.and_then(Module::layer_kind)
            }
        }
    )*};
}

transparent! {
    [T: Module] Option<T>: |option| option.as_ref(), option.as_mut();
    [T: Module + ?Sized] Box<T>: |boxed| Some(&**boxed), Some(&mut **boxed);
    [T: ?Sized] PhantomData<T>: |_marker| None::<&()>, None::<&mut ()>;
}

/// Types whose members have names or indexes.
macro_rules! container {
    ([$($generics:tt)*] $type:ty: |$this:ident, $walk:ident| $visit:expr, $map:expr) => {
        impl<$($generics)*> Module for $type {
            fn visit_members<V: ModuleVisitor>(&self, $walk: &mut Walk<'_, V>) {
                let $this = self;
                $visit;
            }

            fn map_members<M: ModuleMapper>(&mut self, $walk: &mut Walk<'_, M>) {
                let $this = self;
                $map;
            }

            fn layer_kind(&self) -> Option<LayerKind> {
                Some(LayerKind::Container)
            }
        }
    };
}

container!([T: Module] [T]: |items, walk|
    items.iter().enumerate().for_each(|(index, item)| walk.visit(index, item)),
    items.iter_mut().enumerate().for_each(|(index, item)| walk.map(index, item)));
container!([T: Module] Vec<T>: |items, walk| items[..].visit_members(walk), items[..].map_members(walk));
container!([T: Module, const N: usize] [T; N]: |items, walk| items[..].visit_members(walk), items[..].map_members(walk));
container!([K: AsRef<str>, T: Module] BTreeMap<K, T>: |entries, walk|
    entries.iter().for_each(|(key, item)| walk.visit(key.as_ref(), item)),
    entries.iter_mut().for_each(|(key, item)| walk.map(key.as_ref(), item)));

#[cfg(feature = "std")]
container!([K: AsRef<str>, T: Module, S] std::collections::HashMap<K, T, S>: |entries, walk|
    by_key(entries.iter()).for_each(|(key, item)| walk.visit(key, item)),
    by_key(entries.iter_mut()).for_each(|(key, item)| walk.map(key, item)));

/// A hash map's own order would make the same model save as different bytes.
#[cfg(feature = "std")]
fn by_key<'a, K: AsRef<str> + 'a, T>(entries: impl Iterator<Item = (&'a K, T)>) -> impl Iterator<Item = (&'a str, T)> {
    let mut entries: Vec<_> = entries.map(|(key, item)| (key.as_ref(), item)).collect();
    entries.sort_by_key(|&(key, _)| key);
    entries.into_iter()
}

macro_rules! tuples {
    ($(($($type:ident $index:tt)*))*) => {$(
        container!([$($type: Module),*] ($($type,)*): |_tuple, _walk|
            { $(_walk.visit($index, &_tuple.$index);)* },
            { $(_walk.map($index, &mut _tuple.$index);)* });
    )*};
}

tuples! {
    ()
    (A 0)
    (A 0 B 1)
    (A 0 B 1 C 2)
    (A 0 B 1 C 2 D 3)
    (A 0 B 1 C 2 D 3 E 4)
    (A 0 B 1 C 2 D 3 E 4 F 5)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9)
}
