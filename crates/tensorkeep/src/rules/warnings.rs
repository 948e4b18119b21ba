//! What a checkpoint's history gives reason to tell.

use alloc::{format, string::ToString};

use tensorkeep_core::base::Warning;

use super::Rule;
use crate::checkpoint::Checkpoint;

/// Works them out anew from all the rules so far, since a later rule can mend what an earlier one did.
pub(super) fn renew(checkpoint: &mut Checkpoint) {
    let mut warnings = checkpoint.original().warnings().to_vec();
    warnings.extend(checkpoint.changes().idle_rules.iter().map(|code| {
        let rule = checkpoint.history.rules.0.iter().find(|rule| rule.to_string() == *code);
        Warning::IdleRule { rule: code.clone(), json: rule.and_then(|rule| serde_json::to_string(rule).ok()) }
    }));
    warnings.extend(leading_dot(checkpoint));
    #[cfg(feature = "std")]
    {
        warnings.extend(super::computed::warning_of_casts(checkpoint));
        for rule in &checkpoint.history.rules.0 {
            if let Rule::Lora(lora) = rule {
                warnings.extend_from_slice(lora.warnings());
            }
        }
    }
    checkpoint.contents.origin.warnings.clear();
    warnings.into_iter().for_each(|warning| checkpoint.warn(warning));
}

/// A prefix that was given without its dot leaves names that nothing will load.
fn leading_dot(checkpoint: &Checkpoint) -> Option<Warning> {
    let change = checkpoint.changes().tensors.iter().find(|change| change.name.starts_with('.') && change.renamed())?;
    let was_stripped = |prefix| change.sources.iter().any(|source| source.contains(&format!("{prefix}.")));
    checkpoint.history.rules.0.iter().find_map(|rule| match rule {
        Rule::StripPrefix(prefix) if was_stripped(prefix) => {
            Some(Warning::LeadingDot { prefix: prefix.clone(), name: change.name.clone() })
        }
        _ => None,
    })
}
