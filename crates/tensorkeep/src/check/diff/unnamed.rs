//! Comparing the arrays that lie among two checkpoints' values.

use alloc::{string::String, vec::Vec};

use hashbrown::HashSet;
use tensorkeep_core::{
    base::{IndexMap, Result},
    tensor::{Tensor, TensorData},
};
use tensorkeep_formats::Value;

use super::{Diff, Difference, TensorDiff, Tolerance};
use crate::checkpoint::Checkpoint;

/// The checkpoint's tensors, and then each other one among `values`, named by its path.
pub(super) fn with_unnamed_tensors(checkpoint: &Checkpoint, values: &Value) -> Result<Checkpoint> {
    let named: HashSet<_> = checkpoint.tensors().iter().filter_map(Tensor::identity).collect();
    let mut all = Checkpoint::new();
    for tensor in checkpoint.tensors() {
        all.push(tensor.clone())?;
    }
    for (mut path, array) in values.arrays() {
        // Like a save, this passes over one that is empty, or only another path to a named tensor.
        if let Value::Tensor(tensor) = array
            && tensor.identity().is_some_and(|identity| !named.contains(&identity))
        {
            while all.contains(&path) {
                path.push('\'');
            }
            all.insert(&path, (**tensor).clone())?;
        }
    }
    Ok(all)
}

/// Compares the arrays whose type is unknown. They are the same only if they are stored alike.
pub(super) fn compare_raw_arrays(first: &Value, second: &Value, diff: &mut Diff) -> Result<()> {
    let mut pairs: IndexMap<String, [Option<&Value>; 2]> = IndexMap::default();
    for (side, values) in [first, second].into_iter().enumerate() {
        for (path, array) in values.arrays().into_iter().filter(|(_, array)| array.raw_array().is_some()) {
            pairs.entry(path).or_default()[side] = Some(array);
        }
    }
    for (path, [first, second]) in pairs {
        let difference = match (first, second) {
            (Some(first), Some(second)) if first.is_same_as(second) => {
                diff.same += 1;
                continue;
            }
            (Some(_), Some(_)) => Difference::Changed,
            (Some(_), None) => Difference::Removed,
            (None, _) => Difference::Added,
        };
        let (first, second) = (as_bytes(first, &path)?, as_bytes(second, &path)?);
        diff.different.push(TensorDiff::new(first, second, difference, None));
    }
    Ok(())
}

/// Adds the literals in which two graphs differ. A file of weights alone has none to miss.
pub(super) fn compare_graph_literals(
    first: &Checkpoint,
    second: &Checkpoint,
    tolerance: Tolerance,
    diff: &mut Diff,
) -> Result<()> {
    let [Some(ours), Some(theirs)] = [first, second].map(|graph| &graph.contents.origin.graph_literals) else {
        return Ok(());
    };
    let gathered = |literals: &[Tensor]| -> Result<Checkpoint> {
        let mut all = Checkpoint::new();
        for literal in literals {
            all.push(literal.clone())?;
        }
        Ok(all)
    };
    diff.different.extend(gathered(ours)?.diff_named(&gathered(theirs)?, tolerance)?.different);
    Ok(())
}

fn as_bytes(array: Option<&Value>, path: &str) -> Result<Option<Tensor>> {
    let Some(bytes) = array.and_then(Value::raw_array) else { return Ok(None) };
    Ok(Some(Tensor::from(TensorData::from_vec(Vec::from(bytes), [bytes.len()])?).named(path)))
}
