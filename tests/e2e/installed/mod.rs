//! The packages, on a machine that systemd has booted.

mod compose;
mod reboot;
mod units;

use std::path::{Path, PathBuf};

use cfleet_tests::{BUSYBOX, Machine, STAND_IN, program, shell};
use tokio::sync::OnceCell;

const SERVICES: [&str; 2] = ["cfleetd", "cfleet-agent"];
const BACKTEST: &str =
    "cfleet backtest /shared/demo.algo /shared/demo.cbotset --account 123 --from 2025-01-01 --to 2025-01-10";

/// Returns a folder that contains two releases of the packages, in `1` and `2`, and the stand-in's cBot.
async fn shared() -> &'static Path {
    static FOLDER: OnceCell<PathBuf> = OnceCell::const_new();
    let build = async || {
        let programs = program("cfleetd").with_file_name("");
        let folder = program("cfleetd").with_file_name("packages");
        let programs = programs.display();
        let path = folder.display();
        shell(&format!(
            "rm -rf {path}; for release in 1 2; do ../packaging/build {programs} {path}/$release $release; done
             cp stand-in/demo.* {path}; chown -R --reference={programs} {path}"
        ))
        .await;
        folder
    };
    FOLDER.get_or_init(build).await
}

/// Does what `cfleetd init` prints, as an operator would.
async fn set_up(machine: &Machine) {
    machine.run("echo 'allowed_image_prefix = \"localhost/cfleet/\"' >>/etc/cfleet/agent.toml").await;
    machine
        .run(&format!(
            "printf '[console]\\nimage = \"{STAND_IN}\"\\ntag = \"test\"\\n' >>/etc/cfleet/cfleetd.toml"
        ))
        .await;
    let printed = machine.run("cfleetd init --local-postgres --email me@example.com").await;
    let line_after = |words| printed.lines().skip_while(|line| !line.contains(words)).nth(1).unwrap().trim();
    assert!(line_after("Log in").contains("https://10.77.0.1:7400"), "{printed}");
    assert!(machine.run(line_after("On each machine with Docker")).await.contains("has joined"));
    machine.run(&format!("echo {} | {}", line_after("password"), line_after("Log in"))).await;
    machine.run("echo not-a-real-password | cfleet account add 123 --ctid stand-in").await;
}

async fn process_ids(machine: &Machine) -> [String; 2] {
    [machine.show(SERVICES[0], "MainPID").await, machine.show(SERVICES[1], "MainPID").await]
}

/// `install` is a command to which the packages' files are appended, and `remove` one to which their names are.
async fn install_upgrade_and_remove(install: &str, extension: &str, remove: &str) -> Machine {
    let machine = Machine::boot(shared().await).await;
    machine.run(&format!("{install} /shared/1/*.{extension}")).await;
    assert_eq!(process_ids(&machine).await, ["0", "0"]);
    machine
        .run(
            "test -s /usr/share/man/man1/cfleetd-init.1.gz; \
             grep -q flatten /usr/share/bash-completion/completions/cfleet",
        )
        .await;
    set_up(&machine).await;
    assert!(machine.run(BACKTEST).await.contains("Net profit"));
    machine.run("cfleetd doctor; cfleet-agent doctor").await;

    machine.run(&format!("cfleet run --name bot --failover --image {BUSYBOX} -- sleep 9999")).await;
    let facts =
        "docker inspect --format '{{.Id}} {{.State.StartedAt}}' $(docker ps -q); cat /etc/cfleet/*.toml
                 stat -c '%U %G %a' /etc/cfleet/*.toml /var/lib/cfleet-agent";
    let before = machine.run(facts).await;
    assert!(
        before.ends_with("root cfleet-agent 640\nroot cfleetd 640\ncfleet-agent cfleet-agent 700"),
        "{before}"
    );
    for change in ["systemctl restart cfleetd cfleet-agent", &format!("{install} /shared/2/*.{extension}")] {
        let old = process_ids(&machine).await;
        machine.run(change).await;
        let new = process_ids(&machine).await;
        assert!(new.iter().zip(&old).all(|(new, old)| new != old && new != "0"), "{old:?} {new:?}");
        machine.run(BACKTEST).await;
        assert_eq!(machine.run(facts).await, before);
    }

    machine.run(&format!("systemctl stop cfleet-agent; {install} /shared/1/cfleet-agent*.{extension}")).await;
    assert_eq!(machine.show("cfleet-agent", "ActiveState").await, "inactive");
    machine
        .run(&format!(
            "{remove} cfleetd cfleet-agent; test ! -e /usr/bin/cfleetd; \
             test -s /var/lib/cfleet-agent/credentials.json"
        ))
        .await;
    assert_eq!(process_ids(&machine).await, ["0", "0"]);
    machine.run(&format!("{install} /shared/2/*.{extension}")).await;
    machine.run("for saved in $(find /etc/cfleet -name '*.rpmsave'); do mv $saved ${saved%.*}; done").await;
    machine.run("systemctl enable --now cfleetd cfleet-agent").await;
    machine.run(BACKTEST).await;
    assert_eq!(machine.run(facts).await, before);
    machine
}

#[tokio::test]
async fn the_debs_install_upgrade_and_go_while_a_run_keeps_its_container_and_a_dump_restores() {
    let machine =
        install_upgrade_and_remove("apt-get install --yes --allow-downgrades", "deb", "apt-get remove --yes")
            .await;
    let listed = machine.run("cfleet list").await;
    machine
        .run(
            "cd /; runuser -u postgres -- pg_dump --format=custom cfleet >/root/cfleet.dump
              systemctl stop cfleetd
              runuser -u postgres -- dropdb cfleet
              runuser -u postgres -- pg_restore --create --dbname postgres </root/cfleet.dump
              cfleetd hold
              systemctl start cfleetd",
        )
        .await;
    assert!(machine.run("cfleet status").await.contains("Held"));
    assert_eq!(machine.run("cfleet list").await, listed);
    machine.run(&format!("cfleet cluster resume; {BACKTEST}")).await;
    machine
        .run(
            "apt-get purge --yes cfleetd cfleet-agent; test ! -e /etc/cfleet/agent.toml; \
             test -n \"$(docker ps -q)\"",
        )
        .await;
}

/// The machine's dependencies came as .deb files, of which rpm knows nothing.
#[tokio::test]
async fn the_rpms_install_upgrade_and_go_while_a_run_keeps_its_container() {
    install_upgrade_and_remove(
        "rpm --upgrade --force-debian --nodeps --oldpackage --replacepkgs",
        "rpm",
        "rpm --erase --nodeps",
    )
    .await;
}
