//! The first page, which shows what needs attention and then what is running.

use axum::response::Response;
use cfleet_api_types::{Instance, InstanceFilter, PageQuery, RolloutState, State, SweepState};
use cfleet_copy_engine::Mode;
use cfleet_types::Kind;
use chrono::{TimeDelta, Utc};
use maud::{Markup, html};

use super::{ALL, instances, nodes, profiles, sweeps};
use crate::console::layout::{Content, Section};
use crate::console::view::{Refresh, View};
use crate::console::widgets::{Tone, card, short, text, tiles};
use crate::service::Result;

const FEW: &PageQuery = &PageQuery { limit: Some(8), cursor: None };
const SOME: &PageQuery = &PageQuery { limit: Some(50), cursor: None };
const MAX_CONCERNS: usize = 12;

/// One line of the list of what needs attention.
struct Concern {
    tone: Tone,
    path: String,
    subject: String,
    reason: String,
}

pub async fn page(view: View) -> Response {
    let content = async {
        let (attention, counts, runs, latest) = tokio::join!(
            view.part("attention", Refresh::Live, attention(&view)),
            view.part("counts", Refresh::Live, counts(&view)),
            view.part("runs", Refresh::Live, runs(&view)),
            view.part("latest", Refresh::Live, latest(&view)),
        );
        Ok(Content::new("Overview", html! { (attention) (counts) (runs) (latest) })
            .with_actions(instances::start_buttons(&view)))
    };
    view.page(Section::Overview, content.await).await
}

async fn find(
    view: &View,
    kind: Option<Kind>,
    state: Option<State>,
    page: &PageQuery,
) -> Result<Vec<Instance>> {
    Ok(view
        .service
        .instances(&view.caller, &InstanceFilter { kind, state, ..Default::default() }, page)
        .await?
        .items)
}

async fn attention(view: &View) -> Result<Markup> {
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
        for node in service.nodes(caller, ALL.clone()).await?.items {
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
            (card("Needs attention", html! {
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

async fn counts(view: &View) -> Result<Markup> {
    let View { service, caller, .. } = view;
    let runs = find(view, Some(Kind::Run), Some(State::Running), ALL).await?;
    let sweeps = service
        .sweeps(caller, None, FEW)
        .await?
        .items
        .into_iter()
        .filter(|sweep| sweep.state == SweepState::Running);
    let copying = service
        .profiles(caller, ALL)
        .await?
        .items
        .into_iter()
        .filter(|profile| profile.state == Mode::Running);
    let mut counts = vec![
        ("Live runs", text(runs.len())),
        ("Profiles copying", text(copying.count())),
        ("Sweeps running", text(sweeps.count())),
    ];
    if caller.is_admin() {
        let status = service.status(caller).await?;
        counts.push(("Queued in the cluster", text(status.instances.queued)));
        counts.extend(status.nodes.map(|nodes| {
            (
                "Slots in use",
                html! { (nodes.used_slots) small { " of " (nodes.used_slots + nodes.free_slots) } },
            )
        }));
    }
    Ok(tiles(counts))
}

async fn runs(view: &View) -> Result<Markup> {
    let runs = find(view, Some(Kind::Run), Some(State::Running), SOME).await?;
    Ok(card("Live runs", instances::rows(&runs, html! { "No cBot is trading." })))
}

async fn latest(view: &View) -> Result<Markup> {
    let first_steps = html! {
        "No backtests yet. "
        a href="/accounts" { "Store an account" }
        ", "
        a href="/cbots" { "upload a cBot" }
        ", and "
        a href="/instances/new" { "backtest it" } "."
    };
    Ok(card(
        "Latest backtests",
        instances::rows(&find(view, Some(Kind::Backtest), None, FEW).await?, first_steps),
    ))
}
