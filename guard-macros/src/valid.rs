//! Misuse, and what to write instead.

use proc_macro2::{Delimiter, Span, TokenStream, TokenTree};
use syn::{Error, Expr, ItemFn, Result, Stmt, TraitItemFn};

use crate::attribute::{Attribute, has};
use crate::future;

/// Whether it has `fn` and a name, and ends in braces, whatever is inside them.
pub fn looks_like_a_function(item: TokenStream) -> bool {
    let tokens: Vec<_> = item.into_iter().collect();
    let is_head = |pair: &[TokenTree]| matches!(pair, [TokenTree::Ident(word), TokenTree::Ident(_)] if word == "fn");
    tokens.windows(2).any(is_head)
        && matches!(tokens.last(), Some(TokenTree::Group(body)) if body.delimiter() == Delimiter::Brace)
}

/// The error for an attribute on something that is not a function with a body.
pub fn not_a_function(attribute: Attribute, item: TokenStream) -> Error {
    let statement =
        syn::parse2::<Expr>(item.clone())
            .ok()
            .or_else(|| match syn::parse2(item.clone()) {
                Ok(Stmt::Expr(expression, _)) => Some(expression),
                _ => None,
            });
    let is_loop = matches!(
        statement,
        Some(Expr::ForLoop(_) | Expr::While(_) | Expr::Loop(_))
    );
    let message = match attribute {
        Attribute::SteadyState if is_loop => {
            "`#[steady_state]` on a loop needs `#[guarded]` on the function around it, which cannot \
             see it inside `cfg_attr` or another macro's call"
                .to_owned()
        }
        _ if syn::parse2::<TraitItemFn>(item).is_ok() => {
            format!("{attribute} needs a body; put it on the method in each `impl`")
        }
        _ => return misplaced(attribute, Span::call_site()),
    };
    Error::new(Span::call_site(), message)
}

pub fn misplaced(attribute: Attribute, span: Span) -> Error {
    Error::new(
        span,
        match attribute {
            Attribute::SteadyState => {
                "`#[steady_state]` goes on a function, a method, or a `for`, `while` or `loop`".to_owned()
            }
            Attribute::WarmUp => {
                "`#[warm_up]` goes on a function or a method; on a loop, write `#[steady_state(warmup = 3)]`"
                    .to_owned()
            }
            Attribute::NoLeak => {
                "`#[no_leak]` goes on `main` or a test; on a step function or a loop, write \
                 `#[steady_state(rule = \"no_leak\")]`"
                    .to_owned()
            }
            _ => format!("{attribute} goes on a function"),
        },
    )
}

pub fn function(attribute: Attribute, function: &ItemFn) -> Result<()> {
    let signature = &function.sig;
    if let Some(constness) = signature.constness {
        return Err(Error::new(
            constness.span,
            format!("{attribute} works at run time; remove `const`"),
        ));
    }
    let clashes = |written: &&syn::Attribute| {
        Attribute::of(written).is_some_and(|other| other.is_step() == attribute.is_step())
    };
    if let Some(other) = function.attrs.iter().find(clashes) {
        return Err(Error::new_spanned(
            other,
            format!("this function has {attribute} already; keep one of the two"),
        ));
    }
    let makes_future = signature.asyncness.is_none()
        && (future::is_returned(&signature.output)
            || future::block(&mut function.block.clone()).is_some());
    if attribute.is_step() && makes_future && !future::is_whole(&function.block) {
        let message = format!(
            "{attribute} cannot judge both this function and the future that it returns; put it on an \
             `async fn` that does the work, or make the whole body one async block"
        );
        return Err(Error::new_spanned(&signature.output, message));
    }
    if attribute == Attribute::NoLeak {
        return whole_program(function);
    }
    if attribute != Attribute::GuardedTest {
        return Ok(());
    }
    if let Some(argument) = signature.inputs.first() {
        return Err(Error::new_spanned(
            argument,
            "a `#[guarded_test]` takes no arguments",
        ));
    }
    match signature.asyncness {
        Some(asyncness) if !has(function, "test") => Err(Error::new(
            asyncness.span,
            "an async `#[guarded_test]` needs a runtime; add `#[tokio::test]` or the like",
        )),
        _ => Ok(()),
    }
}

fn whole_program(function: &ItemFn) -> Result<()> {
    let signature = &function.sig;
    match signature.asyncness {
        _ if !signature.inputs.is_empty() => Err(misplaced(Attribute::NoLeak, Span::call_site())),
        Some(asyncness) if !has(function, "main") && !has(function, "test") => Err(Error::new(
            asyncness.span,
            "an async `#[no_leak]` needs a runtime; add `#[tokio::main]`, `#[tokio::test]` or the like",
        )),
        _ => Ok(()),
    }
}
