//! Finds the programs that the tests run, and refuses those that are older than their source.
//!
//! `cargo test` does not build the programs of other packages. Without this check, a test could pass on a program from
//! before the change that it is meant to test.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

const HOW_TO_BUILD: &str = "run `make test-e2e ONLY=<name of a test>` or `make test`, which build it";

/// Returns the path of a program of this workspace. Panics unless it has been built from the source as it is now.
pub fn program(name: &str) -> PathBuf {
    // Each program is checked once, so that the source can be edited while a long drill runs.
    static CHECKED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

    let own_path = std::env::current_exe().unwrap();
    let mut candidates = own_path.ancestors().skip(1).take(2).map(|folder| folder.join(name));
    let Some(path) = candidates.find(|path| path.is_file()) else {
        panic!("{name} is not built; {HOW_TO_BUILD}");
    };
    if !cfleet_runtime::lock(&CHECKED).contains(name) {
        if let Some(source) = changed_source(&path) {
            panic!("{name} is older than {}; {HOW_TO_BUILD}", source.display());
        }
        cfleet_runtime::lock(&CHECKED).insert(name.to_owned());
    }
    path
}

/// Returns the path of a tool that `tests/fetch-tools` has put in the build folder.
pub fn tool(name: &str) -> PathBuf {
    let found = program("cfleetd").with_file_name("../tools").join(name).canonicalize();
    found.unwrap_or_else(|_| panic!("{name} has not been fetched; run `make test`"))
}

/// Returns a source file of the program that has been changed or deleted since the program was built.
///
/// Cargo lists the source files in a Makefile rule beside the program, with those of the workspace's libraries.
fn changed_source(program: &Path) -> Option<PathBuf> {
    let modified = |path: &Path| path.metadata().and_then(|metadata| metadata.modified());
    let built = modified(program).unwrap();
    let rule_file = program.with_extension("d");
    let rule = std::fs::read_to_string(&rule_file)
        .unwrap_or_else(|error| panic!("cannot read {}: {error}; {HOW_TO_BUILD}", rule_file.display()));
    let (_target, sources) = rule.split_once(": ").unwrap();
    // A space within a path is escaped with a backslash.
    let sources = sources.replace("\\ ", "\0");
    let mut sources = sources.split_whitespace().map(|source| PathBuf::from(source.replace('\0', " ")));
    sources.find(|source| !modified(source).is_ok_and(|changed| changed <= built))
}

#[test]
fn a_program_is_stale_once_one_of_its_sources_is_changed_or_deleted() {
    use std::fs::File;
    use std::time::{Duration, SystemTime};

    let folder = tempfile::tempdir().unwrap();
    let [program, source] = ["program", "my source.rs"].map(|name| folder.path().join(name));
    let built = SystemTime::now();
    let write_at = |path: &Path, time| File::create(path).unwrap().set_modified(time).unwrap();
    write_at(&program, built);
    let rule = format!("{}: {}\n", program.display(), source.display().to_string().replace(' ', "\\ "));
    std::fs::write(program.with_extension("d"), rule).unwrap();

    write_at(&source, built - Duration::from_secs(1));
    assert_eq!(changed_source(&program), None);
    write_at(&source, built + Duration::from_secs(1));
    assert_eq!(changed_source(&program).as_ref(), Some(&source));
    std::fs::remove_file(&source).unwrap();
    assert_eq!(changed_source(&program), Some(source));
}
