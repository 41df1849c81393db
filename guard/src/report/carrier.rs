//! Finds the line that carries a chain's value from one step into the next.
//!
//! In `average = add(&average, &loss)` the links are allocated inside `add`. If that is the user's own
//! helper, its line is the innermost of theirs, and yet nothing is wrong with it.

use crate::model::{Frame, Frames, Symbols};

/// How many of the innermost frames of a chain's stack belong to helpers. `others` are the stacks of the
/// blocks around the chain.
pub(super) fn helper_frames(
    frames: &[Frame],
    others: impl Iterator<Item = Frames>,
    symbols: &dyn Symbols,
) -> usize {
    let users = Vec::from_iter((0..).zip(frames).filter(|it| it.1.is_users()));
    let text = |frame| symbols.source_line(frame).unwrap_or_default();
    let Some(&(_, innermost)) = users.first() else {
        return 0;
    };
    if assignment(&text(innermost)).is_some() {
        return 0;
    }
    let by_text = users.iter().find(|it| updates_itself(&text(it.1)));
    let by_callers = || {
        let shared = others.filter_map(|other| {
            let other = other.iter().filter(|it| it.is_users());
            (users.iter().zip(other)).position(|(it, other)| line(it.1) != line(other))
        });
        // A function that is reached from several lines serves more than the chain.
        let caller = users.get(shared.filter(|&frames| frames > 0).min()?);
        caller.filter(|it| text(it.1).contains(" = "))
    };
    by_text.or_else(by_callers).map_or(0, |it| it.0)
}

fn line(frame: &Frame) -> impl PartialEq {
    (&frame.file, frame.line)
}

/// The two sides of a line that assigns to a variable which is there already.
fn assignment(line: &str) -> Option<(&str, &str)> {
    let code = line.split("//").next()?.replace("=>", "  ");
    let at = code.find("= ")?;
    let (target, value) = (&line[..at], &line[at + 1..code.len()]);
    let is_comparison = target.ends_with(['=', '!', '<', '>']);
    (!is_comparison && !words(target).any(|it| it == "let")).then_some((target, value))
}

/// Whether a line computes a variable from its own value.
fn updates_itself(line: &str) -> bool {
    assignment(line).is_some_and(|(target, value)| {
        let is_compound = target.ends_with(['+', '-', '*', '/']);
        is_compound || words(target).any(|name| words(value).any(|it| is_part_of(it, name)))
    })
}

/// Whether `path` is the variable or field `name`, or goes on from it, as `total.add` does from `total`.
fn is_part_of(path: &str, name: &str) -> bool {
    (path.strip_prefix(name)).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Its names, each with the fields and methods that follow it.
fn words(code: &str) -> impl Iterator<Item = &str> {
    let words = code.split(|it: char| !it.is_alphanumeric() && it != '_' && it != '.');
    words.filter(|it| it.starts_with(char::is_alphabetic))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_updates_itself_if_its_target_is_also_an_operand() {
        for line in [
            "average = op(&average, &loss);",
            "self.mean = blend(&self.mean, x)?;",
            "Some(loss) => total = add(total, loss),",
            "(output, hidden) = cell(&input, &hidden);",
            "total += loss;",
            "self.0 = self.0.add(loss);",
        ] {
            assert!(updates_itself(line), "{line}");
        }
        for line in [
            "let x = op(&x, &y);",
            "self.last = self.step(batch); // last",
            "if total == add(total, loss) {",
            "train(&mut model, 0..=steps)",
        ] {
            assert!(!updates_itself(line), "{line}");
        }
    }
}
