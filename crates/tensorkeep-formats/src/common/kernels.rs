//! The layout of the matrices that Keras and Flax call kernels.

use tensorkeep_core::tensor::{AxisOrder, Orientation};

use crate::{Contents, Value};

/// Records that the matrices are `[in, out]`, since the layers of both frameworks compute `x @ kernel`.
///
/// An embedding table is no kernel. Nor is a `weight`, which is PyTorch's word and may have come with its layout.
pub(crate) fn mark_in_out(checkpoint: &mut Contents) {
    let is_kernel = |name: &str| {
        let leaf = name.rsplit('.').next().unwrap_or(name);
        // Keras 3 numbers a layer's variables. A table has no bias, and the name that Keras gave it may show its class.
        let is_dense = name.strip_suffix(".0").is_some_and(|variables| {
            let given = checkpoint.values.get(&format!("{variables}.name"));
            checkpoint.contains(&format!("{variables}.1"))
                || matches!(given, Some(Value::Text(name)) if name.starts_with("dense"))
        });
        let is_table =
            leaf.starts_with("embedding") || (name.contains("embedding") && !leaf.contains("kernel") && !is_dense);
        leaf != "weight" && !is_table
    };
    let matrices = checkpoint.tensors().iter().filter(|tensor| tensor.shape.len() == 2 && is_kernel(tensor.name()));
    for name in matrices.map(|tensor| tensor.name.clone()).collect::<Vec<_>>() {
        if let Some(kernel) = checkpoint.get_mut(&name) {
            kernel.layout.set_order(AxisOrder::Saved(Orientation::InOut));
        }
    }
}
