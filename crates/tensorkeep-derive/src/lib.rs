//! The `Module` derive macro. Use it through `tensorkeep`.

mod attributes;
mod expand;

use proc_macro::TokenStream;

/// Implements `Module` for a struct or an enum.
///
/// A parameter's path joins field names, tuple indexes and variant names with dots. A variant with one unnamed field
/// adds only its own name. These are the paths that Burn uses.
///
/// | attribute | on | effect |
/// | --- | --- | --- |
/// | `#[module(skip)]` | a field | it holds no weights, and may be of any type |
/// | `#[module(rename = "name")]` | a field or variant | its name in paths |
/// | `#[module(kind = Linear)]` | the type | its `LayerKind` |
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: TokenStream) -> TokenStream {
    syn::parse(input).and_then(|input| expand::module(&input)).unwrap_or_else(syn::Error::into_compile_error).into()
}
