//! The numbers that a run can record.

use std::fmt;

/// A recorded value. Wide integers stay exact, which they would not as `f64`.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Float(f64),
    Signed(i64),
    Unsigned(u64),
}

impl Number {
    pub(super) fn float(self) -> f64 {
        match self {
            Self::Float(value) => value,
            Self::Signed(value) => value as f64,
            Self::Unsigned(value) => value as f64,
        }
    }

    fn integer(self) -> Option<i128> {
        match self {
            Self::Float(_) => None,
            Self::Signed(value) => Some(value.into()),
            Self::Unsigned(value) => Some(value.into()),
        }
    }

    pub(super) fn distance(self, other: Self) -> f64 {
        match self.integer().zip(other.integer()) {
            Some((a, b)) => a.abs_diff(b) as f64,
            None => (self.float() - other.float()).abs(),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.integer() {
            Some(integer) => integer.fmt(f),
            None => self.float().fmt(f),
        }
    }
}

/// What `Results::record` takes. The compiler infers `Kind`, which keeps the impls apart.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be recorded",
    note = "record integers of up to 64 bits, or a type that is `Into<f64>`"
)]
pub trait Recordable<Kind>: Copy {
    fn number(self) -> Number;
}

impl<T: Copy + Into<f64>> Recordable<f64> for T {
    fn number(self) -> Number {
        Number::Float(self.into())
    }
}

macro_rules! wide {
    ($($integer:ty => $variant:ident),*) => {$(
        impl Recordable<i128> for $integer {
            fn number(self) -> Number {
                Number::$variant(self as _)
            }
        }
    )*};
}

wide!(i64 => Signed, isize => Signed, u64 => Unsigned, usize => Unsigned);
