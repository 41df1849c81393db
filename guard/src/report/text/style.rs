//! Colour, wrapping and small grammar.

use std::fmt::Display;

const WIDTH: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Palette {
    Plain,
    Colour,
}

#[derive(Clone, Copy)]
pub(crate) enum Emphasis {
    Error,
    Warning,
    Gutter,
    Strong,
}

impl Emphasis {
    pub fn error_if(is_bad: bool) -> Self {
        if is_bad { Self::Error } else { Self::Strong }
    }
}

impl Palette {
    /// Colour on a terminal, unless `NO_COLOR` is set.
    pub fn of(stream: &impl std::io::IsTerminal) -> Self {
        let refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        if stream.is_terminal() && !refused {
            Self::Colour
        } else {
            Self::Plain
        }
    }

    /// What a report's headline starts with.
    pub fn label(self, is_bad: bool) -> String {
        self.paint(Emphasis::error_if(is_bad), "gpu-guard:")
    }

    pub fn strong(self, text: impl Display) -> String {
        self.paint(Emphasis::Strong, text)
    }

    pub fn paint(self, emphasis: Emphasis, text: impl Display) -> String {
        let code = match emphasis {
            Emphasis::Error => "1;31",
            Emphasis::Warning => "1;33",
            Emphasis::Gutter => "1;34",
            Emphasis::Strong => "1",
        };
        let text = printable(text);
        match self {
            Self::Plain => text,
            Self::Colour => format!("\x1b[{code}m{text}\x1b[0m"),
        }
    }
}

/// Text that a program or a trace chose, with the characters that would steer a terminal spelt out.
pub(crate) fn printable(text: impl Display) -> String {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::new();
    for c in text.to_string().chars() {
        match steers(c) {
            true => shown.extend(c.escape_debug()),
            false => shown.push(c),
        }
    }
    shown
}

/// `1 step`, `2 steps`.
pub(crate) fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `a`, `a and b`, `a, b and c`.
pub(crate) fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.as_slice() {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        _ => items.concat(),
    }
}

/// `= label: text`, wrapped under its own start. Code in backticks stays on one line.
pub(crate) fn annotation(indent: usize, label: &str, text: &str, palette: Palette) -> String {
    let sign = palette.paint(Emphasis::Gutter, "=");
    let mut out = format!("{:indent$} {sign} {}:", "", palette.strong(label));
    let margin = indent + label.len() + 4;
    let mut column = margin;
    let mut in_code = false;
    for word in printable(text).split(|c| {
        in_code ^= c == '`';
        c == ' ' && !in_code
    }) {
        let width = 1 + word.chars().count();
        if column + width > WIDTH && column > margin {
            out += &format!("\n{:margin$}", "");
            column = margin;
        }
        out += &format!(" {word}");
        column += width;
    }
    out
}
