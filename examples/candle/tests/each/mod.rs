//! A table of cases as tests, which several test programs run with different options.

/// Defines a test for each row. Each gets the attributes, and its command gets the options.
macro_rules! test_each {
    ($attributes:tt $options:literal $($name:ident: $check:ident($command:literal $(, $argument:expr)*);)*) => {
        $($crate::each::test_each! { @one $attributes $name $check(concat!($command, " ", $options) $(, $argument)*) })*
    };
    (@one [$(#[$attribute:meta])*] $name:ident $check:expr) => {
        #[test]
        $(#[$attribute])*
        fn $name() {
            $check;
        }
    };
}
pub(crate) use test_each;
