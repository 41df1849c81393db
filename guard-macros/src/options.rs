//! An attribute's options, validated and turned into calls of the builder.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use gpu_guard_options::{Key, Memory, OnViolation, Rule, Size, Spike, Threads, Watch};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Expr, ExprLit, Ident, Lit, LitStr, Path, Result, Token, parse_quote};

use crate::attribute::Attribute;

pub struct Options {
    /// The path of the `gpu_guard` crate.
    pub root: Path,
    pub rule: Rule,
    watch: Watch,
    given: Vec<(Key, Ident, Value)>,
}

enum Value {
    /// A variant of one of the crate's enums.
    Variant(&'static str, Ident),
    Count(u64),
    Size(Size),
    /// A constant, and the function of `__private::constants` that converts it.
    Constant(&'static str, Box<Expr>),
    Spike(Spike),
    Memory(Vec<Ident>),
    Text(LitStr),
    Root,
}

impl Options {
    /// `root` is the crate's path, unless an option gives another.
    pub fn parse(
        attribute: Attribute,
        arguments: TokenStream,
        root: Option<&Path>,
    ) -> Result<Self> {
        let root = root.cloned().unwrap_or_else(|| parse_quote!(::gpu_guard));
        let mut options = Self {
            root,
            rule: Rule::default(),
            watch: Watch::default(),
            given: Vec::new(),
        };
        let parser = |input: ParseStream| {
            while !input.is_empty() {
                options.parse_one(attribute, input)?;
                if !input.is_empty() {
                    input.parse::<Token![,]>()?;
                }
            }
            Ok(())
        };
        parser.parse2(arguments)?;
        options.check_rule(Key::Spike, Rule::NoGrowth)?;
        options.check_rule(Key::Patience, Rule::NoLeak)?;
        if attribute == Attribute::SteadyState {
            options.check_watch()?;
        }
        Ok(options)
    }

    fn parse_one(&mut self, attribute: Attribute, input: ParseStream) -> Result<()> {
        let name = Ident::parse_any(input).map_err(|error| {
            Error::new(error.span(), "expected an option, such as `warmup = 3`")
        })?;
        let key = key(attribute, &name)?;
        if self.given.iter().any(|(given, ..)| *given == key) {
            return Err(Error::new(
                name.span(),
                format!("`{key}` is given twice; keep one"),
            ));
        }
        let example = example(key);
        let expected = format!("write `{key} = {example}`");
        if input.parse::<Token![=]>().is_err() || input.is_empty() || input.peek(Token![,]) {
            return Err(Error::new(
                name.span(),
                format!("`{key}` needs a value: {expected}"),
            ));
        }
        let written: Expr = input.parse()?;
        let not = |kind: &str| Error::new_spanned(&written, format!("expected {kind}: {expected}"));
        let text = || string(&written).ok_or_else(|| not("a string literal"));
        let value = match key {
            Key::Warmup | Key::Patience if is_constant(&written) => {
                Value::Constant("steps", written.clone().into())
            }
            Key::Threshold | Key::Spike | Key::Peak if is_constant(&written) => {
                Value::Constant("size", written.clone().into())
            }
            Key::Rule => {
                self.rule = parse(&text()?.value(), text()?)?;
                Value::Variant("Rule", variant::<Rule>(&text()?)?)
            }
            Key::OnViolation => Value::Variant("OnViolation", variant::<OnViolation>(&text()?)?),
            Key::Threads => Value::Variant("Threads", variant::<Threads>(&text()?)?),
            Key::Watch => {
                self.watch = parse(&text()?.value(), text()?)?;
                Value::Variant("Watch", variant::<Watch>(&text()?)?)
            }
            Key::Warmup | Key::Patience => {
                let steps = integer(&written).and_then(|digits| digits.parse().ok());
                Value::Count(steps.ok_or_else(|| not("a number of steps"))?)
            }
            Key::Threshold | Key::Peak => {
                Value::Size(size(&written).ok_or_else(|| not("a size"))??)
            }
            Key::Spike => {
                let spike = size(&written).ok_or_else(|| not("a size or \"off\""))?;
                let or_off = |error| {
                    Error::new_spanned(&written, format!("{error}; `spike` also takes \"off\""))
                };
                Value::Spike(spike.map_err(or_off)?)
            }
            Key::Memory => Value::Memory(
                memory(&written)
                    .filter(|kinds| !kinds.is_empty())
                    .ok_or_else(|| not("one or more kinds of memory"))?
                    .iter()
                    .map(variant::<Memory>)
                    .collect::<Result<_>>()?,
            ),
            Key::Name | Key::Suppressions => Value::Text(text()?),
            Key::Crate => {
                self.root = text()?.parse().map_err(|_| not("a path as in `use`"))?;
                Value::Root
            }
        };
        self.given.push((key, name, value));
        Ok(())
    }

    /// An option that only one rule reads would be ignored in silence under another.
    fn check_rule(&self, key: Key, needed: Rule) -> Result<()> {
        let rule = self.rule;
        match self.given.iter().find(|given| given.0 == key) {
            Some((_, name, _)) if rule != needed => {
                let remedy = if rule == Rule::default() {
                    "add"
                } else {
                    "remove it, or use"
                };
                let message =
                    format!("`{key}` has no effect under `{rule}`; {remedy} `rule = \"{needed}\"`");
                Err(Error::new(name.span(), message))
            }
            _ => Ok(()),
        }
    }

    fn check_watch(&self) -> Result<()> {
        let name = self.given.iter().find(|given| given.0 == Key::Watch);
        match name.zip(gpu_guard_options::conflict(self.watch, self.rule)) {
            Some(((_, name, _), conflict)) => Err(Error::new(name.span(), conflict)),
            None => Ok(()),
        }
    }

    /// Declares `__GPU_GUARD`, whose address tells this attribute from all others. Its panics point at
    /// `written`.
    pub fn spec(&self, role: TokenStream, written: Span) -> TokenStream {
        let (root, builder) = (&self.root, self.builder());
        let panic = quote_spanned!(written=> ::std::panic::panic_any(text));
        let text = Ident::new("text", written);
        quote! {
            #builder
            fn __gpu_guard_panic(#text: ::std::string::String) -> ! { #panic }
            static __GPU_GUARD: #root::__private::Spec = #root::__private::Spec::#role(__gpu_guard_builder, __gpu_guard_panic);
        }
    }

    /// With the guard off, this keeps the constants among the options in use, and checks their types.
    pub fn mention_constants(&self) -> Option<TokenStream> {
        let (root, calls) = (&self.root, self.calls());
        let has_constant = self
            .given
            .iter()
            .any(|it| matches!(it.2, Value::Constant(..)));
        has_constant
            .then(|| quote!(const _: fn() -> #root::Builder = || #root::Guard::builder() #calls;))
    }

    /// A function that returns the builder, named after the function that it is declared in.
    fn builder(&self) -> TokenStream {
        let (root, calls) = (&self.root, self.calls());
        quote! {
            fn __gpu_guard_builder() -> #root::Builder {
                #root::Guard::builder()
                    .name(#root::__private::enclosing_function(__gpu_guard_builder))
                    #calls
            }
        }
    }

    fn calls(&self) -> TokenStream {
        let root = &self.root;
        let size = |size: &Size| {
            let bytes = size.get();
            quote!(#root::Size::bytes(#bytes))
        };
        let calls = self.given.iter().filter_map(|(key, _, value)| {
            let argument = match value {
                Value::Variant(kind, variant) => {
                    let kind = format_ident!("{kind}");
                    quote!(#root::#kind::#variant)
                }
                Value::Constant(convert, constant) => {
                    let (convert, key) = (format_ident!("{convert}"), key.to_string());
                    quote!(#root::__private::constants::#convert(#key, #constant))
                }
                Value::Count(count) => quote!(#count),
                Value::Size(bytes) | Value::Spike(Spike::Headroom(bytes)) => size(bytes),
                Value::Spike(_) => quote!(#root::Spike::Off),
                Value::Memory(kinds) => quote!([#(#root::Memory::#kinds),*]),
                Value::Text(text) => quote!(#text),
                Value::Root => return None,
            };
            let method = format_ident!("{key}");
            Some(quote!(.#method(#argument)))
        });
        calls.collect()
    }
}

fn key(attribute: Attribute, name: &Ident) -> Result<Key> {
    let parsed = name.to_string().parse::<Key>();
    let message = match (parsed, attribute.keys()) {
        (Ok(key), keys) if keys.is_none_or(|keys| keys.contains(&key)) => return Ok(key),
        (Err(error), None) => error.to_string(),
        (parsed, keys) => {
            let valid: Vec<String> = keys
                .into_iter()
                .flatten()
                .map(|key| format!("`{key}`"))
                .collect();
            let hint = if parsed.is_ok() {
                "; put it on `#[steady_state]`"
            } else {
                ""
            };
            format!(
                "{attribute} has no option `{name}`, only {}{hint}",
                valid.join(", ")
            )
        }
    };
    Err(Error::new(name.span(), message))
}

fn example(key: Key) -> &'static str {
    match key {
        Key::Rule => "\"no_growth\"",
        Key::Warmup => "3",
        Key::Patience => "4096",
        Key::Threshold | Key::Spike => "\"256 KiB\"",
        Key::Peak => "\"20 GiB\"",
        Key::OnViolation => "\"warn\"",
        Key::Threads => "\"all\"",
        Key::Memory => "[\"device\", \"pinned\"]",
        Key::Name => "\"train\"",
        Key::Watch => "\"counters\"",
        Key::Suppressions => "\"gpu-guard.toml\"",
        Key::Crate => "\"::gpu_guard\"",
    }
}

/// The expression itself, where `macro_rules!` has put it in an invisible group.
fn bare(written: &Expr) -> &Expr {
    match written {
        Expr::Group(group) => bare(&group.expr),
        _ => written,
    }
}

/// Whether it is left to the compiler to work out. A word in lower case lacks its quotes, or is a variable.
fn is_constant(written: &Expr) -> bool {
    match bare(written) {
        Expr::Lit(_) | Expr::Unary(_) | Expr::Array(_) => false,
        Expr::Path(path) => {
            (path.path.get_ident()).is_none_or(|word| word.to_string().contains(char::is_uppercase))
        }
        _ => true,
    }
}

fn string(written: &Expr) -> Option<LitStr> {
    match bare(written) {
        Expr::Lit(ExprLit {
            lit: Lit::Str(text),
            ..
        }) => Some(text.clone()),
        _ => None,
    }
}

/// A number as the size parser reads it: with its sign, and with a suffix such as `MiB`.
fn integer(written: &Expr) -> Option<String> {
    match bare(written) {
        Expr::Lit(ExprLit {
            lit: Lit::Int(number),
            ..
        }) => {
            let suffix = Some(number.suffix()).filter(|suffix| !suffix.starts_with(['u', 'i']));
            Some(format!(
                "{}{}",
                number.base10_digits(),
                suffix.unwrap_or_default()
            ))
        }
        Expr::Lit(ExprLit {
            lit: Lit::Float(number),
            ..
        }) => Some(number.to_string()),
        Expr::Unary(unary) if matches!(unary.op, syn::UnOp::Neg(_)) => {
            Some(format!("-{}", integer(&unary.expr)?))
        }
        _ => None,
    }
}

fn size<T: FromStr<Err: Display>>(written: &Expr) -> Option<Result<T>> {
    let text = string(written)
        .map(|text| text.value())
        .or_else(|| integer(written))?;
    Some(parse(&text, written))
}

/// `"device"`, `"device, pinned"` or `["device", "pinned"]`.
fn memory(written: &Expr) -> Option<Vec<LitStr>> {
    if let Expr::Array(array) = bare(written) {
        return array.elems.iter().map(string).collect();
    }
    let text = string(written)?;
    Some(
        text.value()
            .split(',')
            .map(|kind| LitStr::new(kind.trim(), text.span()))
            .collect(),
    )
}

fn variant<T: FromStr<Err: Display> + Debug>(text: &LitStr) -> Result<Ident> {
    parse::<T>(&text.value(), text).map(|value| format_ident!("{}", format!("{value:?}")))
}

fn parse<T: FromStr<Err: Display>>(text: &str, written: impl ToTokens) -> Result<T> {
    text.parse()
        .map_err(|error| Error::new_spanned(written, error))
}
