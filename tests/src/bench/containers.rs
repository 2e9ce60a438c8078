//! Compares plain Docker, cfleet and Nomad on the same engine of one machine.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use bollard::Docker;
use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use super::nomad::Nomad;
use super::runners::Runner;
use super::usage::Usage;
use super::{Samples, heading, keeping_connections, rig};
use crate::Api;

const STARTS: usize = 30;
const LOG_ROUNDS: usize = 4;
const BATCH_ROUNDS: usize = 2;
const STALLED_READERS: usize = 20;
const IDLE_CONTAINERS: usize = 30;
const IDLE_TIME: Duration = Duration::from_secs(60);
/// Each runner gets this long to finish cleaning up, so that the next does not pay for that.
const CLEANUP_PAUSE: Duration = Duration::from_millis(500);

/// What has been measured of one runner.
#[derive(Default)]
struct Timings {
    start: Samples,
    exit: Samples,
    batch: Samples,
    line: Samples,
}

/// Prints how quickly each runner starts containers and reports their exits and logs, and what it uses while they idle.
pub async fn containers() {
    let rig = rig().await;
    let (replica, api) = rig.replica(&[]).await;
    let agent = rig.agent("n1", &api, &[("max_instances", "40")]).await;
    let api = keeping_connections(api);
    let docker = Docker::connect_with_defaults().unwrap().negotiate_version().await.unwrap();
    let nomad = Nomad::start(&rig).await;
    let mut floor = Timings::default();
    let mut own = Timings::default();
    let mut of_nomad = Timings::default();
    macro_rules! in_turn {
        ($rounds:expr, $measure:ident) => {
            for _ in 0..$rounds {
                floor.$measure(&docker).await;
                own.$measure(&api).await;
                of_nomad.$measure(&nomad).await;
            }
        };
    }
    in_turn!(STARTS, start_and_exit);
    in_turn!(LOG_ROUNDS, follow);

    let services = [replica.id(), agent.id()];
    let postgres = rig.postgres.id();
    let [services, whole] = idle(&api, [&services, &[services[0], services[1], postgres]]).await;
    let [nomads] = idle(&nomad, [&[nomad.process.id()]]).await;
    in_turn!(BATCH_ROUNDS, short_jobs);
    let alone = after_flood(&api, 0).await.percentile(50);
    let beside_stalled = after_flood(&api, STALLED_READERS).await.percentile(50);

    heading(&["p50", "Docker", "cfleet", "Nomad"]);
    let rows = [&floor, &own, &of_nomad]
        .map(|timings| [&timings.start, &timings.exit, &timings.batch, &timings.line]);
    for (index, measure) in
        ["Submit → running", "Exit → reported", "100 short jobs, 8 at a time", "Log line → follower"]
            .iter()
            .enumerate()
    {
        let [floor, own, of_nomad] = rows.map(|samples| samples[index].percentile(50));
        println!(
            "| {measure} | {floor:.1} ms | {own:.1} ms, {:.2} × | {of_nomad:.1} ms, {:.2} × |",
            own / floor,
            of_nomad / floor
        );
    }
    println!(
        "\nA line after a flood: {alone:.1} ms alone, {beside_stalled:.1} ms beside {STALLED_READERS} \
         readers that have stopped"
    );
    heading(&[
        &format!("With {IDLE_CONTAINERS} idle containers"),
        "cfleetd and agent",
        "With Postgres",
        "Nomad",
    ]);
    println!("| PSS | {:.0} MiB | {:.0} MiB | {:.0} MiB |", services.pss_mib, whole.pss_mib, nomads.pss_mib);
    let [services, whole, nomads] =
        [services, whole, nomads].map(|usage| usage.cpu_seconds / IDLE_TIME.as_secs_f64() * 100.0);
    println!("| CPU, of one core | {services:.2}% | {whole:.2}% | {nomads:.2}% |");
}

impl Timings {
    /// Times one start and one exit. The container's last act is to leave a report, if it has a folder for one, and to
    /// print the time.
    async fn start_and_exit(&mut self, runner: &impl Runner) {
        let began = Instant::now();
        let script = "sleep 1.$((RANDOM % 10)); [ ! -d /mnt/work ] || echo {} >/mnt/work/report.json; \
                      echo $EPOCHREALTIME";
        let job = runner.start(script).await;
        self.start.0.push(began.elapsed());
        runner.wait(&job).await;
        let reported_at = SystemTime::now();
        self.exit.0.push(since(&runner.follow(&job).await.next().await.unwrap(), reported_at));
        runner.clean_up(&job).await;
        sleep(CLEANUP_PAUSE).await;
    }

    async fn follow(&mut self, runner: &impl Runner) {
        let job = runner
            .start("sleep 2; for _ in $(seq 25); do echo $EPOCHREALTIME; sleep 0.13; done; sleep 1")
            .await;
        let lines = runner.follow(&job).await.take(25);
        let delays: Vec<_> = lines.map(|line| since(&line, SystemTime::now())).collect().await;
        self.line.0.extend(delays);
        runner.wait(&job).await;
        runner.clean_up(&job).await;
        sleep(CLEANUP_PAUSE).await;
    }

    async fn short_jobs(&mut self, runner: &impl Runner) {
        let began = Instant::now();
        let run = async |_| {
            let job = runner.start("true").await;
            runner.wait(&job).await;
            runner.clean_up(&job).await;
        };
        stream::iter(0..100).for_each_concurrent(8, run).await;
        self.batch.0.push(began.elapsed());
        sleep(CLEANUP_PAUSE * 10).await;
    }
}

/// Measures the delay of lines that follow more output than any socket on the way can buffer.
async fn after_flood(api: &Api, stalled_readers: usize) -> Samples {
    let flood = "yes $(printf %01000d 0) | head -n 7000";
    let job = api
        .start(&format!("{flood}; sleep 5; for _ in $(seq 50); do echo $EPOCHREALTIME; sleep 0.13; done"))
        .await;
    let _stalled: Vec<_> = stream::iter(0..stalled_readers).then(|_| api.follow(&job)).collect().await;
    let lines = api.follow(&job).await.skip(7000);
    Samples(lines.map(|line| since(&line, SystemTime::now())).collect().await)
}

/// Measures the memory of each group of processes, and the CPU time that it uses while the containers idle.
async fn idle<const N: usize>(runner: &impl Runner, groups: [&[u32]; N]) -> [Usage; N] {
    let start = |_| runner.start("trap 'exit 0' TERM INT; sleep 3600 & wait");
    let jobs: Vec<_> = stream::iter(0..IDLE_CONTAINERS).map(start).buffer_unordered(8).collect().await;
    sleep(CLEANUP_PAUSE * 20).await;
    let before = groups.map(Usage::of);
    sleep(IDLE_TIME).await;
    let mut after = groups.map(Usage::of);
    after.iter_mut().zip(before).for_each(|(after, before)| after.cpu_seconds -= before.cpu_seconds);
    stream::iter(&jobs).for_each_concurrent(8, |job| runner.end(job)).await;
    sleep(CLEANUP_PAUSE * 10).await;
    after
}

/// Returns the time from the timestamp that a container has printed until `now`.
fn since(line: &str, now: SystemTime) -> Duration {
    now.duration_since(UNIX_EPOCH + Duration::from_secs_f64(line.parse().unwrap())).unwrap()
}
