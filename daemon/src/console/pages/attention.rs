//! The overview's list of what needs attention.

use cfleet_api_types::{PageQuery, RolloutState, State};
use cfleet_types::Kind;
use chrono::{TimeDelta, Utc};
use maud::{Markup, html};

use super::instances::find;
use super::linked::Linked;
use super::{ALL, FEW, nodes, profiles, sweeps};
use crate::console::view::View;
use crate::console::widgets::{self, Tone, short};
use crate::service::Result;

const SOME: &PageQuery = &PageQuery { limit: Some(50), cursor: None };
const MAX_CONCERNS: usize = 12;

/// One line of the list of what needs attention.
struct Concern {
    tone: Tone,
    path: String,
    subject: String,
    reason: String,
}

pub async fn card(view: &View, linked: &Linked) -> Result<Markup> {
    let View { service, caller, .. } = view;
    let mut concerns = Vec::new();
    let mut note = |tone, path: String, subject: String, reason: Option<String>| {
        concerns.extend(reason.map(|reason| Concern { tone, path, subject, reason }))
    };
    let held = service
        .cluster(caller)
        .await?
        .held_since
        .map(|_| "Nothing starts or is copied until an admin runs `cfleet cluster resume`".into());
    note(Tone::Bad, "/".into(), "Placement is held".into(), held);
    for account in linked.watched() {
        let blind = account.watch.as_ref().and_then(|watch| watch.wait_reason.clone());
        note(
            Tone::Bad,
            format!("/trading-accounts/{}", account.account.id),
            format!("Account {}", account.account),
            account.lock_out().map(ToString::to_string).or(blind).or(account.staleness()),
        );
    }
    for profile in service.profiles(caller, ALL).await?.items {
        note(
            Tone::Bad,
            format!("/copy/{}", profile.id),
            format!("Profile {}", profile.name),
            profiles::problem(&profile),
        );
    }
    for link in service.links(caller, ALL).await?.items {
        note(Tone::Bad, "/accounts".into(), "A broker link".into(), link.problem);
    }
    for webhook in service.webhooks(caller, ALL).await?.items {
        note(Tone::Bad, "/notifications".into(), format!("Webhook {}", webhook.name), webhook.problem);
    }
    let run = Some(Kind::Run);
    let yesterday = Utc::now() - TimeDelta::days(1);
    let (running, queued, failed) = tokio::try_join!(
        find(view, run, Some(State::Running), ALL),
        find(view, run, Some(State::Queued), SOME),
        find(view, None, Some(State::Failed), SOME)
    )?;
    for instance in [running, queued, failed]
        .into_iter()
        .flatten()
        .filter(|instance| instance.ended_at.is_none_or(|end| end > yesterday))
        .filter(|instance| !(instance.is_outside_schedule() && instance.state == State::Queued))
    {
        let unhealthy = match instance.activity {
            Some(activity) if instance.is_unhealthy => {
                Some(format!("It is not trading, but {}", activity.in_words()))
            }
            _ => None,
        };
        let tone = if instance.kind == Kind::Run { Tone::Bad } else { Tone::Warn };
        let subject =
            format!("{} {}", if instance.kind == Kind::Run { "Run" } else { "Backtest" }, instance.label());
        note(
            tone,
            format!("/instances/{}", instance.id),
            subject,
            unhealthy.or(instance.failure_reason).or(instance.wait_reason),
        );
    }
    for rollout in service.rollouts(caller, FEW).await?.items {
        let paused = (rollout.state == RolloutState::Paused).then(|| "It is paused".to_owned());
        let failed = rollout.failure_reason.filter(|_| rollout.ended_at.is_none_or(|end| end > yesterday));
        note(
            Tone::Warn,
            format!("/rollouts/{}", rollout.id),
            format!("Rollout {}", short(rollout.id)),
            failed.or(paused),
        );
    }
    for sweep in service.sweeps(caller, None, FEW).await?.items {
        note(
            Tone::Warn,
            format!("/sweeps/{}", sweep.id),
            format!("Sweep {}", sweeps::name(&sweep)),
            sweep.pause_reason,
        );
    }
    if service.node_access(caller).sees_nodes() {
        for pool in service.pools(caller).await?.items {
            note(Tone::Warn, "/nodes".into(), format!("Pool {}", pool.name), pool.problem);
        }
        for node in
            service.nodes(caller, ALL.clone()).await?.items.into_iter().filter(|node| node.pool.is_none())
        {
            note(
                Tone::Bad,
                format!("/nodes/{}", node.id),
                format!("Node {}", node.name),
                nodes::problem(&node),
            );
        }
    }
    concerns.sort_by_key(|concern| concern.tone);
    Ok(html! {
        @if concerns.is_empty() { p.notice.good { span { "Nothing needs your attention." } } }
        @else {
            (widgets::card("Needs attention", html! {
                ul.concerns {
                    @for concern in concerns.iter().take(MAX_CONCERNS) {
                        li.(concern.tone.class()) {
                            a href=(concern.path) { (concern.subject) }
                            span { (concern.reason) }
                        }
                    }
                    @if concerns.len() > MAX_CONCERNS { li { "And " (concerns.len() - MAX_CONCERNS) " more" } }
                }
            }))
        }
    })
}
