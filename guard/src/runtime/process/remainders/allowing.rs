//! Has the remainders read at the edges of an `allow`.

use super::meter;
use super::open_allows::{self, Exempt};
use crate::model::Exemption;

/// An open `allow`.
pub(crate) struct Allowing {
    kind: Exempt,
    is_call: bool,
}

impl Allowing {
    pub fn call(exemption: &Exemption) -> Self {
        Self::new(exemption, true)
    }

    pub fn future(exemption: &Exemption) -> Self {
        Self::new(exemption, false)
    }

    fn new(exemption: &Exemption, is_call: bool) -> Self {
        let (kind, before) = (Exempt::of(exemption), open_allows::widest());
        open_allows::add(kind, is_call);
        meter::allow_opened(exemption, kind > before);
        Self { kind, is_call }
    }
}

impl Drop for Allowing {
    fn drop(&mut self) {
        open_allows::remove(self.kind, self.is_call);
        if open_allows::widest() < self.kind {
            meter::allow_closed();
        }
    }
}
