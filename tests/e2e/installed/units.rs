//! How the services behave under their units.

use cfleet_tests::{Machine, until};
use serde_json::Value;

use super::{SERVICES, process_ids, set_up, shared};

/// All of these checks share one machine, since booting takes a while.
#[tokio::test]
async fn the_units_are_confined_and_start_reload_and_watch_their_services() {
    let machine = &Machine::boot(shared().await).await;
    machine.run("apt-get install --yes /shared/1/*.deb").await;
    for unit in SERVICES.into_iter().chain(["cfleetd-mcp"]) {
        machine
            .run(&format!(
                "systemd-analyze verify --man=no {unit}.service; \
                 systemd-analyze security --threshold=20 {unit}"
            ))
            .await;
    }
    bad_settings_fail_once(machine).await;
    set_up(machine).await;
    machine.until("systemctl show cfleet-agent --property StatusText | grep 'registered as'").await;
    machine
        .run(
            "systemctl start cfleetd-mcp; systemctl status cfleetd-mcp | grep :7410; \
             systemctl stop cfleetd-mcp",
        )
        .await;
    a_reload_takes_good_settings_and_refuses_bad_ones(machine).await;
    a_slow_migration_outlasts_the_start_timeout(machine).await;
    the_watchdog_ends_a_frozen_service_but_not_one_that_waits_for_postgres(machine).await;
    machine.run("systemctl stop cfleetd cfleet-agent").await;
    for unit in SERVICES {
        assert_eq!(machine.show(unit, "Result").await, "success");
        assert_eq!(machine.show(unit, "User").await, unit);
    }
}

async fn bad_settings_fail_once(machine: &Machine) {
    for (unit, key) in SERVICES.into_iter().zip(["database.url", "jwt_secret"]) {
        machine.try_run(&format!("systemctl start {unit}")).await.unwrap_err();
        // A unit that was waiting to be restarted would be `activating`.
        assert_eq!(machine.show(unit, "ActiveState").await, "failed");
        machine.until(&format!("journalctl --unit {unit} | grep {key}")).await;
    }
}

async fn a_reload_takes_good_settings_and_refuses_bad_ones(machine: &Machine) {
    let before = process_ids(machine).await;
    machine.run("sed -i '1i log_level = \"loud\"' /etc/cfleet/cfleetd.toml").await;
    machine.try_run("systemctl reload cfleetd").await.unwrap_err();
    machine
        .run(
            "sed -i 's/\"loud\"/\"debug\"\\ntoken_ttl = \"1d\"/' /etc/cfleet/cfleetd.toml; \
             systemctl reload cfleetd cfleet-agent",
        )
        .await;
    machine
        .until("journalctl --unit cfleet-agent | grep reloaded && journalctl --unit cfleetd | grep token_ttl")
        .await;
    let entry = machine.run("journalctl --unit cfleetd --output json | grep token_ttl").await;
    let entry: Value = serde_json::from_str(&entry).unwrap();
    assert!(entry["PRIORITY"] == "4" && entry["TARGET"] == "cfleet_runtime::process", "{entry:#}");
    assert_eq!(process_ids(machine).await, before);
}

async fn a_slow_migration_outlasts_the_start_timeout(machine: &Machine) {
    machine.override_unit("cfleetd", "TimeoutStartSec=2s\\nWatchdogSec=4s").await;
    machine
        .run("systemctl stop cfleetd
              systemd-run --uid postgres psql cfleet -c 'begin; lock table schema_migrations; select pg_sleep(8)'")
        .await;
    machine
        .until(
            "cd /; runuser -u postgres -- psql -Atc \"select 1 from pg_stat_activity \
             where wait_event = 'PgSleep'\" | grep 1",
        )
        .await;
    machine.run("systemctl start cfleetd; cfleet status").await;
    let micros = async |property| machine.show("cfleetd", property).await.parse::<u64>().unwrap();
    assert!(
        micros("ActiveEnterTimestampMonotonic").await - micros("ExecMainStartTimestampMonotonic").await
            > 2_000_000
    );
    assert_eq!(machine.show("cfleetd", "NRestarts").await, "0");
}

async fn the_watchdog_ends_a_frozen_service_but_not_one_that_waits_for_postgres(machine: &Machine) {
    machine.override_unit("cfleet-agent", "WatchdogSec=4s").await;
    machine.run("systemctl restart cfleet-agent; systemctl kill --signal STOP 'postgresql@*'").await;
    let before = process_ids(machine).await;
    machine.until("systemctl show cfleetd --property StatusText | grep 'Postgres is unreachable'").await;
    // This lasts longer than a loop may go without a sign of life, plus the watchdog's timeout.
    for _ in 0..15 {
        let fed = machine.show("cfleetd", "WatchdogTimestampMonotonic").await;
        until("the watchdog is fed", async || {
            machine.show("cfleetd", "WatchdogTimestampMonotonic").await != fed
        })
        .await;
    }
    assert_eq!(process_ids(machine).await, before);

    machine
        .run("systemctl kill --signal CONT 'postgresql@*'; systemctl kill --signal STOP cfleetd cfleet-agent")
        .await;
    for unit in SERVICES {
        machine
            .until(&format!(
                "systemctl show {unit} --property NRestarts | grep =1 && systemctl is-active {unit}"
            ))
            .await;
    }
}
