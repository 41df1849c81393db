//! The frames that a suppression names, as people type them or paste them from a report.

use wildmatch::WildMatch;

use crate::model::Frame;

#[derive(Clone, Debug)]
pub(super) struct FramePattern {
    /// It is tried on a frame's function, library and `file:line`.
    text: WildMatch,
    column: Option<u32>,
}

impl FramePattern {
    pub fn new(written: &str) -> Self {
        let written = written.replace('\\', "/");
        let (text, column) = match position(&written) {
            // `lib.rs:4` must not match line 41.
            Some((file, line, column)) => (format!("*{file}:{line}"), column),
            None => (format!("*{written}*"), None),
        };
        let text = WildMatch::new(&text);
        Self { text, column }
    }

    pub fn matches(&self, frame: &Frame) -> bool {
        if self.column.zip(frame.column).is_some_and(|(a, b)| a != b) {
            return false;
        }
        let position = frame.file.as_ref().map(|file| {
            format!("{}:{}", file.display(), frame.line.unwrap_or(0)).replace('\\', "/")
        });
        let mut names = [&frame.function]
            .into_iter()
            .chain(&frame.library)
            .chain(&position);
        names.any(|name| self.text.matches(name))
    }
}

/// The file, line and column that a text ends in, without what a report or a panic prints around them.
fn position(text: &str) -> Option<(&str, u32, Option<u32>)> {
    fn number(text: &str) -> Option<(&str, u32)> {
        let (before, number) = text.rsplit_once(':')?;
        Some((before, number.parse().ok()?))
    }

    let (before, last) = number(text.trim_end_matches([':', ',']))?;
    let (file, line, column) = match number(before) {
        Some((file, line)) => (file, line, Some(last)),
        None => (before, last, None),
    };
    // In a backtrace, three spaces part the function from its file.
    let file = file.rsplit("   ").next()?;
    let leads = ["-->", "at ", "./"].iter();
    let file = leads.fold(file, |file, lead| {
        file.trim_start().trim_start_matches(lead)
    });
    Some((file, line, column))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_matches_however_it_was_pasted() {
        let frame = |line, column| Frame {
            function: "forward".to_owned(),
            file: Some("/app/src/my model.rs".into()),
            line: Some(line),
            column,
            library: None,
        };
        for (pasted, has_column) in [
            ("src/my model.rs:4", false),
            ("src/my model.rs:4:16", true),
            ("--> src/my model.rs:4:16", true),
            ("at ./src/my model.rs:4:16", true),
            ("src\\my model.rs:4:16:", true),
            ("0: forward      src/my model.rs:4", false),
        ] {
            let frames = [
                (4, Some(16)),
                (4, None),
                (4, Some(1)),
                (41, Some(16)),
                (16, None),
            ];
            let pattern = FramePattern::new(pasted);
            assert_eq!(
                frames.map(|(line, column)| pattern.matches(&frame(line, column))),
                [true, true, !has_column, false, false],
                "{pasted}"
            );
        }
    }
}
