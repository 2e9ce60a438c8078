//! Test images, and Docker engines of the test's own.

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use tokio::sync::OnceCell;

use crate::{Process, program, shell, until};

/// The image in which tests run shell scripts.
pub const BUSYBOX: &str = "localhost/cfleet/busybox:test";
/// The image of the stand-in for the cTrader CLI. The name lacks its tag, which is `test`.
pub const STAND_IN: &str = "localhost/cfleet/console-stand-in";

/// Runs the `docker` command against the machine's engine.
pub async fn docker(arguments: &str) -> String {
    shell(&format!("docker {arguments}")).await
}

/// Builds the test images in the machine's engine, once for each process.
pub async fn build_images() {
    static BUILT: OnceCell<()> = OnceCell::const_new();
    let build = async || {
        import_busybox("docker").await;
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/stand-in/build-image");
        let stand_in = program("console-stand-in");
        shell(&format!("'{script}' '{}' {STAND_IN}:test", stand_in.display())).await;
    };
    BUILT.get_or_init(build).await;
}

async fn import_busybox(docker: &str) {
    shell(&format!(
        r#"{docker} image inspect {BUSYBOX} >/dev/null 2>&1 && exit
           root=$(mktemp -d); chmod 755 $root; mkdir $root/bin; cp /bin/busybox $root/bin
           for name in $(/bin/busybox --list | grep -vx busybox); do ln -s busybox $root/bin/$name; done
           tar -C $root -c . | {docker} import - {BUSYBOX}; rm -r $root"#
    ))
    .await;
}

/// A Docker engine of the test's own, which can be stopped without harm to other tests.
pub struct Engine {
    folder: PathBuf,
    process: Process,
}

impl Engine {
    /// The agent's setting by which containers share the engine's network, which leads nowhere. They start faster than
    /// with a network each.
    pub const NETWORK: (&str, &str) = ("container.network", "host");

    /// Starts an engine that keeps its data in `folder` and has the image [`BUSYBOX`].
    pub async fn start(folder: &Path) -> Self {
        Self::start_by(Command::new("unshare"), folder, "{}").await
    }

    /// Starts an engine whose containers' users are all unprivileged on the machine.
    pub async fn start_with_remapped_users(folder: &Path) -> Self {
        let ranges = folder.with_extension("ranges");
        std::fs::write(&ranges, "nobody:500000:65536\nnogroup:500000:65536\n").unwrap();
        // Only the engine's own mount namespace sees these ranges of ids.
        let script = r#"mount --bind "$0" /etc/subuid; mount --bind "$0" /etc/subgid; exec unshare "$@""#;
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", script]).arg(ranges);
        Self::start_by(command, folder, r#"{"userns-remap": "nobody:nogroup"}"#).await
    }

    /// `command` is given the arguments of `unshare`.
    async fn start_by(mut command: Command, folder: &Path, settings: &str) -> Self {
        std::fs::create_dir_all(folder).unwrap();
        std::fs::write(folder.join("daemon.json"), settings).unwrap();
        let path = folder.display();
        let namespace = uuid::Uuid::new_v4().simple();
        // In a network namespace of its own, it leaves the machine's bridge alone.
        let arguments = format!(
            "--net dockerd --config-file {path}/daemon.json --data-root {path}/d --exec-root {path}/x \
             --pidfile {path}/pid -H unix://{path}/engine.sock --iptables=false --bridge=none \
             --containerd-namespace {namespace}"
        );
        command.args(arguments.split_whitespace());
        let engine = Self {
            folder: folder.to_owned(),
            process: Process::spawn(command, &folder.with_extension("log")).ended_by(Signal::TERM),
        };
        engine.until_up().await;
        import_busybox(&format!("docker -H unix://{}", engine.socket().display())).await;
        engine.admit_agents();
        engine
    }

    /// Returns the path of the engine's own socket. Agents use [`Self::docker_host`] instead.
    pub fn socket(&self) -> PathBuf {
        self.folder.join("engine.sock")
    }

    /// Copies the image [`STAND_IN`] from the machine's engine into this one.
    pub async fn load_stand_in(&self) {
        docker(&format!("save {STAND_IN}:test | docker --host {} load", self.docker_host())).await;
    }

    /// Returns the `DOCKER_HOST` for an agent. It is a symbolic link to the socket, which is missing from a stop until
    /// [`Self::admit_agents`]. So a test can look at a restarted engine before the agent changes anything.
    pub fn docker_host(&self) -> String {
        format!("unix://{}/agent.sock", self.folder.display())
    }

    /// Runs a script in which `docker` is the command for this engine.
    pub async fn shell(&self, script: &str) -> String {
        shell(&format!("export DOCKER_HOST=unix://{}; {script}", self.socket().display())).await
    }

    /// Connects to the engine's API.
    pub async fn client(&self) -> bollard::Docker {
        let client = bollard::Docker::connect_with_unix(
            self.socket().to_str().unwrap(),
            3600,
            bollard::API_DEFAULT_VERSION,
        );
        client.unwrap().negotiate_version().await.unwrap()
    }

    /// Stops the engine and its containers, and shuts agents out.
    pub async fn stop(&mut self) {
        std::fs::remove_file(self.folder.join("agent.sock")).unwrap();
        self.process.terminate().await;
    }

    /// Starts a stopped engine again. Agents stay shut out until [`Self::admit_agents`].
    pub async fn restart(&mut self) {
        self.process.restart();
        self.until_up().await;
    }

    /// Lets agents reach the engine at [`Self::docker_host`].
    pub fn admit_agents(&self) {
        std::os::unix::fs::symlink(self.socket(), self.folder.join("agent.sock")).unwrap();
    }

    async fn until_up(&self) {
        let ask = format!(
            "docker -H unix://{} version >/dev/null 2>&1 && echo up || true",
            self.socket().display()
        );
        until("Docker answers", async || shell(&ask).await == "up").await;
    }
}

impl Drop for Engine {
    /// Kills the containers, so that the engine need not wait for each to stop.
    fn drop(&mut self) {
        let docker = format!("docker -H unix://{}", self.socket().display());
        Command::new("sh").args(["-c", &format!("{docker} ps -q | xargs -r {docker} kill")]).output().ok();
    }
}
