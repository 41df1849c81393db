//! Changes to a `Vec` without the copies that would show in the time of an empty step.

/// `push` builds its value on the stack and then copies it, which stalls the processor for longer
/// than the rest of an empty step takes. This makes the room first.
#[inline]
pub(crate) fn push_in_place<T>(list: &mut Vec<T>, make: impl FnOnce() -> T) {
    list.extend(std::iter::once_with(make));
}

/// `swap_remove` without the copy of the last item, which is nearly always the one that goes.
#[inline]
pub(crate) fn remove_in_place<T>(list: &mut Vec<T>, index: usize) {
    match list.len() - 1 {
        last if last == index => list.truncate(last),
        _ => drop(list.swap_remove(index)),
    }
}
