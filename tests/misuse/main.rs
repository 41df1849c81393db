//! Each error of the attributes, with its span. `TRYBUILD=overwrite` records them again.

#[test]
fn misuse_is_an_error_on_the_users_own_tokens() {
    trybuild::TestCases::new().compile_fail("cases/*.rs");
}
