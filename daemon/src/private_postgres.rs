//! A private Postgres from the distribution's binaries. It listens only on a socket in its folder.

use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, bail, ensure};
use cfleet_runtime::disk;
use tokio::process::Command;

/// Postgres refuses to run as root.
const ACCOUNT_FOR_ROOT: &str = "postgres";
/// The kernel's limit on a socket's path, less the socket's own name.
const LONGEST_FOLDER: usize = 90;

pub struct Postgres {
    folder: PathBuf,
    programs: PathBuf,
    /// The user and group to run as, if not this process's.
    account: Option<(u32, u32)>,
}

impl Postgres {
    /// Uses a server that an earlier start left running.
    pub async fn start(folder: PathBuf) -> anyhow::Result<Self> {
        ensure!(
            folder.as_os_str().len() <= LONGEST_FOLDER,
            "{} is too long for a socket; choose a shorter --data-dir",
            folder.display()
        );
        disk::create_private_dir(&folder)?;
        let account = if rustix::process::geteuid().is_root() {
            Some((id("-u").await?, id("-g").await?))
        } else {
            None
        };
        chown(&folder, account.map(|ids| ids.0), account.map(|ids| ids.1))?;
        let version = disk::if_found(std::fs::read_to_string(folder.join("data/PG_VERSION")))?;
        let postgres = Self { programs: find_programs(version.as_deref().map(str::trim))?, folder, account };
        if version.is_none() {
            postgres.create().await?;
        }
        if postgres.run("pg_ctl", &["status", "-D", "data"]).await.is_err() {
            let options = "-c listen_addresses= -c unix_socket_directories=..";
            let started =
                postgres.run("pg_ctl", &["start", "--wait", "-D", "data", "-l", "log", "-o", options]).await;
            started.with_context(|| format!("see {}", postgres.folder.join("log").display()))?;
        }
        Ok(postgres)
    }

    pub fn url(&self) -> String {
        let folder: String =
            url::form_urlencoded::byte_serialize(self.folder.as_os_str().as_encoded_bytes()).collect();
        format!("postgres://cfleet@{}/postgres", folder.replace('+', "%20"))
    }

    pub async fn stop(self) -> anyhow::Result<()> {
        self.run("pg_ctl", &["stop", "--wait", "-D", "data", "-m", "fast"]).await
    }

    /// The data folder appears only once it is whole.
    async fn create(&self) -> anyhow::Result<()> {
        disk::if_found(std::fs::remove_dir_all(self.folder.join("new")))?;
        self.run("initdb", &["-D", "new", "-U", "cfleet", "--auth=trust", "--encoding=UTF8", "--locale=C"])
            .await?;
        Ok(std::fs::rename(self.folder.join("new"), self.folder.join("data"))?)
    }

    async fn run(&self, program: &str, arguments: &[&str]) -> anyhow::Result<()> {
        let mut command = Command::new(self.programs.join(program));
        // In a group of its own, so that Ctrl-C does not stop it before the coordinator.
        command
            .args(arguments)
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .process_group(0)
            .env_remove("PGPORT");
        if let Some((user, group)) = self.account {
            command.uid(user).gid(group);
        }
        let hint = || {
            format!(
                "cannot run {program} in {}; as root, the user {ACCOUNT_FOR_ROOT} must be able to reach it",
                self.folder.display()
            )
        };
        let output = command.output().await.with_context(hint)?;
        ensure!(
            output.status.success(),
            "{program} failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(())
    }
}

async fn id(flag: &str) -> anyhow::Result<u32> {
    let output = Command::new("id").args([flag, ACCOUNT_FOR_ROOT]).output().await?;
    let id = String::from_utf8_lossy(&output.stdout).trim().parse();
    id.with_context(|| {
        format!("there is no user {ACCOUNT_FOR_ROOT}; install the postgresql package, or do not run as root")
    })
}

/// Debian keeps each major version apart, and a data folder opens only in its own.
fn find_programs(version: Option<&str>) -> anyhow::Result<PathBuf> {
    let debian = Path::new("/usr/lib/postgresql");
    let versions = version.map_or_else(
        || (13..40).rev().map(|major| major.to_string()).collect(),
        |major| vec![major.to_owned()],
    );
    let on_path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders =
        versions.iter().map(|major| debian.join(major).join("bin")).chain(std::env::split_paths(&on_path));
    match folders.find(|folder| folder.join("initdb").exists() && folder.join("pg_ctl").exists()) {
        Some(folder) => Ok(folder),
        None => bail!(
            "Postgres {} is not installed; on Debian or Ubuntu: apt install postgresql",
            version.unwrap_or("13 or later")
        ),
    }
}
