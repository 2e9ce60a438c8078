//! One cluster's folder, addresses and database, and the services started on them.

use std::fs::Permissions;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use tempfile::TempDir;

use crate::{Api, Postgres, Process, Proxy, STAND_IN, docker, program, shell, variables_of};

/// The email address of the owner, who is the first user of every test cluster.
pub const OWNER: &str = "owner@example.com";
/// The password of the owner, and of every user that [`Api::add_user`] adds.
pub const PASSWORD: &str = "the owner's password";
/// The token with which agents register.
pub const JOIN_TOKEN: &str = "the-join-token-of-at-least-32-characters";
/// The replicas' setting `secret_key`.
pub const SECRET_KEY: &str = "the-secret-key-of-at-least-32-characters";

/// Settings as keys and values. A key is written as in TOML, such as `database.url`. A key in capitals is taken as the
/// name of an environment variable.
pub type Settings<'a> = &'a [(&'a str, &'a str)];

/// Settings with which a silent node is noticed, and its work reclaimed, within seconds.
pub const FAST_TIMERS: Settings = &[
    ("discovery.heartbeat_interval", "1s"),
    ("discovery.heartbeat_ttl", "4s"),
    ("discovery.instance_reclaim_grace", "4s"),
];

/// What one test's cluster runs on: a temporary folder, a loopback address and a database. Declare it before the
/// processes that use it, so that it is dropped after them.
pub struct Rig {
    /// The database that replicas use, unless their settings name another.
    pub postgres: Postgres,
    /// The folder that `cfleet`, `cfleetd` and `cfleet-agent` are taken from. The variable `CFLEET_PROGRAMS` sets this,
    /// so that a test or a drill can be tried on another release.
    pub programs: PathBuf,
    host: Ipv4Addr,
    next_port: AtomicU16,
    folder: TempDir,
}

impl Rig {
    /// Builds the test images if need be, and starts an empty database. Panics unless the user is root.
    pub async fn new() -> Self {
        assert!(rustix::process::geteuid().is_root(), "these tests need root; run them with `make test`");
        docker::build_images().await;
        let folder = tempfile::Builder::new()
            .prefix("cfleet-")
            .permissions(Permissions::from_mode(0o755))
            .tempdir_in("/tmp")
            .unwrap();
        let host = Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255));
        let postgres = Postgres::create(&folder.path().join("postgres"), (host, 15432).into()).await;
        let programs = std::env::var_os("CFLEET_PROGRAMS")
            .map_or_else(|| program("cfleetd").with_file_name(""), PathBuf::from);
        Self { postgres, programs, host, next_port: 20_000.into(), folder }
    }

    /// Returns the path of a file or folder within the rig's folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Returns a new address, which nothing listens on.
    pub fn address(&self) -> SocketAddr {
        (self.host, self.next_port.fetch_add(1, Ordering::Relaxed)).into()
    }

    /// Starts a proxy in front of `target`, at a new address.
    pub async fn proxy(&self, target: SocketAddr) -> Proxy {
        Proxy::start(self.address(), target).await
    }

    /// Starts `cfleetd`, and does not wait for it. `settings` override the rig's defaults.
    pub fn cfleetd(&self, arguments: &[&str], address: SocketAddr, settings: Settings) -> Process {
        let command = self.cfleetd_command(arguments, address, settings);
        Process::spawn(command, &self.path(&format!("replica-{}.log", address.port())))
    }

    /// Runs a subcommand of `cfleetd` with a replica's settings, and returns what it prints.
    pub async fn on_replica(
        &self,
        arguments: &[&str],
        address: SocketAddr,
        settings: Settings<'_>,
    ) -> Result<String, String> {
        output_of(self.cfleetd_command(arguments, address, settings).into()).await
    }

    fn cfleetd_command(&self, arguments: &[&str], address: SocketAddr, settings: Settings) -> Command {
        let defaults = [
            ("listen", &*address.to_string()),
            ("database.url", &*self.postgres.url()),
            ("secret_key", SECRET_KEY),
            ("owner.email", OWNER),
            ("owner.password", PASSWORD),
            ("discovery.enabled", "true"),
            ("discovery.join_token", JOIN_TOKEN),
            ("console.image", STAND_IN),
            ("console.tag", "test"),
        ];
        self.command("cfleetd", arguments, "CFLEETD_", &[&defaults, settings].concat())
    }

    /// Starts a replica, waits until it answers, and returns it with the owner logged in.
    pub async fn replica(&self, settings: Settings<'_>) -> (Process, Api) {
        let address = self.address();
        (self.cfleetd(&["serve"], address, settings), Api::log_in(&format!("http://{address}")).await)
    }

    /// Returns the command that runs an agent. Its data folder is named after the node.
    pub fn agent_command(
        &self,
        name: &str,
        address: SocketAddr,
        main_url: &str,
        settings: Settings,
    ) -> Command {
        let defaults = [
            ("listen", &*address.to_string()),
            ("advertise_url", &*format!("http://{address}")),
            ("main_url", main_url),
            ("node_name", name),
            ("jwt_secret", JOIN_TOKEN),
            ("allowed_image_prefix", "localhost/cfleet/"),
            ("data_root", &*self.path(name).display().to_string()),
            ("container.network", "none"),
            ("container.stop_timeout", "2s"),
        ];
        self.command("cfleet-agent", &["serve"], "CFLEET_AGENT_", &[&defaults, settings].concat())
    }

    /// Runs a subcommand of `cfleet-agent` with a node's settings, and returns what it prints.
    pub async fn on_node(
        &self,
        name: &str,
        arguments: &[&str],
        settings: Settings<'_>,
    ) -> Result<String, String> {
        let service = self.agent_command(name, self.address(), "", settings);
        let mut command = tokio::process::Command::new(service.get_program());
        command.args(arguments).env_clear().envs(variables_of(&service));
        output_of(command).await
    }

    /// Starts an agent that listens at `address` and reports to `main_url`, and does not wait for it.
    pub fn agent_at(&self, name: &str, address: SocketAddr, main_url: &str, settings: Settings) -> Process {
        Process::spawn(
            self.agent_command(name, address, main_url, settings),
            &self.path(&format!("{name}-{}.log", address.port())),
        )
    }

    /// Starts an agent for the replica of `api`, and returns once it has registered.
    pub async fn agent(&self, name: &str, api: &Api, settings: Settings<'_>) -> Process {
        let agent = self.agent_at(name, self.address(), &api.url, settings);
        api.node(name).await;
        agent
    }

    /// Returns a command that runs `cfleet`, with a home folder inside the rig's folder.
    pub fn cfleet(&self, arguments: &[&str], environment: Settings) -> Command {
        self.command("cfleet", arguments, "", environment)
    }

    /// Returns the names of the node's running containers on the machine's engine.
    pub async fn running_on(&self, node: &str) -> Vec<String> {
        let names = docker(&format!(
            "ps --format '{{{{.Names}}}}' --filter label=cfleet.agent={}",
            self.path(node).display()
        ))
        .await;
        names.lines().map(str::to_owned).collect()
    }

    /// Copies all logs to a folder that outlasts the rig, and prints where that is.
    pub async fn keep_logs(&self) {
        let script = format!("kept=$(mktemp -d); cp {}*.log $kept; echo $kept", self.path("").display());
        println!("The logs are in {}", shell(&script).await);
    }

    fn command(&self, name: &str, arguments: &[&str], prefix: &str, settings: Settings) -> Command {
        let mut command = Command::new(self.programs.join(name));
        command.args(arguments).env_clear().env("HOME", self.path("home")).env("PATH", "/usr/bin:/bin");
        for (key, value) in settings {
            let is_variable = key.starts_with(|first: char| first.is_uppercase());
            let variable = if is_variable {
                (*key).to_owned()
            } else {
                format!("{prefix}{}", key.replace('.', "__").to_uppercase())
            };
            command.env(variable, value);
        }
        command
    }
}

/// Runs a command, and returns all that it prints. That is the error if it fails.
async fn output_of(mut command: tokio::process::Command) -> Result<String, String> {
    let output = command.output().await.unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(text) } else { Err(text) }
}

impl Drop for Rig {
    /// Removes the containers of this rig's agents, and no others.
    fn drop(&mut self) {
        let script = format!(
            "docker ps -a --format '{{{{.ID}}}} {{{{.Label \"cfleet.agent\"}}}}' \
             | grep -F ' {}/' | cut -d' ' -f1 | xargs -r docker rm -f",
            self.folder.path().display()
        );
        Command::new("sh").args(["-c", &script]).output().ok();
    }
}
