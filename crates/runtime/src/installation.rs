//! A service as the packages install it: a user, a unit and a settings file. Set-up also works without them.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use toml_edit::{DocumentMut, Value};

use crate::disk;
use crate::settings::Sources;

pub struct Installation {
    /// Of the program, its user, its group and its unit.
    name: &'static str,
    pub file: PathBuf,
    /// The service's group, if this is root and the file is the unit's.
    group: Option<u32>,
}

impl Installation {
    pub fn find(name: &'static str, sources: &Sources, file: Option<&Path>) -> Result<Self> {
        let file = std::path::absolute(file.unwrap_or(Path::new(sources.default_file)))?;
        let is_units = rustix::process::geteuid().is_root() && file == Path::new(sources.default_file);
        let group = is_units.then(|| run("id", &["-g", name]).ok()?.trim().parse().ok()).flatten();
        Ok(Self { name, file, group })
    }

    /// Starts this command anew as the service's user, so that it meets what the service would.
    pub fn become_its_user(&self) -> Result<()> {
        if self.group.is_none() {
            return Ok(());
        }
        let mut command = Command::new("setpriv");
        command.args(["--reuid", self.name, "--regid", self.name, "--init-groups", "--"]);
        let error = command.arg(std::env::current_exe()?).args(std::env::args_os().skip(1)).exec();
        Err(error).context("cannot run setpriv")
    }

    /// The file's text, which is empty if there is none.
    pub fn read(&self) -> Result<String> {
        let text = disk::if_found(std::fs::read_to_string(&self.file));
        Ok(text.with_context(|| self.cannot("read"))?.unwrap_or_default())
    }

    /// Only root and the service can read it.
    pub fn write(&self, text: &str) -> Result<()> {
        let write = || {
            self.file.parent().map(std::fs::create_dir_all).transpose()?;
            disk::save_as(
                &self.file,
                text.as_bytes(),
                if self.group.is_some() { 0o640 } else { 0o600 },
                self.group,
            )
        };
        write().with_context(|| self.cannot("write"))
    }

    pub fn is_readable_by_all(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.mode() & 0o004 != 0)
    }

    /// Enables the unit and starts it anew. Returns false if there is none that would read this file.
    pub fn start(&self) -> Result<bool> {
        let has_unit = self.group.is_some() && Path::new("/run/systemd/system").exists();
        for verb in ["enable", "restart"].into_iter().filter(|_| has_unit) {
            run("systemctl", &[verb, self.name])
                .with_context(|| format!("see `journalctl -u {}`", self.name))?;
        }
        Ok(has_unit)
    }

    /// For when [`Self::start`] has not.
    pub fn how_to_start(&self) -> String {
        match self.group {
            Some(_) => format!("Start it with `systemctl enable --now {}`.", self.name),
            None => format!("Start it with `{} serve --config {}`.", self.name, self.file.display()),
        }
    }

    fn cannot(&self, verb: &str) -> String {
        let hint = if rustix::process::geteuid().is_root() { "" } else { " (use sudo, or --config)" };
        format!("cannot {verb} {}{hint}", self.file.display())
    }
}

/// The TOML text with these keys set, and all else as it was.
pub fn with_settings(
    text: &str,
    settings: impl IntoIterator<Item = (&'static str, Value)>,
) -> Result<String> {
    // The parser's message would quote a line, which may hold a secret.
    let mut document: DocumentMut = text.parse().ok().context("the settings file is not valid TOML")?;
    let preamble =
        if document.is_empty() { std::mem::take(&mut document).to_string() } else { String::new() };
    // With dotted keys and no table headers, a line that is appended later means what it says.
    let mut dotted = toml_edit::Table::new();
    dotted.set_dotted(true);
    for (key, value) in settings {
        let (table, key) = match key.split_once('.') {
            Some((table, key)) => (document.entry(table).or_insert(dotted.clone().into()), key),
            None => (document.as_item_mut(), key),
        };
        table
            .as_table_like_mut()
            .context("the settings file has a value in place of a table")?
            .insert(key, value.into());
    }
    Ok(format!("{preamble}{document}"))
}

/// Returns what the program prints.
pub fn run(program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program).args(arguments).current_dir("/").output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[test]
fn settings_are_set_and_the_rest_is_kept() {
    let new = || [("tls.self_signed", true.into()), ("listen", "a\"b".into())];
    assert_eq!(
        with_settings("# Hello\n", new()).unwrap(),
        "# Hello\ntls.self_signed = true\nlisten = 'a\"b'\n"
    );
    let edited =
        with_settings("listen = 'x'\n# Mine\nmode = 'Run'\ntls = { ca_file = 'c' }\n", new()).unwrap();
    assert!(
        ["# Mine\nmode", "ca_file", "self_signed"].iter().all(|kept| edited.contains(kept))
            && !edited.contains("'x'")
    );
}
