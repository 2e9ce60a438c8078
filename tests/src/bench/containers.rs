//! Compares plain Docker, cfleet and Nomad on the same engine of one machine.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use bollard::Docker;
use bollard::query_parameters::EventsOptions;
use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::time::sleep;

use super::nomad::Nomad;
use super::runners::{Cfleet, Runner};
use super::samples::{Samples, heading};
use super::usage::Usage;
use super::{keeping_connections, rig};
use crate::text;

const STARTS: usize = 30;
const LOG_ROUNDS: usize = 4;
const BATCH_ROUNDS: usize = 3;
const UPDATES: usize = 20;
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
    let agent = rig.agent("n1", &api, &[("max_instances", "40"), ("labels", "inbound")]).await;
    let outbound_agent = rig.agent("n2", &api, &[("connect", "outbound"), ("labels", "outbound")]).await;
    let api = &keeping_connections(api);
    let [cfleet, outbound] = ["inbound", "outbound"].map(|label| Cfleet { api, label });
    let docker = Docker::connect_with_defaults().unwrap().negotiate_version().await.unwrap();
    let nomad = Nomad::start(&rig).await;
    let [mut floor, mut own, mut of_outbound, mut of_nomad] = <[Timings; 4]>::default();
    macro_rules! in_turn {
        ($rounds:expr, $measure:ident) => {
            for _ in 0..$rounds {
                floor.$measure(&docker).await;
                own.$measure(&cfleet).await;
                of_nomad.$measure(&nomad).await;
            }
        };
    }
    // How long Docker takes depends on what it has just done, so the order changes from round to round.
    let mut order = [0, 1, 2, 3];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..STARTS {
        random.shuffle(&mut order);
        for runner in order {
            match runner {
                0 => floor.start_and_exit(&docker).await,
                1 => own.start_and_exit(&cfleet).await,
                2 => of_outbound.start_and_exit(&outbound).await,
                _ => of_nomad.start_and_exit(&nomad).await,
            }
        }
    }
    // Two agents would share the pages of their program, and so each would seem to take less memory.
    drop(outbound_agent);
    let [update_floor, update] = updates(&docker, &cfleet).await;
    in_turn!(LOG_ROUNDS, follow);

    let services = [replica.id(), agent.id()];
    let postgres = rig.postgres.id();
    let [services, whole] = idle(&cfleet, [&services, &[services[0], services[1], postgres]]).await;
    let [nomads] = idle(&nomad, [&[nomad.process.id()]]).await;
    in_turn!(BATCH_ROUNDS, short_jobs);
    let alone = after_flood(&cfleet, 0).await.percentile(50);
    let beside_stalled = after_flood(&cfleet, STALLED_READERS).await.percentile(50);

    heading(&["p50", "Docker", "cfleet", "Nomad"]);
    let rows = [&floor, &own, &of_nomad]
        .map(|timings| [&timings.start, &timings.exit, &timings.batch, &timings.line]);
    for (index, measure) in
        ["Submit → running", "Exit → reported", "100 short jobs, 8 at a time", "Log line → follower"]
            .iter()
            .enumerate()
    {
        let [floor, own, of_nomad] = rows.map(|samples| samples[index]);
        let [own, of_nomad] = [own, of_nomad].map(|samples| samples.against(floor, 50));
        println!("| {measure} | {} | {own} | {of_nomad} |", floor.in_words(50));
    }
    for (measure, floor, own) in [
        ("Submit → running, outbound", &floor.start, &of_outbound.start),
        ("Update: old container dead → new one running", &update_floor, &update),
    ] {
        println!("| {measure} | {} | {} | |", floor.in_words(50), own.against(floor, 50));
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
        let script = "sleep 0.$((RANDOM % 5 + 5)); [ ! -d /mnt/work ] || echo {} >/mnt/work/report.json; \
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

/// Updates a bot again and again. Returns how long Docker takes to create and start a container, and the time from the
/// old container's end to the new one's start by Docker's events.
async fn updates(docker: &Docker, cfleet: &Cfleet<'_>) -> [Samples; 2] {
    let Cfleet { api, label } = cfleet;
    let (route, run) = api.run_bot(json!({"labels": [label]})).await;
    let [mut floor, mut gaps] = <[Samples; 2]>::default();
    for update in 0..UPDATES {
        let began = Instant::now();
        let job = docker.start("sleep 60").await;
        floor.0.push(began.elapsed());
        docker.clean_up(&job).await;
        sleep(CLEANUP_PAUSE).await;

        let label = format!("cfleet.instance={}", text(&run["id"]));
        let filters = [("label", vec![label]), ("event", vec!["die".into(), "start".into()])];
        let filters = filters.into_iter().map(|(name, values)| (name.to_owned(), values)).collect();
        let events = docker.events(Some(EventsOptions { filters: Some(filters), ..Default::default() }));
        let times = events.take(2).map(|event| event.unwrap().time_nano.unwrap()).collect::<Vec<_>>();
        let request = json!({
            "instances": [run["id"]], "set": {"env": {"UPDATE": update.to_string()}}, "options": {"minHealthy": "1s"},
        });
        let (times, rollout) = tokio::join!(times, api.post("/api/rollouts", request));
        gaps.0.push(Duration::from_nanos(times[1].abs_diff(times[0])));
        let rollout = format!("/api/rollouts/{}", text(&rollout.ok()["id"]));
        crate::until("the rollout has ended", async || api.get(&rollout).await.ok()["endedAt"].is_string())
            .await;
    }
    cfleet.end(&route).await;
    [floor, gaps]
}

/// Measures the delay of lines that follow more output than any socket on the way can buffer.
async fn after_flood(cfleet: &Cfleet<'_>, stalled_readers: usize) -> Samples {
    let flood = "yes $(printf %01000d 0) | head -n 7000";
    let job = cfleet
        .start(&format!("{flood}; sleep 5; for _ in $(seq 50); do echo $EPOCHREALTIME; sleep 0.13; done"))
        .await;
    let _stalled: Vec<_> = stream::iter(0..stalled_readers).then(|_| cfleet.follow(&job)).collect().await;
    let lines = cfleet.follow(&job).await.skip(7000);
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
