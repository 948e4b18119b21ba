//! `#[module(...)]`.

use syn::{Attribute, Ident, LitStr, Result};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Position {
    Type,
    Variant,
    Field,
}

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) skip: bool,
    pub(crate) rename: Option<String>,
    pub(crate) kind: Option<Ident>,
}

impl Options {
    pub(crate) fn parse(attributes: &[Attribute], position: Position) -> Result<Self> {
        let mut options = Self::default();
        for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("module")) {
            attribute.parse_nested_meta(|meta| {
                match (meta.path.get_ident().map(Ident::to_string).as_deref(), position) {
                    (Some("skip"), Position::Field) => options.skip = true,
                    (Some("rename"), Position::Field | Position::Variant) => {
                        options.rename = Some(meta.value()?.parse::<LitStr>()?.value());
                    }
                    (Some("kind"), Position::Type) => options.kind = Some(meta.value()?.parse()?),
                    (_, Position::Field) => return Err(meta.error("a field takes `skip` or `rename = \"name\"`")),
                    (_, Position::Variant) => return Err(meta.error("a variant takes only `rename = \"name\"`")),
                    (_, Position::Type) => return Err(meta.error("a type takes only `kind`, as in `kind = Linear`")),
                }
                match options.rename.as_deref() {
                    Some(_) if options.skip => Err(meta.error("a skipped field has no name to change")),
                    Some("") => Err(meta.error("the name can't be empty")),
                    _ => Ok(()),
                }
            })?;
        }
        Ok(options)
    }
}
