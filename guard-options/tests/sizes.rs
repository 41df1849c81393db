use gpu_guard_options::{Size, Spike};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

#[test]
fn sizes_parse_as_people_type_them() {
    for (text, bytes) in [
        ("1MiB", 1 << 20),
        ("1 mib", 1 << 20),
        ("  1   MiB\r\n", 1 << 20),
        ("1\u{a0}MiB", 1 << 20),
        ("1Mi", 1 << 20),
        ("1_048_576", 1 << 20),
        ("1,048,576 bytes", 1 << 20),
        ("1.5 GB", 1_500_000_000),
        (".5 KiB", 512),
        ("0.1 KiB", 103),
        ("1.000000000000000000000000000001 kB", 1001),
        ("+4096", 4096),
        ("0", 0),
        ("18446744073709551615", u64::MAX),
    ] {
        assert_eq!(text.parse(), Ok(Size::bytes(bytes)), "{text:?}");
    }
}

#[test]
fn a_bad_size_is_named_with_its_cause() {
    for (text, cause) in [
        ("-1 MiB", "negative"),
        ("18446744073709551616", "overflows"),
        ("16 EiB", "overflows"),
        ("99999999999 GB", "overflows"),
        ("1,5 GB", "comma is ambiguous"),
        ("1,024", "comma is ambiguous"),
        ("1.048,5 MB", "comma is ambiguous"),
        ("1.024", "ambiguous"),
        ("4M", "`MiB` for powers of 1024 or `MB`"),
        ("4 furlongs", "unknown unit `furlongs`"),
        ("1 024", "unknown unit"),
        ("1.2.3 MB", "expected a number"),
        ("MiB", "expected a number"),
        ("", "expected a number"),
    ] {
        let message = text.parse::<Size>().unwrap_err().to_string();
        assert!(
            message.contains(&format!("`{text}`")) && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn sizes_print_with_three_digits() {
    for (bytes, text) in [
        (1023, "1023 B"),
        (4 << 20, "4.00 MiB"),
        ((1 << 20) - 1, "1.00 MiB"),
        (40_055_603, "38.2 MiB"),
        (100 << 20, "100 MiB"),
        (u64::MAX, "16.0 EiB"),
    ] {
        assert_eq!(Size::bytes(bytes).to_string(), text);
    }
}

#[test]
fn a_spike_is_off_or_a_size() {
    assert_eq!(" Off".parse(), Ok(Spike::Off));
    assert_eq!("2 KiB".parse(), Ok(Spike::Headroom(Size::kib(2))));
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn decimals_are_exact(whole in 0u64..1 << 40, thousandths in 0u128..1000) {
        let exact = (u128::from(whole) * 1000 + thousandths) << 20;
        let parsed: Size = format!("{whole}.{thousandths:03} MiB").parse().unwrap();
        prop_assert_eq!(u128::from(parsed.get()), exact.div_ceil(1000));
    }

    #[test]
    fn any_text_gives_a_size_or_an_error_that_names_it(
        text in "[ +\\-]?[0-9_.,]{0,24}\\PC{0,2}[kKmMeE]?i?[bB]?"
    ) {
        if let Err(error) = text.parse::<Size>() {
            prop_assert!(error.to_string().contains(text.trim()));
        }
    }
}
