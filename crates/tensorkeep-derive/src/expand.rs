//! The generated `impl`.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{
    Data, DeriveInput, Error, Fields, Generics, Ident, Member, Result, Type, ext::IdentExt, parse_quote,
    spanned::Spanned,
};

use crate::attributes::{Options, Position};

/// A struct, or one variant of an enum.
struct Shape<'a> {
    constructor: TokenStream,
    members: Vec<Walked<'a>>,
}

/// A field that is not skipped.
struct Walked<'a> {
    field: Member,
    path: String,
    ty: &'a Type,
}

pub(crate) fn module(input: &DeriveInput) -> Result<TokenStream> {
    let shapes = shapes(input)?;
    let kind = Options::parse(&input.attrs, Position::Type)?.kind.unwrap_or_else(|| format_ident!("Other"));
    let generics = bounded(input, &shapes);
    let (impl_generics, type_generics, where_clause) = generics.split_for_impl();
    let name = &input.ident;
    let visit = shapes.iter().map(|shape| shape.arm(&quote!(ref), "visit"));
    let map = shapes.iter().map(|shape| shape.arm(&quote!(ref mut), "map"));
    Ok(quote! {
        #[automatically_derived]
        impl #impl_generics ::tensorkeep::Module for #name #type_generics #where_clause {
            fn visit_members<__V: ::tensorkeep::ModuleVisitor>(&self, __walk: &mut ::tensorkeep::Walk<'_, __V>) {
                match *self { #(#visit)* }
            }

            fn map_members<__M: ::tensorkeep::ModuleMapper>(&mut self, __walk: &mut ::tensorkeep::Walk<'_, __M>) {
                match *self { #(#map)* }
            }

            fn layer_kind(&self) -> ::core::option::Option<::tensorkeep::LayerKind> {
                ::core::option::Option::Some(::tensorkeep::LayerKind::#kind)
            }
        }
    })
}

fn shapes(input: &DeriveInput) -> Result<Vec<Shape<'_>>> {
    match &input.data {
        Data::Struct(data) => Ok(vec![Shape { constructor: quote!(Self), members: members(&data.fields, None)? }]),
        Data::Enum(data) => (data.variants.iter())
            .map(|variant| {
                let ident = &variant.ident;
                let name =
                    Options::parse(&variant.attrs, Position::Variant)?.rename.unwrap_or(ident.unraw().to_string());
                Ok(Shape { constructor: quote!(Self::#ident), members: members(&variant.fields, Some(&name))? })
            })
            .collect(),
        Data::Union(data) => {
            Err(Error::new_spanned(data.union_token, "`Module` can be derived for a struct or an enum"))
        }
    }
}

fn members<'a>(fields: &'a Fields, variant: Option<&str>) -> Result<Vec<Walked<'a>>> {
    let mut walked: Vec<Walked<'a>> = Vec::new();
    for (index, (field, member)) in fields.iter().zip(fields.members()).enumerate() {
        let options = Options::parse(&field.attrs, Position::Field)?;
        if options.skip {
            continue;
        }
        let name = options.rename.or_else(|| field.ident.as_ref().map(|ident| ident.unraw().to_string()));
        let path = match (variant, name) {
            (Some(variant), None) if fields.len() == 1 => variant.into(),
            (Some(variant), name) => format!("{variant}.{}", name.unwrap_or(index.to_string())),
            (None, name) => name.unwrap_or(index.to_string()),
        };
        if walked.iter().any(|other| other.path == path) {
            return Err(Error::new_spanned(
                field,
                format!("two fields are named `{path}`, so one would hide the other"),
            ));
        }
        walked.push(Walked { field: member, path, ty: &field.ty });
    }
    Ok(walked)
}

impl Shape<'_> {
    fn arm(&self, binding_mode: &TokenStream, method: &str) -> TokenStream {
        let (constructor, walk) = (&self.constructor, format_ident!("__walk"));
        // Spanned at the field's type, so that "is not a module" points there.
        let binding = |index: usize| format_ident!("__field{index}", span = self.members[index].ty.span());
        let (fields, bindings) =
            (self.members.iter().map(|member| &member.field), (0..self.members.len()).map(binding));
        let calls = self.members.iter().enumerate().map(|(index, Walked { path, ty, .. })| {
            let (method, binding) = (Ident::new(method, ty.span()), binding(index));
            quote_spanned!(ty.span()=> #walk.#method(#path, #binding);)
        });
        quote!(#constructor { #(#fields: #binding_mode #bindings,)* .. } => { #(#calls)* })
    }
}

/// Bounds the fields' types and not the type parameters, since the `T` of a `Param<T>` is no module.
fn bounded(input: &DeriveInput, shapes: &[Shape<'_>]) -> Generics {
    let mut generics = input.generics.clone();
    for Walked { ty, .. } in shapes.iter().flat_map(|shape| &shape.members) {
        let is_generic = input.generics.type_params().any(|param| mentions(ty.to_token_stream(), &param.ident));
        // A bound on a recursive field would need itself to hold.
        if is_generic && !mentions(ty.to_token_stream(), &input.ident) {
            generics.make_where_clause().predicates.push(parse_quote!(#ty: ::tensorkeep::Module));
        }
    }
    generics
}

fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == *name,
        TokenTree::Group(group) => mentions(group.stream(), name),
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_misuse_says_what_to_write() {
        let cases = [
            ("union U { a: u8 }", "a struct or an enum"),
            ("struct S { #[module(skp)] a: A }", "a field takes `skip` or `rename"),
            ("#[module(skip)] struct S;", "a type takes only `kind`"),
            ("enum E { #[module(skip)] A }", "a variant takes only `rename"),
            (r#"struct S { #[module(skip, rename = "b")] a: A }"#, "no name to change"),
            (r#"struct S { #[module(rename = "")] a: A }"#, "can't be empty"),
            (r#"struct S { a: A, #[module(rename = "a")] b: B }"#, "two fields are named `a`"),
        ];
        for (source, words) in cases {
            let message = super::module(&syn::parse_str(source).unwrap()).unwrap_err().to_string();
            assert!(message.contains(words), "{source}: {message}");
        }
    }
}
