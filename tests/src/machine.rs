//! A machine of the test's own, booted by systemd in a container, with its own Docker and Postgres.

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;
use tokio::sync::{Mutex, MutexGuard};

use crate::{BUSYBOX, Process, STAND_IN, docker, eventually, shell, tool, until};

/// Only one machine runs at a time. Without a systemd outside to give each its own cgroup, two would share one.
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

/// A booted system on which packages can be installed. The fields are dropped in this order.
pub struct Machine {
    nspawn: Process,
    _cgroups: Cgroups,
    /// The process id of the machine's systemd, as it is seen from outside.
    init: String,
    _folder: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Machine {
    /// Boots a machine. It has the address 10.77.0.1, on a network with nothing else on it, and it can read the folder
    /// `shared` at `/shared`.
    pub async fn boot(shared: &Path) -> Self {
        docker::build_images().await;
        let _turn = ONE_AT_A_TIME.lock().await;
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let _cgroups = Cgroups::create();
        let has_systemd = Path::new("/run/systemd/system").exists();
        let script = format!(
            "for procs in {}; do echo $$ >$procs; done
             mkdir -p root upper work docker
             mount -t overlay overlay -o lowerdir={},upperdir=upper,workdir=work root
             SYSTEMD_NSPAWN_API_VFS_WRITABLE=network exec systemd-nspawn --quiet --directory root --boot \
             --machine cfleet-test \
                 --register=no {} --private-network --console=passive --system-call-filter='add_key keyctl bpf' \
                 --bind $PWD/docker:/var/lib/docker --bind-ro {}:/shared",
            _cgroups.0.iter().map(|group| format!("{}/cgroup.procs ", group.display())).collect::<String>(),
            tool("system").display(),
            if has_systemd { "" } else { "--keep-unit" },
            shared.display(),
        );
        let mut command = Command::new("unshare");
        command.args(["--mount", "sh", "-ec", &script]).current_dir(folder.path());
        let nspawn = Process::spawn(command, &folder.path().join("nspawn.log")).ended_by(Signal::TERM);
        let mut machine = Self { nspawn, _cgroups, init: String::new(), _folder: folder, _turn };
        machine.await_boot().await;
        docker(&format!(
            "save {BUSYBOX} {STAND_IN}:test | nsenter --target {} --all /usr/bin/docker load",
            machine.init
        ))
        .await;
        machine
    }

    /// Reboots the machine, and waits until its Docker and Postgres are up again.
    pub async fn reboot(&mut self) {
        self.try_run("systemctl reboot").await.ok();
        self.await_boot().await;
    }

    async fn await_boot(&mut self) {
        let new_init = async || {
            // Where it has no unit of its own, systemd-nspawn leaves a reboot to whoever started it.
            if !self.nspawn.is_alive() {
                self.nspawn.restart();
            }
            let found = shell(&format!("pgrep --parent {} --exact systemd || true", self.nspawn.id())).await;
            Some(found).filter(|id| !id.is_empty() && *id != self.init)
        };
        self.init = eventually("systemd starts", new_init).await;
        self.until("systemctl is-active docker && pg_isready").await;
        // With cgroups of version 1, the controllers that Docker needs come read-only.
        self.run(
            "for controller in $(findmnt -n -t cgroup -o TARGET); do mount -o remount,bind,rw $controller; done
            ip link add lan type veth; ip address add 10.77.0.1/24 dev lan; ip link set lan up; ip link set veth0 up
            ip route add default dev lan",
        )
        .await;
    }

    /// Runs a script that must succeed, as root, and returns all that it prints.
    pub async fn run(&self, script: &str) -> String {
        println!("# {script}");
        match self.try_run(script).await {
            Ok(output) => output,
            Err(output) => {
                let journal = self.try_run("journalctl --no-pager --lines 30 --unit 'cfleet*'").await;
                panic!("{script}: {output}\n{}", journal.unwrap_or_default())
            }
        }
    }

    /// Runs a script as root, and returns all that it prints. That is the error if the script fails.
    pub async fn try_run(&self, script: &str) -> Result<String, String> {
        let mut command = tokio::process::Command::new("nsenter");
        command.args(["--target", &self.init, "--all", "sh", "-ec", &format!("exec 2>&1; {script}")]);
        command.env_clear().env("HOME", "/root").env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        let output = command.stdin(std::process::Stdio::null()).output().await.unwrap();
        let text = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        if output.status.success() { Ok(text) } else { Err(text) }
    }

    /// Runs the script again and again until it succeeds.
    pub async fn until(&self, script: &str) {
        until(script, async || self.try_run(script).await.is_ok()).await;
    }

    /// Returns a property of a systemd unit, such as `ActiveState`.
    pub async fn show(&self, unit: &str, property: &str) -> String {
        self.try_run(&format!("systemctl show {unit} --value --property {property}")).await.unwrap()
    }

    /// Overrides settings of the unit's service from its next start on.
    pub async fn override_unit(&self, unit: &str, lines: &str) {
        let folder = format!("/run/systemd/system/{unit}.service.d");
        self.run(&format!(
            "mkdir -p {folder}; printf '[Service]\\n{lines}\\n' >{folder}/test.conf; systemctl daemon-reload"
        ))
        .await;
    }
}

/// A cgroup under this process's own for each controller of version 1, so that the machine can write to no other.
struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    fn create() -> Self {
        let create = |line: &str| {
            let (controller, path) = line.split_once(':')?.1.split_once(':')?;
            if controller.is_empty() || controller.starts_with("name=") {
                return None;
            }
            let parent = PathBuf::from(format!("/sys/fs/cgroup/{controller}{path}"));
            let group = parent.join("cfleet-test");
            std::fs::create_dir_all(&group).unwrap();
            // A new cpuset takes no process until it has been given processors and memory nodes.
            if controller == "cpuset" {
                for file in ["cpuset.cpus", "cpuset.mems"] {
                    std::fs::write(group.join(file), std::fs::read(parent.join(file)).unwrap()).unwrap();
                }
            }
            Some(group)
        };
        Self(std::fs::read_to_string("/proc/self/cgroup").unwrap().lines().filter_map(create).collect())
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        for group in &self.0 {
            Command::new("find").arg(group).args(["-type", "d", "-delete"]).output().ok();
        }
    }
}
