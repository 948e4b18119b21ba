//! The files that hold an ONNX model's data. They are named freely, and often as weights are: `weights.bin`.

use tensorkeep_core::{base::Result, io::Folder};

use super::search::may_be_weights;
use crate::{Opening, onnx, signatures};

/// Takes out of `names` the files that are no checkpoints, but the raw data of an ONNX model among them.
pub(super) fn leave_out(names: &mut Vec<String>, folder: &dyn Folder, opening: &Opening) {
    let (models, others): (Vec<_>, Vec<_>) =
        names.iter().cloned().partition(|name| name.to_ascii_lowercase().ends_with(".onnx"));
    if models.is_empty() {
        return;
    }
    // Most folders have only checkpoints beside a model, and are spared the parsing of its graph.
    let may_be_data = |name: &String| may_be_weights(name) && matches!(is_checkpoint(folder, name), Ok(false));
    let suspects: Vec<_> = others.into_iter().filter(may_be_data).collect();
    if suspects.is_empty() {
        return;
    }
    for model in models {
        // A model that can't be read is an error only if it is chosen.
        let locations = folder.require(&model).and_then(|file| onnx::external_files(&file, opening));
        let locations = locations.unwrap_or_default();
        names.retain(|name| !(locations.contains(name) && suspects.binary_search(name).is_ok()));
    }
}

/// Whether it is surely one. Raw data can start with the shorter signatures by chance.
fn is_checkpoint(folder: &dyn Folder, name: &str) -> Result<bool> {
    if name.ends_with(".safetensors") {
        return Ok(true);
    }
    Ok(signatures::is_zip(&folder.require(name)?.array::<4>(0)?))
}
