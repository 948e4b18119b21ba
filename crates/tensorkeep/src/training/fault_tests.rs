//! What the checkpointer leaves on disk when one of its calls fails.

use tensorkeep_core::io::faults;

use super::{Checkpointer, Parts};
use crate::files::fault_tests::{version, which};

#[test]
fn a_failed_step_leaves_the_old_or_the_new_one_and_the_next_save_clears_up() {
    let parts = |value| Parts::new().tensors("model", version(value)).state("trainer", &value);
    let points = faults::at_every_point(|folder, arm| {
        let mut checkpointer = Checkpointer::open(folder).unwrap().keep_last(1);
        checkpointer.save(1, parts(1)).unwrap();
        arm();
        let saved = checkpointer.save(2, parts(2));
        faults::disarm();
        let step = checkpointer.latest().unwrap().unwrap();
        let found = which(step.tensors("model").unwrap());
        assert_eq!(
            (step.number(), step.state::<u8>("trainer").unwrap(), step.passed_over().len()),
            (found.into(), found, 0)
        );
        assert!(saved.map_or(true, |saved| found == 2 && saved.failed_removals.is_empty() != faults::has_struck()));

        checkpointer.save(3, parts(3)).unwrap();
        assert_eq!(folder.read_dir().unwrap().count(), 2, "only the lock and the last step are left");
    });
    assert!(points >= 30, "{points}");
}
