//! A private Postgres from the distribution's binaries. It listens only on a socket in its folder.

use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, bail, ensure};
use cfleet_runtime::disk;
use tokio::process::Command;

/// Postgres refuses to run as root, so root runs it as this user.
const ACCOUNT_FOR_ROOT: &str = "postgres";
/// The longest path of the folder, which is the kernel's limit on a socket's path less the socket's own name.
const LONGEST_FOLDER: usize = 90;

/// A running server. It keeps running until [`Self::stop`] is called, even if this value is dropped.
pub struct Postgres {
    folder: PathBuf,
    programs: PathBuf,
    /// The account that Postgres runs as. It is absent when that is this process's own.
    account: Option<UnixAccount>,
}

/// The numeric ids of a Unix user and of its primary group.
#[derive(Clone, Copy)]
struct UnixAccount {
    user: u32,
    group: u32,
}

impl Postgres {
    /// Starts a server in `folder`, and creates its database if need be. A server that an earlier start left running
    /// is used as it is.
    pub async fn start(folder: PathBuf) -> anyhow::Result<Self> {
        ensure!(
            folder.as_os_str().len() <= LONGEST_FOLDER,
            "{} is too long for a socket; choose a shorter --data-dir",
            folder.display()
        );
        disk::create_private_dir(&folder)?;
        let account = if rustix::process::geteuid().is_root() {
            Some(UnixAccount { user: id("-u").await?, group: id("-g").await? })
        } else {
            None
        };
        chown(&folder, account.map(|ids| ids.user), account.map(|ids| ids.group))?;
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

    /// Creates the data folder under another name first, so that it appears only once it is complete.
    async fn create(&self) -> anyhow::Result<()> {
        disk::if_found(std::fs::remove_dir_all(self.folder.join("new")))?;
        self.run("initdb", &["-D", "new", "-U", "cfleet", "--auth=trust", "--encoding=UTF8", "--locale=C"])
            .await?;
        Ok(std::fs::rename(self.folder.join("new"), self.folder.join("data"))?)
    }

    async fn run(&self, program: &str, arguments: &[&str]) -> anyhow::Result<()> {
        let mut command = Command::new(self.programs.join(program));
        // Postgres gets a process group of its own, so that Ctrl-C does not stop it before the coordinator.
        command
            .args(arguments)
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .process_group(0)
            .env_remove("PGPORT");
        if let Some(UnixAccount { user, group }) = self.account {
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

/// Returns what `id` prints for the user that Postgres runs as: its user id for `-u`, and its group id for `-g`.
async fn id(flag: &str) -> anyhow::Result<u32> {
    let output = Command::new("id").args([flag, ACCOUNT_FOR_ROOT]).output().await?;
    let id = String::from_utf8_lossy(&output.stdout).trim().parse();
    id.with_context(|| {
        format!("there is no user {ACCOUNT_FOR_ROOT}; install the postgresql package, or do not run as root")
    })
}

/// Finds the folder with the programs of `version`, or else of the newest version. Debian keeps each major version
/// apart, and a data folder opens only in the version that created it.
fn find_programs(version: Option<&str>) -> anyhow::Result<PathBuf> {
    let debian = Path::new("/usr/lib/postgresql");
    let versions = match version {
        Some(major) => vec![major.to_owned()],
        None => (13..40).rev().map(|major| major.to_string()).collect(),
    };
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
