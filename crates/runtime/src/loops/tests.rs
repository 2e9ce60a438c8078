//! These tests run on tokio's paused clock, so their sleeps take no time.

use std::sync::Arc;

use tokio::sync::Notify;

use super::*;

const SPEC: LoopSpec = LoopSpec::named("tester");
const SECOND: Duration = Duration::from_secs(1);

/// A loop whose passes do what a closure says, given how many have begun before.
struct Scripted<F> {
    script: F,
    began: Arc<Mutex<Vec<Instant>>>,
    wake: Arc<Notify>,
}

impl<F: Fn(usize) -> Option<Result<Duration, &'static str>>> Scripted<F> {
    /// A pass for which the script returns `None` hangs.
    fn new(script: F) -> Self {
        Self { script, began: Arc::default(), wake: Arc::default() }
    }
}

impl<F: Fn(usize) -> Option<Result<Duration, &'static str>> + Send> Loop for Scripted<F> {
    type Error = &'static str;

    async fn pass(&mut self) -> Result<Duration, &'static str> {
        let earlier = lock(&self.began).len();
        lock(&self.began).push(Instant::now());
        match (self.script)(earlier) {
            Some(outcome) => outcome,
            None => std::future::pending().await,
        }
    }

    async fn woken(&mut self) {
        self.wake.notified().await;
    }
}

async fn while_driving(loops: &Loops, job: impl Loop, check: impl Future<Output = ()>) {
    tokio::select! {
        never = loops.drive(SPEC, job) => match never {},
        () = check => {}
    }
}

#[tokio::test(start_paused = true)]
async fn jitter_varies_a_pause_but_never_lengthens_it() {
    let job = Scripted::new(|_| Some(Ok(100 * SECOND)));
    let began = job.began.clone();
    while_driving(&Loops::new(60 * SECOND), job, sleep(5000 * SECOND)).await;
    let pauses: Vec<_> = lock(&began).windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(pauses.iter().all(|pause| (90 * SECOND..=100 * SECOND).contains(pause)), "{pauses:?}");
    assert!(pauses.iter().any(|pause| *pause != pauses[0]), "{pauses:?}");
}

#[tokio::test(start_paused = true)]
async fn a_wake_up_ends_a_pause_but_cannot_make_a_failing_loop_spin() {
    for (outcome, expected_passes) in [(Ok(100 * SECOND), 10..=11), (Err("it is down"), 2..=3)] {
        let job = Scripted::new(|_| Some(outcome));
        let began = job.began.clone();
        let wake = job.wake.clone();
        let waking = async {
            for _ in 0..10 {
                sleep(SECOND / 10).await;
                wake.notify_one();
            }
        };
        while_driving(&Loops::new(60 * SECOND), job, waking).await;
        assert!(expected_passes.contains(&lock(&began).len()), "{outcome:?}: {began:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_result_is_kept_and_a_success_clears_the_failures() {
    let loops = Loops::new(60 * SECOND);
    let job = Scripted::new(|earlier| Some(if earlier < 3 { Err("it is down") } else { Ok(100 * SECOND) }));
    let check = async {
        sleep(SECOND + SECOND / 10).await;
        let status = loops.statuses().remove(0);
        assert!(status.is_in_trouble() && !status.is_stuck, "{status:?}");
        assert!(status.to_string().ends_with("(3 in a row): it is down"), "{status}");

        sleep(10 * SECOND).await;
        let status = loops.statuses().remove(0);
        assert!(!status.is_in_trouble(), "{status:?}");
        assert_eq!(status.to_string(), "The tester ran 9s ago, and took 0s");
    };
    while_driving(&loops, job, check).await;
}

#[tokio::test(start_paused = true)]
async fn a_hanging_pass_is_abandoned_and_a_loop_that_always_hangs_is_stuck() {
    let loops = Loops::new(100 * SECOND);
    let job = Scripted::new(|_| None);
    let began = job.began.clone();
    let check = async {
        sleep(250 * SECOND).await;
        assert_eq!(lock(&began).len(), 3);
        assert!(loops.statuses()[0].to_string().ends_with("the pass was abandoned after 1m 40s"));
        assert!(loops.stuck().is_empty());
        sleep(500 * SECOND).await;
        assert_eq!(loops.stuck(), ["tester"]);
    };
    while_driving(&loops, job, check).await;
}

#[tokio::test(start_paused = true)]
async fn a_loop_that_is_no_longer_polled_is_stuck_once_its_pause_is_over() {
    let loops = Loops::new(60 * SECOND);
    while_driving(&loops, Scripted::new(|_| Some(Ok(400 * SECOND))), sleep(SECOND)).await;
    sleep(250 * SECOND).await;
    assert!(loops.stuck().is_empty());
    sleep(250 * SECOND).await;
    assert_eq!(loops.stuck(), ["tester"]);
}
