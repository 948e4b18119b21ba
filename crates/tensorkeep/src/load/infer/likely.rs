//! The names that a file itself suggests for tensors whose own say nothing, as the nodes of an ONNX model do.

use alloc::format;

use hashbrown::HashSet;

use crate::{checkpoint::Checkpoint, load::Slot, rules::Rules};

/// A rule for each such tensor, unless the model asks for it under the name that it has.
pub(super) fn renames(checkpoint: &Checkpoint, slots: &[Slot]) -> Rules {
    let mut rules = Rules::new();
    if checkpoint.contents.origin.likely_names.is_empty() {
        return rules;
    }
    let wanted: HashSet<&str> = slots.iter().map(|slot| slot.path.as_str()).collect();
    for (own, likely) in checkpoint.contents.origin.likely_names.iter() {
        if checkpoint.contains(own) && !checkpoint.contains(likely) && !wanted.contains(own.as_str()) {
            rules = rules.rename(format!("^{}$", regex::escape(own)), likely.replace('$', "$$"));
        }
    }
    rules
}
