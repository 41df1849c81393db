//! What must hold for any input to a parser. `fuzz/` drives these, and tests replay what it found.
//! None of this is part of the API.

#[cfg(test)]
mod tests;

use std::path::Path;

use crate::cli::trace::merge::{Job, Selection};
use crate::cli::trace::page::Page;
use crate::cli::trace::reader::Error;
use crate::cli::trace::replay::{Overrides, Views, replay};
use crate::config::Suppressions;
use crate::model::{Frame, Rule, Size, Spike};
use crate::report::text::{Palette, Styled};

/// A size is what floating point makes of its number and its unit. An error names the text.
pub fn size(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    match text.parse::<Size>() {
        Ok(size) => {
            let unit = text.trim_start_matches(|c: char| !c.is_alphabetic());
            let number = text[..text.len() - unit.len()].replace(['_', ','], "");
            let number: f64 = number.trim().parse().expect("a number");
            let unit: Size = format!("1{unit}").parse().expect("a unit");
            let expected = number * unit.get() as f64;
            assert!((size.get() as f64 - expected).abs() <= 1.0 + expected * 1e-12);
            assert_eq!(text.parse(), Ok(Spike::Headroom(size)));
        }
        Err(error) => assert!(error.to_string().contains(text.trim())),
    }
}

/// An entry has a reason and does not match every stack. An error names a line of the file.
pub fn suppressions(input: &[u8]) {
    match Suppressions::decode(input, Path::new("s.toml")) {
        Ok(file) => {
            let mut entries = file.entries().iter();
            assert!(entries.all(|entry| !entry.reason.trim().is_empty()));
            let unlikely = Frame {
                function: "\u{10ffff}".to_owned(),
                ..Frame::default()
            };
            let entry = file.matching(&[unlikely]).map(|index| file.entry(index));
            assert!(entry.is_none_or(|entry| entry.frame.contains('\u{10ffff}')));
        }
        Err(error) => {
            let message = error.to_string();
            let (_, rest) = message.split_once("s.toml:").expect("the file's name");
            let mut words = rest.trim_start_matches(" line ").split([':', ' ']);
            let line: usize = words
                .next()
                .and_then(|line| line.parse().ok())
                .expect("a line");
            assert!((1..=input.split(|&byte| byte == b'\n').count()).contains(&line));
        }
    }
}

/// Under the recorded options and others, a trace gives every output or an error of one line.
pub fn trace(input: &[u8]) {
    let others = Overrides {
        rule: Some([Rule::Strict, Rule::NoGrowth, Rule::NoLeak][input.len() % 3]),
        warmup: Some([0, 1, 3, u64::MAX][input.len() / 2 % 4]),
        threshold: Some(Size::bytes(1)),
        peak: Some(Size::kib(1)),
        ..Overrides::default()
    };
    for overrides in [Overrides::default(), others] {
        trace_under(input, overrides);
    }
}

pub(crate) fn trace_under(input: &[u8], overrides: Overrides) {
    if let Err(error) = digest(input, overrides) {
        let message = error.to_string();
        let is_one_line = message.len() < 300 && !message.contains(char::is_control);
        assert!(is_one_line, "{message}");
    }
}

/// Makes every output, and returns the run.
pub(crate) fn digest(trace: &[u8], overrides: Overrides) -> Result<Job, Error> {
    let mut views = Views {
        timeline: Some(Default::default()),
        snapshot: Some(Default::default()),
        workers: Some(Default::default()),
    };
    let (process, symbols) = replay(trace, overrides, &mut views)?;
    let mut page = Page::default();
    page.add(&process, true, views.timeline.unwrap_or_default(), &symbols);
    let snapshot = views.snapshot.unwrap_or_default();
    assert!(
        snapshot
            .pickle(&symbols, process.started_unix_ms)
            .ends_with(b".")
    );
    let run = Job::new(vec![process], Default::default(), Selection::All);
    let scripts = |page: &str| page.matches("</script").count();
    let page = page.render(&run);
    assert!(page.ends_with("</html>\n"));
    let template = include_str!("../trace/page/page.html");
    assert_eq!(scripts(&page), scripts(template));
    let text = Styled(&run, Palette::Plain).to_string();
    assert!(text.contains("gpu-guard:"));
    assert!(serde_json::to_string(&run).is_ok());
    Ok(run)
}
