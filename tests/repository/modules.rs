//! Dependencies between modules point one way. Cargo sees to that between crates, but not within one.
//!
//! A module depends on a sibling if it, or a module inside it, names that sibling by a path from `crate` or `super`.
//! A parent and its children may use each other.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::{has_extension, root, text_files};

/// A module's path within its crate, which is empty for the crate's root.
type Module = Vec<String>;
type Dependencies = BTreeMap<Module, BTreeSet<Module>>;

fn module_of(file_in_src: &Path) -> Module {
    let file = file_in_src.with_extension("");
    let parts = file.iter().map(|part| part.to_string_lossy().into_owned());
    parts.filter(|part| !["mod", "lib", "main"].contains(&part.as_str())).collect()
}

fn is_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// Returns the paths that begin with `crate::` or `super::`. Each part of a group such as `crate::{a, b::C}` is one.
fn paths_in(source: &str) -> Vec<String> {
    let without_tests = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code = String::from_iter(without_tests.lines().map(|line| line.split("//").next().unwrap()));
    let mut paths = Vec::new();
    for (start, _) in code.match_indices("crate::").chain(code.match_indices("super::")) {
        if code[..start].ends_with(|before| is_name(before) || before == ':') {
            continue;
        }
        let path = code[start..].split(|letter| !is_name(letter) && letter != ':').next().unwrap();
        match code[start + path.len()..].strip_prefix('{') {
            Some(group) => {
                let parts = group.split('}').next().unwrap().split(',');
                paths.extend(parts.map(|part| format!("{path}{}", part.trim())));
            }
            None => paths.push(path.to_owned()),
        }
    }
    paths
}

fn resolve(from: &Module, path: &str) -> Module {
    let mut target = from.clone();
    for part in path.split("::") {
        match part {
            "crate" => target.clear(),
            "super" => drop(target.pop()),
            name => target.push(name.to_owned()),
        }
    }
    target
}

fn dependencies(sources: &BTreeMap<Module, String>) -> Dependencies {
    let mut dependencies = Dependencies::new();
    for (module, source) in sources.iter().filter(|(module, _)| !module.contains(&"tests".to_owned())) {
        for target in paths_in(source).iter().map(|path| resolve(module, path)) {
            let shared = module.iter().zip(&target).take_while(|(own, other)| own == other).count();
            if let (Some(user), Some(used)) = (module.get(..=shared), target.get(..=shared))
                && sources.contains_key(used)
            {
                dependencies.entry(user.to_vec()).or_default().insert(used.to_vec());
            }
        }
    }
    dependencies
}

/// Returns the dependencies that are part of a cycle, or that lie between two cycles.
fn cycles(mut dependencies: Dependencies) -> Vec<String> {
    loop {
        let before = dependencies.clone();
        dependencies.retain(|module, used| {
            used.retain(|other| before.contains_key(other));
            !used.is_empty() && before.values().any(|others| others.contains(module))
        });
        if dependencies == before {
            break;
        }
    }
    let mut edges = Vec::new();
    for (module, used) in &dependencies {
        edges.extend(used.iter().map(|other| format!("{} uses {}", module.join("::"), other.join("::"))));
    }
    edges
}

#[test]
fn no_modules_of_the_product_depend_on_each_other_in_a_cycle() {
    let libraries = std::fs::read_dir(root().join("crates")).unwrap().map(|entry| entry.unwrap().path());
    for package in libraries.chain(["agent", "cli", "daemon"].map(|name| root().join(name))) {
        let src = package.join("src");
        let files = text_files(&src).into_iter().filter(|(path, _)| has_extension(path, "rs"));
        let sources = files.map(|(path, text)| (module_of(path.strip_prefix(&src).unwrap()), text)).collect();
        let cycles = cycles(dependencies(&sources));
        assert!(
            cycles.is_empty(),
            "In {}, move what these modules share into a module of its own:\n{}",
            package.display(),
            cycles.join("\n")
        );
    }
}

#[test]
fn a_cycle_is_found_through_groups_and_inner_modules() {
    let sources = [
        ("api.rs", "use crate::{metrics, service::Service};"),
        ("metrics.rs", "// crate::api is only named in a comment."),
        ("service/mod.rs", ""),
        ("service/users.rs", "fn address() { super::super::api::address() }"),
    ];
    let sources = sources.map(|(file, text)| (module_of(Path::new(file)), text.to_owned()));
    assert_eq!(cycles(dependencies(&sources.into())), ["api uses service", "service uses api"]);
}
