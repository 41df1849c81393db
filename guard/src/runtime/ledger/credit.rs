//! How often a thread may have the backlog. Short turns cost more than they save, so it has to earn them.
//! The unit of credit is what one allocation outside a turn earns.

use std::cell::Cell;

/// A thread whose turns are all cut short gets one in about this many allocations.
const PRICE_OF_A_TURN: i32 = 4096;

/// A turn pays for itself with about 16 allocations.
const ALLOCATION_IN_A_TURN: i32 = PRICE_OF_A_TURN / 16;

/// Asking is cheap, since an allocation between two steps is refused a turn and must not cost the next step its own.
const PRICE_OF_ASKING: i32 = 16;

/// Long turns can save up for a few short ones.
const MOST: i32 = 8 * PRICE_OF_A_TURN;

pub(super) struct Credit(Cell<i32>);

impl Credit {
    pub const fn new() -> Self {
        Self(Cell::new(0))
    }

    /// Says whether the thread may now ask for a turn.
    #[inline]
    pub fn earn_outside_a_turn(&self) -> bool {
        self.add(1);
        self.0.get() > 0
    }

    #[inline]
    pub fn earn_in_a_turn(&self) {
        self.add(ALLOCATION_IN_A_TURN);
    }

    pub fn pay_for_asking(&self) {
        self.add(-PRICE_OF_ASKING);
    }

    pub fn pay_for_a_turn(&self) {
        self.add(-PRICE_OF_A_TURN);
    }

    #[inline]
    fn add(&self, amount: i32) {
        self.0.set(MOST.min(self.0.get() + amount));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many turns 100,000 allocations outside turns get, where `length` gives those in each turn.
    fn turns(length: fn(u32) -> u32) -> u32 {
        let (credit, mut turns) = (Credit::new(), 0);
        for _ in (0..100_000).filter(|_| credit.earn_outside_a_turn()) {
            credit.pay_for_asking();
            credit.pay_for_a_turn();
            (0..length(turns)).for_each(|_| credit.earn_in_a_turn());
            turns += 1;
        }
        turns
    }

    #[test]
    fn short_turns_are_rare_unless_long_ones_pay_for_them() {
        assert_eq!(turns(|_| 0), 25);
        assert_eq!(turns(|_| 17), 100_000);
        assert_eq!(turns(|turn| if turn % 5 == 0 { 200 } else { 0 }), 100_000);
    }
}
