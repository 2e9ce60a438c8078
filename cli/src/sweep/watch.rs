//! Following a sweep, and showing what it has found.

use std::time::Duration;

use anyhow::{Result, bail};
use cfleet_api_types::{Member, MemberFilter, RankingQuery, State, Sweep, SweepState, WalkForwardResult};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{describe, route};
use crate::client::Client;
use crate::output::{Output, short};
use crate::watch::{Gauge, WorkFailed};

const REFRESH: Duration = Duration::from_millis(500);
const LEADERS_SO_FAR: usize = 5;
const LEADERS: usize = 10;
const FAILURES: usize = 5;

/// Ctrl-C leaves the sweep running.
pub async fn until_ended(client: &Client, sweep: Sweep, out: Output) -> Result<()> {
    let id = short(sweep.id);
    let sweep = tokio::select! {
        sweep = follow(client, sweep) => sweep?,
        _ = tokio::signal::ctrl_c() => {
            let reason = format!("the sweep carries on. See `cfleet sweep watch {id}` and `cfleet sweep cancel {id}`");
            return Err(WorkFailed::interrupted(&reason).into());
        }
    };
    show(client, &sweep, out).await?;
    match (sweep.pause_reason, sweep.state, sweep.members.failed) {
        (Some(reason), ..) => bail!("{reason}. Then run `cfleet sweep resume {id}`"),
        (_, SweepState::Cancelled, _) => bail!("the sweep was cancelled"),
        (.., 0) => Ok(()),
        (.., failed) => bail!("{failed} of its members failed; `cfleet sweep retry {id}` runs them again"),
    }
}

async fn follow(client: &Client, mut sweep: Sweep) -> Result<Sweep> {
    let (gauge, mut leaders, mut told) = (Gauge::new(), (0, String::new()), None);
    let mut began = Instant::now();
    while sweep.ended_at.is_none() && sweep.pause_reason.is_none() {
        let members = sweep.members;
        let percent = u64::from(members.done()) * 100 / u64::from(members.total.max(1));
        if gauge.is_shown() && members.completed != leaders.0 {
            let best = client.list(&route(&sweep, "/ranking"), &(), LEADERS_SO_FAR).await?;
            leaders = (members.completed, describe::leaders(&sweep, &best));
        }
        // A log gets a line for each tenth, and for each new reason to wait.
        let news = Some((percent / 10, sweep.state, sweep.wait_reason.clone()));
        if !gauge.is_shown() && std::mem::replace(&mut told, news.clone()) != news {
            eprintln!("{}", describe::standing(&sweep));
        }
        gauge.fill(percent);
        gauge.put_below(&format!("{}\n{}", describe::standing(&sweep), leaders.1));
        // The larger the sweep, the more a look costs the coordinator.
        sleep(REFRESH.max(began.elapsed() * 10).min(REFRESH * 20)).await;
        began = Instant::now();
        sweep = client.get(&route(&sweep, ""), &()).await?;
    }
    Ok(sweep)
}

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
        describe::early_ends(sweep, &early),
        describe::failures(sweep, &failures),
    ];
    out.show(&value, Vec::from_iter(parts.into_iter().flatten()).join("\n\n"))
}
