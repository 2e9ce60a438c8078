//! Live bots through a restart of Docker and a reboot.

use cfleet_tests::{BUSYBOX, Machine};

use super::{set_up, shared};

#[tokio::test]
async fn bots_trade_again_with_their_state_after_docker_restarts_and_the_machine_reboots() {
    let mut machine = Machine::boot(shared().await).await;
    machine.run("apt-get install --yes /shared/1/*.deb").await;
    set_up(&machine).await;
    let cbot = "/shared/demo.algo /shared/demo.cbotset --account 123";
    let script = "trap \"exit 0\" TERM; cd; printf . >>n; echo start number $(wc -c <n).; sleep 9999 & wait";
    for run in [
        format!("--name failover --failover {cbot}"),
        format!("--name restart --restart 0 {cbot}"),
        format!("--name plain --restart 0 --image {BUSYBOX} -- sh -c '{script}'"),
        format!("--name bare {cbot}"),
    ] {
        machine.run(&format!("cfleet run {run}")).await;
    }
    let until_started = async |machine: &Machine, number| {
        for name in ["failover", "restart", "plain"] {
            machine.until(&format!("cfleet logs {name} | grep 'start number {number}\\.'")).await;
            let count_notifications =
                format!("cfleet notifications | grep -c 'The run {name}: .*\\(Interrupted\\|Fenced\\)'");
            machine.until(&format!("test $({count_notifications}) = {}", number - 1)).await;
        }
        machine.until("test $(cfleet list | grep -c trading) = 2 && test $(docker ps -q | wc -l) = 3").await;
    };

    machine.run("systemctl restart docker").await;
    until_started(&machine, 2).await;
    machine.until("cfleet notifications | grep 'The run bare failed: Interrupted'").await;
    machine.reboot().await;
    until_started(&machine, 3).await;
}
