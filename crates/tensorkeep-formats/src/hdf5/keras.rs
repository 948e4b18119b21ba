//! What Keras adds to HDF5.

use tensorkeep_core::base::DType;

use super::datatype::{Class, Datatype, Number};
use crate::Value;

/// Whether the root group, with these attributes and members, is one that Keras wrote.
pub(super) fn is_root<'a>(attributes: &[(String, Value)], mut members: impl Iterator<Item = &'a str>) -> bool {
    // Keras 2 and the legacy format have the attributes. Keras 3 gives each layer, the model too, a group `vars`.
    attributes.iter().any(|(name, _)| name == "keras_version" || name == "layer_names")
        || members.any(|name| name == "vars")
}

/// HDF5 lacked bfloat16, so Keras stores opaque bytes and names their type in an attribute. This takes that attribute.
pub(super) fn named_type(stored: Datatype, attributes: &mut Vec<(String, Value)>) -> Datatype {
    let names_bfloat16 =
        |(name, value): &(String, Value)| name == "dtype" && matches!(value, Value::Text(text) if text == "bfloat16");
    match attributes.iter().position(names_bfloat16) {
        Some(place) if stored.class == Class::Opaque && stored.size == DType::BF16.width() => {
            attributes.remove(place);
            Datatype { class: Class::Number(Number { dtype: DType::BF16, is_big_endian: false }), ..stored }
        }
        _ => stored,
    }
}
