//! No files of `guard/src` import one another in a cycle, and no folder uses a later one.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;
use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree};

/// A folder may use only itself and those before it.
const ORDER: [&str; 14] = [
    "model", "sys", "stack", "config", "engine", "report", "session", "trace", "runtime",
    "sources", "alloc", "system", "api", "cli",
];

/// An item defines the name that follows these.
const KEYWORDS: [&str; 7] = ["const", "enum", "fn", "static", "struct", "trait", "type"];

/// The modules by their paths, such as `crate::model::place`. Those for tests are left out.
type Modules = BTreeMap<String, Module>;

#[derive(Default)]
struct Module {
    defined: BTreeSet<String>,
    /// Each imported name, or `*`, with the path that it stands for.
    imported: Vec<(String, String)>,
    /// The paths in its code and in its private imports. A re-export is not a use.
    used: BTreeSet<String>,
}

fn load(name: &str, read: &dyn Fn(&str) -> String, modules: &mut Modules) {
    let mut module = Module::default();
    for item in syn::parse_file(&read(name)).unwrap().items {
        let text = item.to_token_stream().to_string().replace(' ', "");
        let head = text.split('{').next().unwrap();
        match &item {
            _ if head.contains("#[cfg(test)]") || head.contains("#[cfg(all(test") => {}
            Item::Mod(it) if it.content.is_none() => {
                load(&format!("{name}::{}", it.ident), read, modules)
            }
            Item::Use(it) => {
                let imports = imports("", &it.tree);
                if matches!(it.vis, syn::Visibility::Inherited) {
                    module.used.extend(imports.iter().map(|it| it.1.clone()));
                }
                module.imported.extend(imports);
            }
            _ => {
                let paths = paths(item.to_token_stream());
                let is_keyword = |it: &&String| KEYWORDS.contains(&it.as_str());
                let defined = paths
                    .iter()
                    .skip_while(|it| !is_keyword(it))
                    .find(|it| !is_keyword(it));
                module
                    .defined
                    .extend(defined.filter(|_| !matches!(item, Item::Impl(_))).cloned());
                module.used.extend(paths);
            }
        }
    }
    modules.insert(name.to_owned(), module);
}

fn imports(prefix: &str, tree: &UseTree) -> Vec<(String, String)> {
    let (name, last) = match tree {
        UseTree::Path(it) => return imports(&format!("{prefix}{}::", it.ident), &it.tree),
        UseTree::Group(it) => return it.items.iter().flat_map(|it| imports(prefix, it)).collect(),
        UseTree::Name(it) if it.ident == "self" => {
            (prefix.rsplit("::").nth(1).unwrap().into(), "self".into())
        }
        UseTree::Name(it) => (it.ident.to_string(), it.ident.to_string()),
        UseTree::Rename(it) => (it.rename.to_string(), it.ident.to_string()),
        UseTree::Glob(_) => ("*".to_owned(), "self".to_owned()),
    };
    vec![(name, format!("{prefix}{last}"))]
}

/// Every name or path among the tokens, other than those of fields and methods.
fn paths(tokens: TokenStream) -> Vec<String> {
    let (mut found, mut before) = (Vec::<String>::new(), String::new());
    for token in tokens {
        match (&token, found.last_mut()) {
            (TokenTree::Punct(mark), _) => before.push(mark.as_char()),
            (TokenTree::Group(group), _) => found.extend(paths(group.stream())),
            (TokenTree::Ident(name), Some(path)) if before == "::" => *path += &format!("::{name}"),
            (TokenTree::Ident(name), _) if before != "." => found.push(name.to_string()),
            _ => {}
        }
        if !matches!(token, TokenTree::Punct(_)) {
            before.clear();
        }
    }
    found
}

/// The modules that define what `path` names in the module `at`. `hops` bounds the imports followed.
fn definers<'a>(modules: &'a Modules, at: &str, path: &str, hops: u32) -> Vec<&'a str> {
    let (name, rest) = path.split_once("::").unwrap_or((path, ""));
    let ((at, module), child) = (modules.get_key_value(at).unwrap(), format!("{at}::{name}"));
    let follow = |(import, target): &(String, String)| match import.as_str() {
        "*" => definers(modules, at, &format!("{target}::{path}"), hops - 1),
        _ if import == name => definers(modules, at, &format!("{target}::{rest}"), hops - 1),
        _ => Vec::new(),
    };
    match name {
        "crate" => definers(modules, "crate", rest, hops),
        "super" => definers(modules, at.rsplit_once("::").unwrap().0, rest, hops),
        "self" => definers(modules, at, rest, hops),
        _ if !rest.is_empty() && modules.contains_key(&child) => {
            definers(modules, &child, rest, hops)
        }
        _ if module.defined.contains(name) => vec![at],
        _ if hops == 0 || name.is_empty() => Vec::new(),
        _ => module.imported.iter().flat_map(follow).collect(),
    }
}

fn faults(read: &dyn Fn(&str) -> String) -> Vec<String> {
    let (mut modules, mut faults) = (Modules::new(), Vec::new());
    let mut uses: DiGraphMap<&str, &str> = DiGraphMap::new();
    load("crate", read, &mut modules);
    let rank = |module: &str| {
        let folder = module.split("::").nth(1)?;
        Some(ORDER.iter().position(|it| *it == folder).expect(folder))
    };
    for (name, module) in modules.iter().filter(|it| rank(it.0).is_some()) {
        for path in &module.used {
            for definer in definers(&modules, name, path, 4) {
                uses.add_edge(name.as_str(), definer, path);
            }
        }
    }
    for (from, to, path) in uses.all_edges().filter(|it| rank(it.0) < rank(it.1)) {
        faults.push(format!("{from} uses `{path}` of {to}, which comes later"));
    }
    for cycle in tarjan_scc(&uses).into_iter().filter(|it| it.len() > 1) {
        let edges = uses
            .all_edges()
            .filter(|it| it.0 != it.1 && cycle.contains(&it.0) && cycle.contains(&it.1));
        let edges = edges.map(|(from, to, path)| format!("\n  {from} uses `{path}` of {to}"));
        faults.push(format!("a cycle:{}", edges.collect::<String>()));
    }
    faults
}

#[test]
fn the_library_keeps_to_its_layout() {
    let faults = faults(&|module| {
        let root = concat!(env!("CARGO_MANIFEST_DIR"), "/../guard/src");
        let stem = module.replacen("crate", root, 1).replace("::", "/");
        let read = |end| std::fs::read_to_string(format!("{stem}{end}")).ok();
        [".rs", "/mod.rs", "/lib.rs"]
            .into_iter()
            .find_map(read)
            .expect(module)
    });
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_cycle_behind_a_re_export_and_a_use_of_a_later_folder_are_found() {
    let faults = faults(&|module| {
        String::from(match module {
            "crate" => "mod model; mod sys;",
            "crate::model" => "mod a; mod b; pub use b::*; pub struct Parent(a::A);",
            "crate::model::a" => "use super::B; pub struct A(B);",
            "crate::model::b" => "pub struct B(super::Parent, crate::sys::Lock);",
            _ => "pub struct Lock; #[cfg(test)] mod tests { use crate::model::B; }",
        })
    });
    let expected = "\
crate::model::b uses `crate::sys::Lock` of crate::sys, which comes later
a cycle:
  crate::model uses `a::A` of crate::model::a
  crate::model::a uses `super::B` of crate::model::b
  crate::model::b uses `super::Parent` of crate::model";
    assert_eq!(faults.join("\n"), expected);
}
