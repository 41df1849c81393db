//! Options that take one word from a fixed list.

use std::fmt;
use std::str::FromStr;

/// A word that is not among an option's values. The message lists the valid ones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownValue {
    what: &'static str,
    given: String,
    valid: &'static [&'static str],
}

impl fmt::Display for UnknownValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { what, given, valid } = self;
        write!(
            f,
            "unknown {what} `{given}`; expected one of `{}`",
            valid.join("`, `")
        )
    }
}

impl std::error::Error for UnknownValue {}

macro_rules! choice {
    (
        $(#[$meta:meta])*
        $name:ident, $what:literal { $($(#[$doc:meta])* $variant:ident = $word:literal,)+ }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        pub enum $name {
            $($(#[$doc])* #[cfg_attr(feature = "serde", serde(rename = $word))] $variant,)+
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $word,)+
                })
            }
        }

        impl FromStr for $name {
            type Err = UnknownValue;

            fn from_str(text: &str) -> Result<Self, UnknownValue> {
                match text.trim().to_ascii_lowercase().replace('-', "_").as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(UnknownValue { what: $what, given: text.to_owned(), valid: &[$($word),+] }),
                }
            }
        }
    };
}

choice! {
    /// What a guard forbids after its warm-up.
    #[derive(Default)]
    #[non_exhaustive]
    Rule, "rule" {
        /// Any large allocation, and growth.
        #[default]
        Strict = "strict",
        /// Growth and spikes. For code that allocates and frees the same shapes in every step.
        NoGrowth = "no_growth",
        /// Any site that keeps gaining for as long as the run goes on. For frameworks and servers.
        NoLeak = "no_leak",
    }
}

choice! {
    /// What a guard does with a violation.
    #[derive(Default)]
    #[non_exhaustive]
    OnViolation, "`on_violation` value" {
        /// Panic with the report.
        #[default]
        Panic = "panic",
        /// Print the report once per site, and the counts when the guard ends.
        Warn = "warn",
        /// Keep it for the guard's `Report`.
        Collect = "collect",
    }
}

choice! {
    /// Whose allocations a guard judges.
    #[derive(Default)]
    #[non_exhaustive]
    Threads, "`threads` value" {
        /// Also the threads that are in no other guard's step. It is as `Current` in a plain test under
        /// `cargo test`, and in a spawned task unless the rule is `no_leak`. A warning then names such a thread.
        #[default]
        Auto = "auto",
        /// Every thread of the process.
        All = "all",
        /// The step's own thread and the workers that it adopts.
        Current = "current",
    }
}

choice! {
    /// A kind of memory. Each is judged apart from the others.
    #[non_exhaustive]
    Memory, "kind of memory" {
        /// A GPU's own memory.
        Device = "device",
        /// Page-locked host memory.
        Pinned = "pinned",
        /// Unified memory, which the driver moves between host and device.
        Managed = "managed",
        /// Ordinary host memory.
        Heap = "heap",
    }
}

choice! {
    /// How a guard watches the CUDA driver.
    #[derive(Default)]
    #[non_exhaustive]
    Watch, "`watch` value" {
        /// Through CUPTI, or through the counters where CUPTI is missing or taken.
        #[default]
        Auto = "auto",
        /// Through the counters of the driver's pool: almost free, but with no backtraces.
        Counters = "counters",
        /// Through the counters, and through CUPTI only for as long as it takes to name the line of
        /// what they show. It does not work with `strict`.
        Adaptive = "adaptive",
    }
}

/// Why a way of watching cannot work under a rule, if it cannot.
pub fn conflict(watch: Watch, rule: Rule) -> Option<&'static str> {
    ((watch, rule) == (Watch::Adaptive, Rule::Strict)).then_some(
        "`watch = \"adaptive\"` sees only totals, and `strict` needs every call; use \
         `rule = \"no_leak\"` or `rule = \"no_growth\"`, or another `watch`",
    )
}

choice! {
    /// The values of the `GPU_GUARD` variable.
    Mode, "mode" {
        /// Judge nothing.
        Off = "off",
        /// Warn where the code says to panic.
        Warn = "warn",
        /// Panic where the code says to warn.
        Panic = "panic",
    }
}

choice! {
    /// The names of the options of `#[steady_state]`, which are also the builder's methods.
    #[allow(missing_docs)]
    Key, "option" {
        Rule = "rule",
        Warmup = "warmup",
        Threshold = "threshold",
        Spike = "spike",
        OnViolation = "on_violation",
        Threads = "threads",
        Memory = "memory",
        Name = "name",
        Watch = "watch",
        Suppressions = "suppressions",
        Crate = "crate",
        Patience = "patience",
        Peak = "peak",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_dashes_and_stray_spaces_do_not_matter() {
        assert_eq!(" No-Growth\r".parse(), Ok(Rule::NoGrowth));
    }

    #[test]
    fn an_unknown_word_lists_the_valid_ones() {
        assert_eq!(
            "lax".parse::<Rule>().unwrap_err().to_string(),
            "unknown rule `lax`; expected one of `strict`, `no_growth`, `no_leak`"
        );
    }
}
