//! Moves a function's body into a closure or an async block without changing what it does.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Block, FnArg, Pat, PatType, Path, ReturnType, Signature, Type, parse_quote};

use crate::attribute::is_named;

/// The statements of a `move` closure or block that owns the arguments, so that it drops them before
/// the step is judged, and in the function's own order: after the body's temporaries, last first.
pub fn owning(signature: &mut Signature, body: &Block) -> TokenStream {
    let bindings =
        signature
            .inputs
            .iter_mut()
            .enumerate()
            .map(|(index, argument)| match argument {
                FnArg::Receiver(receiver) => {
                    let receiver = receiver.self_token;
                    quote!(let _ = &#receiver;)
                }
                FnArg::Typed(argument) => rebind(argument, index),
            });
    let bindings: TokenStream = bindings.collect();
    quote! {
        #bindings
        #[allow(unreachable_code, unused_braces, clippy::diverging_sub_expression)]
        return #body;
    }
}

/// Moves an argument's pattern and lints from the signature to a `let`. A plain name stays in the
/// signature too, where rustdoc and other attributes read it.
fn rebind(argument: &mut PatType, index: usize) -> TokenStream {
    let plain = match &*argument.pat {
        Pat::Ident(it) if it.by_ref.is_none() && it.subpat.is_none() => Some(it.ident.clone()),
        _ => None,
    };
    let made_up = || format_ident!("__argument{index}", span = Span::mixed_site());
    let name = plain.clone().unwrap_or_else(made_up);
    let pattern = std::mem::replace(&mut *argument.pat, parse_quote!(#name));
    let is_lint = |written: &mut Attribute| {
        ["allow", "expect", "warn", "deny"]
            .iter()
            .any(|level| is_named(written, level))
    };
    let lints: Vec<Attribute> = argument.attrs.extract_if(.., is_lint).collect();
    let conditions = argument
        .attrs
        .iter()
        .filter(|written| is_named(written, "cfg"));
    let start = quote! {
        #(#conditions)*
        #[allow(clippy::redundant_locals, clippy::no_effect_underscore_binding, clippy::used_underscore_binding)]
    };
    let keep = plain
        .is_none()
        .then(|| quote!(#start #[allow(unused_mut)] let mut #name = #name;));
    quote!(#keep #start #(#lints)* let #pattern = #name;)
}

/// The return type as a closure can have it: `impl Trait` is left to inference.
pub fn return_type(output: &ReturnType) -> Type {
    struct Infer;

    impl VisitMut for Infer {
        fn visit_type_mut(&mut self, written: &mut Type) {
            match written {
                Type::ImplTrait(_) => *written = parse_quote!(_),
                _ => visit_mut::visit_type_mut(self, written),
            }
        }
    }

    let ReturnType::Type(_, written) = output else {
        return parse_quote!(());
    };
    let mut written = (**written).clone();
    Infer.visit_type_mut(&mut written);
    written
}

/// A first statement that gives an async block its type, for `?` and coercions to go by.
pub fn pin_return_type(output: &ReturnType, root: &Path) -> Option<TokenStream> {
    let ReturnType::Type(..) = output else {
        return None;
    };
    let written = Some(return_type(output)).filter(|written| !matches!(written, Type::Never(_)))?;
    Some(quote!(if false { return #root::__private::never_called::<#written>(); }))
}
