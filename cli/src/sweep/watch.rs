//! Following a sweep, and showing what it has found.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use cfleet_api_types::{Member, MemberFilter, RankingQuery, State, Sweep, SweepState, WalkForwardResult};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{describe, route};
use crate::client::Client;
use crate::output::{Output, short};
use crate::progress::Progress;
use crate::watch::unless_interrupted;

const REFRESH: Duration = Duration::from_millis(500);
const LEADERS_SO_FAR: usize = 5;
const LEADERS: usize = 10;
const FAILURES: usize = 5;

/// How far a sweep has come, coarsely enough that each change deserves a line in a log.
#[derive(PartialEq)]
struct Stage {
    tenths: u64,
    state: SweepState,
    wait_reason: Option<String>,
}

/// Follows a sweep until it ends or pauses by itself, and shows its results. Ctrl-C leaves the sweep running.
pub async fn until_ended(client: &Client, sweep: Sweep, out: Output) -> Result<()> {
    let id = short(sweep.id);
    let consequence =
        format!("the sweep carries on. See `cfleet sweep watch {id}` and `cfleet sweep cancel {id}`");
    let sweep = unless_interrupted(follow(client, sweep), &consequence).await?;
    show(client, &sweep, out).await?;
    if let Some(reason) = sweep.pause_reason {
        bail!("{reason}. Then run `cfleet sweep resume {id}`");
    }
    ensure!(sweep.state != SweepState::Cancelled, "the sweep was cancelled");
    let failed = sweep.members.failed;
    ensure!(failed == 0, "{failed} of its members failed; `cfleet sweep retry {id}` runs them again");
    Ok(())
}

async fn follow(client: &Client, mut sweep: Sweep) -> Result<Sweep> {
    let progress = Progress::new();
    let mut leaders = String::new();
    let mut completed_at_last_ranking = 0;
    let mut last_logged = None;
    let mut began = Instant::now();
    while sweep.ended_at.is_none() && sweep.pause_reason.is_none() {
        let members = sweep.members;
        let percent = u64::from(members.done()) * 100 / u64::from(members.total.max(1));
        if progress.is_on_terminal() && members.completed != completed_at_last_ranking {
            let best = client.list(&route(&sweep, "/ranking"), &(), LEADERS_SO_FAR).await?;
            leaders = describe::leaders(&sweep, &best);
            completed_at_last_ranking = members.completed;
        }
        // Without a terminal, a line is printed for each tenth of the sweep and for each new reason to wait.
        let stage =
            Some(Stage { tenths: percent / 10, state: sweep.state, wait_reason: sweep.wait_reason.clone() });
        if !progress.is_on_terminal() && stage != last_logged {
            eprintln!("{}", describe::status_line(&sweep));
            last_logged = stage;
        }
        progress.set_percent(percent);
        progress.set_details(&format!("{}\n{leaders}", describe::status_line(&sweep)));
        // A large sweep is costly for the coordinator to count, so slow replies make the polls rarer.
        sleep(REFRESH.max(began.elapsed() * 10).min(REFRESH * 20)).await;
        began = Instant::now();
        sweep = client.get(&route(&sweep, ""), &()).await?;
    }
    Ok(sweep)
}

/// Prints a sweep with its best members, and the first few that failed or ended early.
pub async fn show(client: &Client, sweep: &Sweep, out: Output) -> Result<()> {
    let failed = MemberFilter { state: Some(State::Failed), ended_early: None };
    let early = MemberFilter { state: None, ended_early: Some(true) };
    let most = FAILURES.min(sweep.members.ended_early as usize);
    let early: Vec<Member> = client.list(&route(sweep, "/members"), &early, most).await?;
    let failures: Vec<Member> = client.list(&route(sweep, "/members"), &failed, FAILURES).await?;
    let mut value = json!(sweep);
    let results = if sweep.walk_forward.is_some() {
        let result: WalkForwardResult = client.get(&route(sweep, "/walk-forward"), &()).await?;
        value["walkForwardResult"] = json!(result);
        describe::walk_forward(sweep, &result)
    } else {
        let leaders: Vec<Member> = client.list(&route(sweep, "/ranking"), &(), LEADERS).await?;
        value["leaders"] = json!(leaders);
        describe::ranking(sweep, &RankingQuery::default(), &leaders)
    };
    value["failures"] = json!(failures);
    value["endedEarly"] = json!(early);
    let parts = [
        Some(describe::in_full(sweep)),
        Some(results),
        sweep
            .holdout
            .filter(|_| value["leaders"][0].is_object())
            .map(|_| format!("`cfleet sweep verdict {}` has the result on the holdout.", short(sweep.id))),
        describe::early_ends(sweep, &early),
        describe::failures(sweep, &failures),
    ];
    out.show(&value, Vec::from_iter(parts.into_iter().flatten()).join("\n\n"))
}
