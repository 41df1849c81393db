//! Moves a function's body into a closure or an async block without changing what it does.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, FnArg, Pat, Path, ReturnType, Signature, Stmt, Type, parse_quote};

/// The statements of a `move` closure or block that owns the arguments, so that it drops them before
/// the step is judged, and in the function's own order: after the body's temporaries, last first.
pub fn owning(signature: &mut Signature, body: &Block) -> TokenStream {
    let bindings = signature.inputs.iter_mut().enumerate().map(|(index, argument)| match argument {
        FnArg::Receiver(receiver) => {
            let receiver = receiver.self_token;
            quote!(let _ = &#receiver;)
        }
        FnArg::Typed(argument) => {
            let attributes = &argument.attrs;
            let name = format_ident!("__argument{index}", span = Span::mixed_site());
            let pattern = std::mem::replace(&mut *argument.pat, parse_quote!(#name));
            let is_whole = matches!(&pattern, Pat::Ident(it) if it.by_ref.is_none() && it.subpat.is_none());
            let keep = (!is_whole).then(|| quote!(#(#attributes)* #[allow(unused_mut)] let mut #name = #name;));
            quote!(#keep #(#attributes)* let #pattern = #name;)
        }
    });
    let bindings: TokenStream = bindings.collect();
    // The braces are the macro's, so that they draw no lint.
    let statements = &body.stmts;
    quote!(#bindings #[allow(unreachable_code)] return { #(#statements)* };)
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

/// The async block of a function that only returns one, as `#[async_trait]` methods do. That block is
/// the work, not the call that makes it.
pub fn returned_future(body: &mut Block) -> Option<&mut Expr> {
    let Some(Stmt::Expr(tail, None)) = body.stmts.last_mut() else {
        return None;
    };
    let is_boxed = matches!(tail, Expr::Call(call) if ends_in(&call.func, &["Box", "pin"]));
    let future = match (is_boxed, tail) {
        (true, Expr::Call(call)) => call.args.first_mut()?,
        (_, tail) => tail,
    };
    // A block with a loop in it, or on a function with two attributes, is wrapped already.
    let wrappers = [["Task", "new"], ["__private", "guarded_async_body"]];
    let is_wrapped =
        matches!(future, Expr::Call(call) if wrappers.iter().any(|path| ends_in(&call.func, path)));
    (is_wrapped || matches!(future, Expr::Async(_))).then_some(future)
}

fn ends_in(function: &Expr, names: &[&str; 2]) -> bool {
    let Expr::Path(function) = function else {
        return false;
    };
    let written = function.path.segments.iter().rev().take(names.len());
    written.map(|segment| &segment.ident).eq(names.iter().rev())
}
