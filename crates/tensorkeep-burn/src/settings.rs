//! What Burn has no getter for, and shows only in `Debug` text: a parameter's mappers and a layer's settings.

use std::fmt::Debug;

use tensorkeep::{Error, Result};

/// Whether the parameter that prints as `text` is changed as it is saved, as a linear weight in column layout is.
///
/// Any text but the known one is an error, since taking it for "no" would silently turn square weights.
pub(crate) fn has_save_mapper(text: &str) -> Result<bool> {
    let mappers = text.split_once(" - ParamMapper ").map(|(_, mappers)| mappers);
    match mappers {
        Some("{ load: true, save: true }" | "{ load: false, save: true }") => Ok(true),
        Some("{ load: true, save: false }" | "{ load: false, save: false }") => Ok(false),
        _ => Err(Error::custom(format!(
            "this version of Burn prints a parameter as `{text}`, which doesn't show its layout; \
             it needs a newer tensorkeep-burn"
        ))),
    }
}

/// Finds the settings of a module's layers. Ask in the order in which the module visits its parameters.
pub(crate) struct Settings<'a> {
    module: &'a dyn Debug,
    /// Printed on first use, since most modules have no layer that needs it.
    text: Option<String>,
    /// Where the last parameter was found, and the next search starts.
    position: usize,
}

impl<'a> Settings<'a> {
    pub(crate) fn of(module: &'a dyn Debug) -> Self {
        Self { module, text: None, position: 0 }
    }

    /// The first field of this name after the parameter that prints as `param`. Burn's layers have their settings last.
    pub(crate) fn flag(&mut self, param: &str, field: &str) -> Option<bool> {
        let text = self.text.get_or_insert_with(|| format!("{:?}", self.module));
        self.position += text[self.position..].find(param)?;
        let (_, rest) = text[self.position..].split_once(&format!(" {field}: "))?;
        rest.split([',', ' ']).next()?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use burn::nn::{LinearConfig, LinearLayout};

    use super::has_save_mapper;

    #[test]
    fn burns_text_still_shows_the_layout() {
        for (layout, is_mapped) in [(LinearLayout::Row, false), (LinearLayout::Col, true)] {
            let linear = LinearConfig::new(2, 2).with_layout(layout).init(&Default::default());
            assert_eq!(has_save_mapper(&format!("{:?}", linear.weight)).unwrap(), is_mapped);
        }
    }

    #[test]
    fn any_other_text_is_an_error() {
        let changed = [
            "Param: 1a",
            "Param: 1a - ParamMapper { on_load: true, on_save: true }",
            "Param: 1a - ParamMapper { load: false, save: false, layout: Col }",
        ];
        for text in changed {
            assert!(has_save_mapper(text).unwrap_err().to_string().contains(text));
        }
    }
}
