//! The `Module` trait.

use core::fmt::Display;
#[cfg(feature = "std")]
use std::path::Path;

use super::{
    record::ModuleRecord,
    transfer::{Commit, Describe, Prepare, Snapshot},
    walk::{ModuleMapper, ModuleVisitor, Walk},
};
use crate::load::{
    LayerKind,
    plan::{Habits, ParamGroup, Plan, RecordError, Report},
};

/// A model, or a part of one: anything that holds [`Param`](crate::Param)s. Derive it.
///
/// ```
/// use tensorkeep::{Module, ModuleRecord, Param, TensorData};
///
/// #[derive(Module)]
/// struct Tiny { weight: Param<TensorData>, #[module(skip)] dropout: f32 }
///
/// let tiny = |value: f32| Tiny { weight: Param::new(TensorData::from_vec(vec![value], [1]).unwrap()), dropout: 0.1 };
/// let bytes = tiny(5.0).into_record().into_bytes()?;
/// let loaded = tiny(0.0).try_load_record(ModuleRecord::from_bytes(bytes)?)?;
/// assert_eq!(loaded.weight.val().to_vec::<f32>()?, [5.0]);
/// # Ok::<(), tensorkeep::RecordError>(())
/// ```
///
/// A field that is neither a module nor skipped doesn't compile, so no weights go unsaved by accident:
///
/// ```compile_fail,E0277
/// #[derive(tensorkeep::Module)]
/// struct Forgetful { weight: Vec<f32> }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a module, so it can't be saved or loaded",
    note = "wrap weights in `Param`, derive `Module` for a layer, or mark a field that holds no weights `#[module(skip)]`"
)]
pub trait Module {
    /// Calls [`Walk::visit`] for each member.
    fn visit_members<V: ModuleVisitor>(&self, walk: &mut Walk<'_, V>);

    /// Calls [`Walk::map`] for the same members, in the same order.
    fn map_members<M: ModuleMapper>(&mut self, walk: &mut Walk<'_, M>);

    /// What kind of layer this is; `None` for a parameter, which a walk doesn't enter.
    fn layer_kind(&self) -> Option<LayerKind> {
        Some(LayerKind::Other)
    }

    /// Shows every parameter to `visitor`.
    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        Walk::new(visitor).visit_here(self);
    }

    /// Hands every parameter to `mapper`.
    fn map<M: ModuleMapper>(&mut self, mapper: &mut M) {
        Walk::new(mapper).map_here(self);
    }

    /// A record of every parameter. Lazy ones are initialized.
    fn to_record(&self) -> ModuleRecord {
        let mut snapshot = Snapshot::new(|_: &str, _| true);
        self.visit(&mut snapshot);
        snapshot.finish()
    }

    /// Like [`to_record`](Self::to_record).
    fn into_record(self) -> ModuleRecord
    where
        Self: Sized,
    {
        self.to_record()
    }

    /// A record of a part of the model, which loads into that part alone. Fails if the group matches nothing.
    fn to_record_group(&self, group: ParamGroup) -> Result<ModuleRecord, RecordError> {
        let mut snapshot = Snapshot::new(ParamGroup::compile(Some(&group)).map_err(RecordError::BadGroup)?);
        self.visit(&mut snapshot);
        let record = snapshot.finish();
        if record.is_empty() { Err(RecordError::EmptyGroup) } else { Ok(record.group(group)) }
    }

    /// The report that a load would give. Nothing is read and nothing changes.
    fn dry_run(&self, source: impl Into<ModuleRecord>) -> Result<Report, RecordError> {
        let mut describe = Describe::default();
        self.visit(&mut describe);
        Plan::new(&source.into(), &describe.slots, Habits::default())?.finish()
    }

    /// Loads a [`ModuleRecord`], or any [`Checkpoint`](crate::Checkpoint) with the default options.
    ///
    /// It is all or nothing: after any error, or a panic in a mapper, the model is as it was.
    fn load_from(&mut self, source: impl Into<ModuleRecord>) -> Result<Report, RecordError> {
        let mut describe = Describe::default();
        self.visit(&mut describe);
        let mut plan = Plan::new(&source.into(), &describe.slots, Habits::default())?.accepted()?;
        let mut prepare = Prepare::new(plan.read(0..describe.slots.len())?);
        let tensors = plan.tensors().to_vec();
        let report = plan.finish()?;
        self.visit(&mut prepare);
        self.map(&mut Commit::new(prepare.finish()?, &tensors));
        Ok(report)
    }

    /// Like [`load_from`](Self::load_from), by value.
    fn try_load_record(mut self, record: ModuleRecord) -> Result<Self, RecordError>
    where
        Self: Sized,
    {
        self.load_from(record).map(|_| self)
    }

    /// Like [`try_load_record`](Self::try_load_record).
    ///
    /// # Panics
    ///
    /// On any error, with "Failed to load record" and the whole report.
    #[must_use]
    #[track_caller]
    fn load_record(self, record: ModuleRecord) -> Self
    where
        Self: Sized,
    {
        or_panic(self.try_load_record(record))
    }

    /// Saves [a record](ModuleRecord::save) of every parameter.
    #[cfg(feature = "save")]
    fn save_file(&self, path: impl AsRef<Path>) -> Result<(), RecordError> {
        self.to_record().save(path)
    }

    /// Loads a checkpoint of any format, with the default options.
    #[cfg(feature = "std")]
    fn try_load_file(self, path: impl AsRef<Path>) -> Result<Self, RecordError>
    where
        Self: Sized,
    {
        self.try_load_record(ModuleRecord::load(path)?)
    }

    /// Like [`try_load_file`](Self::try_load_file).
    ///
    /// # Panics
    ///
    /// On any error, as [`load_record`](Self::load_record) does.
    #[cfg(feature = "std")]
    #[must_use]
    #[track_caller]
    fn load_file(self, path: impl AsRef<Path>) -> Self
    where
        Self: Sized,
    {
        or_panic(self.try_load_file(path))
    }
}

#[track_caller]
fn or_panic<M>(loaded: Result<M, RecordError>) -> M {
    match loaded {
        Ok(module) => module,
        Err(error) => panic!("Failed to load record: {error}"),
    }
}

impl<V: ModuleVisitor> Walk<'_, V> {
    /// Visits a member, with `name` added to the path.
    pub fn visit(&mut self, name: impl Display, member: &(impl Module + ?Sized)) {
        self.under(name, |walk| walk.visit_here(member));
    }

    fn visit_here(&mut self, module: &(impl Module + ?Sized)) {
        self.inside(module.layer_kind(), [V::enter_module, V::exit_module], |walk| module.visit_members(walk));
    }
}

impl<M: ModuleMapper> Walk<'_, M> {
    /// Maps a member, with `name` added to the path.
    pub fn map(&mut self, name: impl Display, member: &mut (impl Module + ?Sized)) {
        self.under(name, |walk| walk.map_here(member));
    }

    fn map_here(&mut self, module: &mut (impl Module + ?Sized)) {
        self.inside(module.layer_kind(), [M::enter_module, M::exit_module], |walk| module.map_members(walk));
    }
}
