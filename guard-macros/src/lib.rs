//! The attributes of gpu-guard. Depend on `gpu-guard`, which re-exports and documents them.
//!
//! Each is parsed ([`options`]), checked ([`valid`]) and then expanded. The checks run with the guard
//! on or off, so code that compiles in one compiles in the other.

#![forbid(unsafe_code)]
#![allow(rustdoc::private_intra_doc_links)]

mod attribute;
mod body;
mod function;
mod future;
mod loops;
mod options;
mod valid;

use proc_macro::TokenStream;

use attribute::Attribute;

/// Whether the attributes expand to a guard, or leave the code as written.
const ENABLED: bool = cfg!(feature = "enabled");

#[proc_macro_attribute]
pub fn steady_state(arguments: TokenStream, item: TokenStream) -> TokenStream {
    expand(Attribute::SteadyState, arguments, item)
}

#[proc_macro_attribute]
pub fn warm_up(arguments: TokenStream, item: TokenStream) -> TokenStream {
    expand(Attribute::WarmUp, arguments, item)
}

#[proc_macro_attribute]
pub fn guarded(arguments: TokenStream, item: TokenStream) -> TokenStream {
    expand(Attribute::Guarded, arguments, item)
}

#[proc_macro_attribute]
pub fn guarded_test(arguments: TokenStream, item: TokenStream) -> TokenStream {
    expand(Attribute::GuardedTest, arguments, item)
}

#[proc_macro_attribute]
pub fn no_leak(arguments: TokenStream, item: TokenStream) -> TokenStream {
    expand(Attribute::NoLeak, arguments, item)
}

fn expand(attribute: Attribute, arguments: TokenStream, item: TokenStream) -> TokenStream {
    function::expand(attribute, arguments.into(), item.into()).into()
}
