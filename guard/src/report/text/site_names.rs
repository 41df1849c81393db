//! Short names that tell the sites of one list apart.

use std::collections::BTreeMap;

use super::printable;
use crate::model::Frame;

/// Each site's innermost line. Sites that share it also get the column, or the first caller, in which
/// they differ. A site is given as its [`naming_frames`](crate::model::naming_frames).
pub(crate) fn site_names(sites: &[Vec<&Frame>]) -> Vec<String> {
    let mut names = vec![String::new(); sites.len()];
    // Each group's sites agree in their frames up to a depth.
    let mut groups = vec![(0, (0..sites.len()).collect::<Vec<_>>())];
    while let Some((depth, group)) = groups.pop() {
        let mut lines = BTreeMap::<_, BTreeMap<_, Vec<usize>>>::new();
        for site in group {
            let frame = sites[site].get(depth);
            let line =
                frame.map(|it| (&it.file, it.line, it.file.is_none().then_some(&it.function)));
            let columns = lines.entry(line).or_default();
            columns
                .entry(frame.and_then(|it| it.column))
                .or_default()
                .push(site);
        }
        for columns in lines.values() {
            for (column, group) in columns {
                let Some(frame) = sites[group[0]].get(depth) else {
                    continue;
                };
                if depth == 0 || lines.len() > 1 || columns.len() > 1 {
                    let from = if depth == 0 { "" } else { ", from " };
                    let column = column.filter(|_| columns.len() > 1);
                    let column = column.map(|it| format!(":{it}")).unwrap_or_default();
                    let part = format!("{from}{}{column}", position(frame));
                    group.iter().for_each(|&site| names[site] += &part);
                }
                groups.extend((group.len() > 1).then(|| (depth + 1, group.clone())));
            }
        }
    }
    for name in names.iter_mut().filter(|name| name.is_empty()) {
        *name = "no backtrace".to_owned();
    }
    names
}

/// A library's path is long, and its name says as much.
fn position(frame: &Frame) -> String {
    let file = frame.file.as_ref().and_then(|file| file.file_name());
    match (&frame.library, file, frame.line) {
        (Some(library), Some(file), Some(line)) => {
            printable(format_args!("{library}'s {}:{line}", file.display()))
        }
        (_, None, _) if let Some(framework) = frame.pooling_framework() => framework.to_owned(),
        (Some(library), None, _) if !frame.function.starts_with(library) => {
            printable(format_args!("{library}'s {frame}"))
        }
        _ => frame.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sites_on_one_line_are_told_apart_by_column_or_caller() {
        let frame = |&(line, column): &(u32, u32)| Frame {
            file: Some("a.rs".into()),
            line: Some(line),
            column: Some(column),
            ..Frame::default()
        };
        let sites: [&[_]; 6] = [
            &[(1, 5), (90, 1)],
            &[(2, 5)],
            &[(2, 20)],
            &[(3, 5), (50, 1), (91, 1)],
            &[(3, 5), (50, 1), (92, 1)],
            &[],
        ];
        let sites = sites.map(|site| site.iter().map(frame).collect::<Vec<_>>());
        assert_eq!(
            site_names(&sites.each_ref().map(|site| site.iter().collect())),
            [
                "a.rs:1",
                "a.rs:2:5",
                "a.rs:2:20",
                "a.rs:3, from a.rs:91",
                "a.rs:3, from a.rs:92",
                "no backtrace"
            ]
        );
    }
}
