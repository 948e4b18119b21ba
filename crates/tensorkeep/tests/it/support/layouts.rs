//! Which way round a checkpoint takes its square matrices to be, as a load shows it.

use tensorkeep::{
    Checkpoint, ModuleRecord,
    adapter::{Habits, Orientation, Plan, Slot},
};

/// The orientation in which a linear layer takes the square matrix `name` unturned. None if the load refuses it.
pub(crate) fn of_square(checkpoint: &Checkpoint, name: &str) -> Option<Orientation> {
    let stored = checkpoint.tensor(name).unwrap();
    let mut slot = Slot::new(name, stored.dtype(), stored.shape());
    slot.orientation = Some(Orientation::InOut);
    let plan = Plan::new(&ModuleRecord::from(checkpoint.clone()), &[slot], Habits::default()).unwrap();
    let taken = plan.tensors()[0].as_ref()?;
    Some(if taken.read().unwrap() == stored.read().unwrap() { Orientation::InOut } else { Orientation::OutIn })
}
