//! A value for each open step.

use std::collections::BTreeMap;

use crate::model::StepId;

/// A server can have thousands of steps open. A loop has one, which is found at the front without a search.
#[derive(Clone, Debug)]
pub(crate) struct StepMap<T> {
    front: Option<(StepId, T)>,
    /// Steps mostly end in about the order in which they began, so a tree misses the cache less than a hash table.
    rest: BTreeMap<StepId, T>,
}

impl<T> Default for StepMap<T> {
    fn default() -> Self {
        let (front, rest) = Default::default();
        Self { front, rest }
    }
}

impl<T> StepMap<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.rest.len() + usize::from(self.front.is_some())
    }

    #[inline]
    pub fn get(&self, step: StepId) -> Option<&T> {
        match &self.front {
            Some((front, value)) if *front == step => Some(value),
            _ => self.rest.get(&step),
        }
    }

    #[inline]
    pub fn get_mut(&mut self, step: StepId) -> Option<&mut T> {
        match &mut self.front {
            Some((front, value)) if *front == step => Some(value),
            _ => self.rest.get_mut(&step),
        }
    }

    #[inline]
    pub fn contains(&self, step: StepId) -> bool {
        self.get(step).is_some()
    }

    /// The value is made in place. A copy of it would stall the processor.
    #[inline(always)]
    pub fn get_or_insert_with(&mut self, step: StepId, make: impl FnOnce() -> T) -> &mut T {
        self.turn_to(step);
        &mut self.front.get_or_insert_with(|| (step, make())).1
    }

    #[inline(always)]
    pub fn remove(&mut self, step: StepId) -> Option<T> {
        self.turn_to(step);
        self.front.take().map(|(_, value)| value)
    }

    /// `remove` without the copy, which would show in the time of an empty step.
    #[inline(always)]
    pub fn discard(&mut self, step: StepId) {
        self.turn_to(step);
        self.front = None;
    }

    /// Puts the step's value, or none, at the front.
    #[inline(always)]
    fn turn_to(&mut self, step: StepId) {
        match self.front {
            Some((front, _)) if front == step => {}
            None if self.rest.is_empty() => {}
            _ => self.bring_forward(step),
        }
    }

    #[inline(never)]
    fn bring_forward(&mut self, step: StepId) {
        let found = self.rest.remove_entry(&step);
        if let Some((step, value)) = std::mem::replace(&mut self.front, found) {
            self.rest.insert(step, value);
        }
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (StepId, &T)> {
        let front = self.front.iter().map(|(step, value)| (step, value));
        front.chain(&self.rest).map(|(&step, value)| (step, value))
    }

    pub fn newest(&self) -> Option<StepId> {
        let last = self.rest.last_key_value().map(|(&step, _)| step);
        last.max(self.front.as_ref().map(|&(step, _)| step))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let front = self.front.iter_mut().map(|(_, value)| value);
        front.chain(self.rest.values_mut())
    }
}
