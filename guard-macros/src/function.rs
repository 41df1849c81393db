//! Expands an attribute on a function.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{Error, Expr, Ident, ItemFn, ReturnType, parse_quote};

use crate::attribute::{Attribute, has};
use crate::loops::{self, Loops};
use crate::options::Options;
use crate::{ENABLED, body, future, valid};

/// The item is emitted even on an error, so that editors and its callers keep working.
pub fn expand(attribute: Attribute, arguments: TokenStream, item: TokenStream) -> TokenStream {
    let mut function = match syn::parse2::<ItemFn>(item.clone()) {
        Ok(function) => function,
        Err(error) => return rejected(attribute, item, &error),
    };
    let options = Options::parse(attribute, arguments.clone(), None);
    let checked =
        options.and_then(|options| valid::function(attribute, &function).map(|()| options));
    let root = checked.as_ref().map_or_else(
        |_| parse_quote!(::gpu_guard),
        |options| options.root.clone(),
    );
    if let Some(later) = checked
        .as_ref()
        .ok()
        .and_then(|options| deferred(attribute, &function, &arguments, options))
    {
        function.attrs.push(later);
        return function.into_token_stream();
    }
    let loops = Loops::rewrite(&mut function.block, &root);
    let mut errors: Vec<Error> = loops.errors;
    // `#[test]` may have expanded already, and then nothing tells a test from another function.
    let is_in_doubt =
        attribute == Attribute::NoLeak && function.sig.ident != "main" && !has(&function, "test");
    let unless_a_test = (is_in_doubt && checked.is_ok()).then(|| {
        let error = valid::misplaced(attribute, Span::call_site()).into_compile_error();
        quote!(#[cfg(not(test))] #error)
    });
    let function = match checked {
        Ok(options) if ENABLED => {
            // Lints that the user expects of the code as written may not fire on its expansion.
            function
                .attrs
                .push(parse_quote!(#[allow(unfulfilled_lint_expectations)]));
            wrap(attribute, function, &options)
        }
        Ok(options) if let Some(mention) = options.mention_constants() => {
            function.block.stmts.insert(0, parse_quote!(#mention));
            function
        }
        Ok(_) if attribute == Attribute::GuardedTest => as_test(function),
        Ok(_) if !loops.changed => return quote!(#unless_a_test #item),
        Ok(_) => function,
        Err(error) => {
            errors.push(error);
            function
        }
    };
    let errors = errors.into_iter().map(Error::into_compile_error);
    quote!(#(#errors)* #unless_a_test #function)
}

/// An item that did not parse as a function, and the error that says why.
fn rejected(attribute: Attribute, item: TokenStream, cause: &Error) -> TokenStream {
    if valid::looks_like_a_function(item.clone()) {
        // Usually the compiler has reported it too. If not, the function must not pass unguarded.
        let message = format!("{attribute} cannot parse this function: {cause}");
        let error = Error::new(cause.span(), message).into_compile_error();
        let item = loops::without_attributes(item);
        return quote!(#error #item);
    }
    let error = valid::not_a_function(attribute, item.clone()).into_compile_error();
    let is_statement = syn::parse2::<syn::Item>(item.clone()).is_err()
        && syn::parse2::<Expr>(item.clone()).is_ok();
    if is_statement {
        quote!({ #error #item })
    } else {
        quote!(#error #item)
    }
}

/// The attribute again, where it has to expand after another one on the function.
fn deferred(
    attribute: Attribute,
    function: &ItemFn,
    arguments: &TokenStream,
    options: &Options,
) -> Option<syn::Attribute> {
    let root = &options.root;
    // A step must enclose the function's own run, or its guard would end with each call.
    let has_run = function
        .attrs
        .iter()
        .any(|written| Attribute::of(written) == Some(Attribute::Guarded));
    match attribute {
        Attribute::SteadyState if has_run => Some(parse_quote!(#[#root::steady_state(#arguments)])),
        Attribute::WarmUp if has_run => Some(parse_quote!(#[#root::warm_up(#arguments)])),
        // The runtime's attribute turns the test into a blocking function first.
        Attribute::GuardedTest if function.sig.asyncness.is_some() => {
            Some(parse_quote!(#[#root::guarded_test(#arguments)]))
        }
        Attribute::NoLeak if function.sig.asyncness.is_some() => {
            Some(parse_quote!(#[#root::no_leak(#arguments)]))
        }
        _ => None,
    }
}

fn wrap(attribute: Attribute, mut function: ItemFn, options: &Options) -> ItemFn {
    let root = &options.root;
    let private = quote!(#root::__private);
    let (spec, run_future) = match attribute {
        Attribute::GuardedTest => return as_test(in_test_process(function, &private)),
        Attribute::NoLeak => return without_loop(function, options),
        Attribute::Guarded => (None, quote!(guarded_async_body)),
        Attribute::SteadyState => (Some(quote!(SteadyState)), quote!(run_async_body)),
        Attribute::WarmUp => (Some(quote!(WarmUp)), quote!(run_async_body)),
    };
    let (declare, spec) = spec
        .map(|role| (options.spec(role, Span::call_site()), quote!(&__GPU_GUARD,)))
        .unzip();
    let ItemFn {
        sig: signature,
        block,
        ..
    } = &mut function;
    **block = if signature.asyncness.is_some() {
        let output = match &signature.output {
            ReturnType::Default => parse_quote!(-> ()),
            written => written.clone(),
        };
        let (pin, body) = (
            body::pin_return_type(&output, root),
            body::owning(signature, block),
        );
        parse_quote!({ #declare #private::#run_future(#spec async move { #pin #body }).await })
    } else if let Some(future) = future::block(block) {
        *future = parse_quote!(#private::#run_future(#spec #future));
        let statements = &block.stmts;
        parse_quote!({ #declare #(#statements)* })
    } else if attribute.is_step() {
        let (output, body) = (
            body::return_type(&signature.output),
            body::owning(signature, block),
        );
        parse_quote!({
            #declare
            #[allow(clippy::unused_unit)]
            #private::run_body(#spec move || -> #output { #body })
        })
    } else {
        // The user's braces stay, since their edition decides when temporaries are dropped.
        let run = Ident::new("__guarded", Span::mixed_site());
        block
            .stmts
            .insert(0, parse_quote!(let #run = #private::Guarded::enter();));
        return function;
    };
    function
}

fn without_loop(mut function: ItemFn, options: &Options) -> ItemFn {
    let root = &options.root;
    let declare = options.spec(quote!(SteadyState), Span::call_site());
    let run = Ident::new("__no_leak", Span::mixed_site());
    let start =
        parse_quote!(let #run = { #declare #root::__private::NoLeak::start(&__GPU_GUARD) };);
    function.block.stmts.insert(0, start);
    match function.sig.ident == "main" && !has(&function, "test") {
        true => function,
        false => in_test_process(function, &quote!(#root::__private)),
    }
}

fn as_test(mut function: ItemFn) -> ItemFn {
    if !has(&function, "test") {
        function
            .attrs
            .insert(0, parse_quote!(#[::core::prelude::v1::test]));
    }
    function
}

fn in_test_process(mut function: ItemFn, private: &TokenStream) -> ItemFn {
    let expect = if has(&function, "should_panic") {
        quote!(Panic)
    } else {
        quote!(Pass)
    };
    let output = body::return_type(&std::mem::replace(
        &mut function.sig.output,
        ReturnType::Default,
    ));
    let (name, body) = (function.sig.ident.to_string(), &function.block);
    *function.block = parse_quote!({
        #private::in_test_process(
            ::core::concat!(::core::module_path!(), "::", #name),
            #private::Expect::#expect,
            || -> #output #body,
        )
    });
    function
}
