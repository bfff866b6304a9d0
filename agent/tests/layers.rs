//! Holds the order of the crate's folders, as docs/architecture.md draws it.

#![cfg(test)]

use std::fs;
use std::path::Path;

/// From the top. A module imports only itself and the floors below its own.
type Floors = &'static [&'static [&'static str]];

const CRATE: Floors = &[
    &["cli"],
    &["doctor"],
    &["app"],
    &["controller", "runtimes"],
    &["api", "k8s"],
    &["drive_health", "gateway", "lifecycle"],
    &["host", "instances"],
    &["daemon"],
    &["base"],
];

/// The folders that only group others, and the order inside each.
const GROUPS: &[(&str, Floors)] = &[
    ("runtimes", &[&["docker", "pod"], &["images", "preparation"]]),
    ("api", &[&["node", "ops", "proxy"]]),
    ("k8s", &[&["publish"], &["kinds", "resources"], &["client"]]),
    ("host", &[&["slots", "vdo"], &["capabilities", "drives", "fabrics"], &["prepare"]]),
    (
        "base",
        &[
            &["certificates"],
            &["metrics"],
            &["logging"],
            &["http"],
            &["tls"],
            &["folders", "formats", "names"],
            &["files", "generated", "health", "keyed_locks", "program", "settings", "sys", "tasks"],
        ],
    ),
];

/// Only these may use the Kubernetes crates.
const KUBERNETES_USERS: [&str; 4] = ["k8s", "runtimes::pod", "runtimes::preparation", "controller"];

/// Every path in `code` that starts with `root`, with the braces of `use` lines multiplied out.
fn paths(code: &str, root: &str) -> Vec<Vec<String>> {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let mut found = Vec::new();
    for (at, _) in code.match_indices(&format!("{root}::")) {
        if code[..at].ends_with(|letter| is_word(letter) || letter == ':') {
            continue;
        }
        let (mut prefixes, mut path) = (Vec::new(), String::new());
        for letter in code[at..].chars() {
            match letter {
                _ if is_word(letter) || letter == ':' => path.push(letter),
                '{' if path.ends_with(':') => prefixes.push(path.clone()),
                ' ' | '\n' | '*' if !prefixes.is_empty() => {}
                _ => {
                    found.push(path.split("::").map(str::to_owned).collect());
                    if letter == '}' {
                        prefixes.pop();
                    }
                    let Some(prefix) = prefixes.last() else { break };
                    path.clone_from(prefix);
                }
            }
        }
    }
    found
}

/// What `module` refers to, from the crate's root.
fn imports(module: &[String], code: &str) -> Vec<Vec<String>> {
    let absolute = paths(code, "crate").into_iter().map(|path| path[1..].to_vec());
    // In an inline module of tests, `super` is the file itself.
    let outside_tests = code.split("mod tests {").next().unwrap();
    let relative = paths(outside_tests, "super").into_iter().map(|path| {
        let steps = path.iter().take_while(|step| *step == "super").count();
        [&module[..module.len() - steps], &path[steps..]].concat()
    });
    absolute.chain(relative).collect()
}

fn may_import(floors: Floors, from: &str, to: &str) -> bool {
    let floor = |name| floors.iter().position(|rooms| rooms.contains(&name));
    let from_floor = floor(from).unwrap_or_else(|| panic!("{from} has no floor in {}", file!()));
    // What has no floor is an item, such as a macro at the crate's root.
    from == to || floor(to).is_none_or(|to_floor| to_floor > from_floor)
}

fn violations(module: &[String], code: &str) -> Vec<String> {
    let is_allowed = |path: &[String]| match (module, path) {
        ([group, from, ..], [same, to, ..]) if group == same => {
            (GROUPS.iter()).all(|(name, floors)| name != group || may_import(floors, from, to))
        }
        ([from, ..], [to, ..]) => may_import(CRATE, from, to),
        _ => true,
    };
    let name = module.join("::");
    let mut forbidden = imports(module, code);
    forbidden.retain(|path| !is_allowed(path));
    if !KUBERNETES_USERS.iter().any(|user| name.starts_with(user)) {
        forbidden.extend(["kube", "k8s_openapi"].iter().flat_map(|root| paths(code, root)));
    }
    forbidden.iter().map(|path| format!("{name} imports {}", path.join("::"))).collect()
}

fn walk(folder: &Path, parent: &[String], visit: &mut impl FnMut(&[String], &str)) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let mut module = parent.to_vec();
        let name = path.file_stem().unwrap().to_str().unwrap();
        module.extend((name != "mod" && name != "main").then(|| name.to_owned()));
        if path.is_dir() {
            walk(&path, &module, visit);
        } else {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            visit(&module, &Vec::from_iter(code).join("\n"));
        }
    }
}

#[test]
fn each_folder_imports_only_those_below_it() {
    let (mut found, mut seen) = (Vec::new(), 0);
    walk(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut |module, code| {
        found.extend(violations(module, code));
        seen += imports(module, code).len();
    });
    assert!(seen > 500, "only {seen} imports were found");
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn an_import_is_seen_however_it_is_written() {
    let module = ["api", "proxy", "handler"].map(String::from);
    for code in [
        "use crate::app::App;",
        "use crate::{base::{files, http}, k8s};",
        "use crate::api::{self, node::Routes};",
        "use super::super::node;",
        "use super::super::super::cli::*;",
        "let settings = crate::cli::all_settings();",
        "use kube::Api;",
    ] {
        assert_eq!(violations(&module, code).len(), 1, "{code}");
    }
    let fine = "use super::{Proxy, port}; use crate::{base::http, instances::State, parse_words};";
    assert_eq!(violations(&module, fine), [""; 0]);
}
