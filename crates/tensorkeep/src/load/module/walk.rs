//! Visiting parameters by their paths.

use alloc::string::String;
use core::fmt::{Display, Write};

use super::param::{Param, Parameter};
use crate::load::LayerKind;

/// Where a walk is.
#[derive(Clone, Debug)]
pub struct Place {
    path: String,
    kind: LayerKind,
}

impl Place {
    /// The dotted path from the root, which is itself `""`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// At a module, its kind. At a parameter, that of the nearest module around it that is not a mere container.
    pub fn kind(&self) -> LayerKind {
        self.kind
    }
}

macro_rules! walker {
    ($(#[$doc:meta])* $name:ident { $any:ident, $float:ident, $int:ident, $bool:ident }: $param:ty) => {
        $(#[$doc])*
        #[allow(unused_variables, reason = "the defaults do nothing")]
        pub trait $name {
            /// Called before a module's members, the root's too.
            fn enter_module(&mut self, place: &Place) {}

            /// Called after a module's members.
            fn exit_module(&mut self, place: &Place) {}

            /// Called for each parameter whose own method is left at its default.
            fn $any<T: Parameter>(&mut self, place: &Place, param: $param) {}

            /// Called for a parameter of real or complex floats.
            fn $float<T: Parameter>(&mut self, place: &Place, param: $param) {
                self.$any(place, param);
            }

            /// Called for a parameter of integers.
            fn $int<T: Parameter>(&mut self, place: &Place, param: $param) {
                self.$any(place, param);
            }

            /// Called for a parameter of booleans.
            fn $bool<T: Parameter>(&mut self, place: &Place, param: $param) {
                self.$any(place, param);
            }
        }
    };
}

walker! {
    /// Looks at each parameter of a module, in order. Lazy ones stay lazy unless it asks for their values.
    ///
    /// ```
    /// use tensorkeep::{ModuleVisitor, Param, Parameter, Place};
    ///
    /// struct CountWeights(usize);
    ///
    /// impl ModuleVisitor for CountWeights {
    ///     fn visit_float<T: Parameter>(&mut self, _: &Place, param: &Param<T>) {
    ///         self.0 += param.stored_shape().iter().product::<usize>();
    ///     }
    /// }
    /// ```
    ModuleVisitor { visit_param, visit_float, visit_int, visit_bool }: &Param<T>
}

walker! {
    /// Changes each parameter of a module in place, in order. If it panics, the module is left whole.
    ModuleMapper { map_param, map_float, map_int, map_bool }: &mut Param<T>
}

/// A visitor or mapper on its way through a module. Only a hand-written [`Module`](crate::Module) meets it.
#[derive(Debug)]
pub struct Walk<'a, W> {
    pub(super) walker: &'a mut W,
    /// Its kind is the one that a parameter here would have.
    pub(super) place: Place,
    depth: usize,
}

impl<'a, W> Walk<'a, W> {
    pub(super) fn new(walker: &'a mut W) -> Self {
        Self { walker, place: Place { path: String::new(), kind: LayerKind::Other }, depth: 0 }
    }

    /// Runs `members` one name further down.
    pub(super) fn under(&mut self, name: impl Display, members: impl FnOnce(&mut Self)) {
        let len = self.place.path.len();
        let _infallible = write!(self.place.path, "{}{name}", if self.depth == 0 { "" } else { "." });
        self.depth += 1;
        members(self);
        self.depth -= 1;
        self.place.path.truncate(len);
    }

    /// Runs `members` between the calls that enter and leave a module of this kind, if it is one.
    pub(super) fn inside(
        &mut self,
        kind: Option<LayerKind>,
        [enter, exit]: [fn(&mut W, &Place); 2],
        members: impl FnOnce(&mut Self),
    ) {
        let Some(kind) = kind else { return members(self) };
        let outer = core::mem::replace(&mut self.place.kind, kind);
        enter(self.walker, &self.place);
        self.place.kind = if kind == LayerKind::Container { outer } else { kind };
        members(self);
        self.place.kind = kind;
        exit(self.walker, &self.place);
        self.place.kind = outer;
    }
}
