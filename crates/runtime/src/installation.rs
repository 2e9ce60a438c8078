//! A service as the packages install it: a user, a unit and a settings file. Set-up also works without them.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use toml_edit::{DocumentMut, Value};

use crate::disk;
use crate::settings::Sources;

/// Where a service's settings file is, and whether a systemd unit reads it.
pub struct Installation {
    /// The name that the program, its user, its group and its unit share.
    name: &'static str,
    /// The absolute path of the settings file, which need not exist yet.
    pub file: PathBuf,
    /// The id of the service's group. It is present only if this process is root and the file is the one that the unit
    /// reads.
    group: Option<u32>,
}

impl Installation {
    /// Looks up the installation of the service `name`. `file` is the settings file that the user named, if any.
    pub fn find(name: &'static str, sources: &Sources, file: Option<&Path>) -> Result<Self> {
        let file = std::path::absolute(file.unwrap_or(Path::new(sources.default_file)))?;
        let is_file_of_unit = rustix::process::geteuid().is_root() && file == Path::new(sources.default_file);
        let group = if is_file_of_unit { group_of(name) } else { None };
        Ok(Self { name, file, group })
    }

    /// Starts this command anew as the service's user, so that it has the permissions that the service would have. It
    /// does nothing unless root runs it with the unit's settings file.
    pub fn switch_to_service_user(&self) -> Result<()> {
        if self.group.is_none() {
            return Ok(());
        }
        let mut command = Command::new("setpriv");
        command.args(["--reuid", self.name, "--regid", self.name, "--init-groups", "--"]);
        let error = command.arg(std::env::current_exe()?).args(std::env::args_os().skip(1)).exec();
        Err(error).context("cannot run setpriv")
    }

    /// Returns the text of the settings file, which is empty if there is no such file.
    pub fn read(&self) -> Result<String> {
        let text = disk::if_found(std::fs::read_to_string(&self.file));
        Ok(text.with_context(|| self.failure_message("read"))?.unwrap_or_default())
    }

    /// Replaces the settings file with one that only root and the service can read.
    pub fn write(&self, text: &str) -> Result<()> {
        let write = || {
            if let Some(folder) = self.file.parent() {
                std::fs::create_dir_all(folder)?;
            }
            let mode = if self.group.is_some() { 0o640 } else { 0o600 };
            disk::save_as(&self.file, text.as_bytes(), mode, self.group)
        };
        write().with_context(|| self.failure_message("write"))
    }

    /// Whether every user of the machine can read the settings file, and so the secrets in it.
    pub fn is_readable_by_all(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.mode() & 0o004 != 0)
    }

    /// Enables the unit and starts it anew. Returns false if there is no unit that would read this file.
    pub fn start(&self) -> Result<bool> {
        let has_unit = self.group.is_some() && Path::new("/run/systemd/system").exists();
        if !has_unit {
            return Ok(false);
        }
        for verb in ["enable", "restart"] {
            run("systemctl", &[verb, self.name])
                .with_context(|| format!("see `journalctl -u {}`", self.name))?;
        }
        Ok(true)
    }

    /// Returns a sentence that tells the user how to start the service, for when [`Self::start`] has not done so.
    pub fn how_to_start(&self) -> String {
        match self.group {
            Some(_) => format!("Start it with `systemctl enable --now {}`.", self.name),
            None => format!("Start it with `{} serve --config {}`.", self.name, self.file.display()),
        }
    }

    fn failure_message(&self, verb: &str) -> String {
        let hint = if rustix::process::geteuid().is_root() { "" } else { " (use sudo, or --config)" };
        format!("cannot {verb} {}{hint}", self.file.display())
    }
}

/// Returns the id of a user's primary group, or `None` if there is no such user.
fn group_of(user: &str) -> Option<u32> {
    run("id", &["-g", user]).ok()?.trim().parse().ok()
}

/// Returns the TOML text with these keys set, and all else as it was.
pub fn with_settings(
    text: &str,
    settings: impl IntoIterator<Item = (&'static str, Value)>,
) -> Result<String> {
    // The parser's message would quote a line, which may contain a secret.
    let mut document: DocumentMut = text.parse().ok().context("the settings file is not valid TOML")?;
    // A file that has only comments would otherwise get them after the new keys.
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

/// Runs a program and returns its standard output. If it fails, the error is its standard error.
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
