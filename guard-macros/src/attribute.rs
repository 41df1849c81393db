//! The attributes, and how to recognise them and their neighbours on an item.

use std::fmt;

use gpu_guard_options::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attribute {
    SteadyState,
    WarmUp,
    Guarded,
    GuardedTest,
    NoLeak,
}

impl Attribute {
    fn name(self) -> &'static str {
        match self {
            Self::SteadyState => "steady_state",
            Self::WarmUp => "warm_up",
            Self::Guarded => "guarded",
            Self::GuardedTest => "guarded_test",
            Self::NoLeak => "no_leak",
        }
    }

    pub fn of(written: &syn::Attribute) -> Option<Self> {
        let all = [
            Self::SteadyState,
            Self::WarmUp,
            Self::Guarded,
            Self::GuardedTest,
            Self::NoLeak,
        ];
        all.into_iter()
            .find(|attribute| is_named(written, attribute.name()))
    }

    /// The options that it takes; `None` for all.
    pub fn keys(self) -> Option<&'static [Key]> {
        match self {
            Self::SteadyState => None,
            Self::WarmUp => Some(&[Key::Threads, Key::Watch, Key::Name, Key::Crate]),
            Self::Guarded | Self::GuardedTest => Some(&[Key::Crate]),
            Self::NoLeak => Some(&[
                Key::Threshold,
                Key::Peak,
                Key::OnViolation,
                Key::Memory,
                Key::Suppressions,
                Key::Name,
                Key::Crate,
            ]),
        }
    }

    /// Whether each call of the function is a step.
    pub fn is_step(self) -> bool {
        matches!(self, Self::SteadyState | Self::WarmUp)
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`#[{}]`", self.name())
    }
}

/// Whether any of a function's attributes has a path that ends in `name`.
pub fn has(function: &syn::ItemFn, name: &str) -> bool {
    function.attrs.iter().any(|it| is_named(it, name))
}

/// Whether an attribute's path ends in `name`.
pub fn is_named(written: &syn::Attribute, name: &str) -> bool {
    written
        .path()
        .segments
        .last()
        .is_some_and(|segment| segment.ident == name)
}
