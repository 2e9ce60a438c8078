//! The list of rollouts, and the page of one.

use axum::response::Response;
use cfleet_api_types::{Rollout, RolloutState, RolloutStep, Scope, StepState};
use cfleet_runtime::http::Path;
use maud::{Markup, html};

use crate::console::forms::Form;
use crate::console::layout::{Content, Section};
use crate::console::view::{Refresh, View};
use crate::console::widgets::{
    Column, Tone, ago, badge, card, facts, link, meter, notice, or_dash, second_line, short, table, text,
    time,
};

use crate::decide::access::Need;

pub async fn list(view: View) -> Response {
    let row = |rollout: Rollout| {
        [
            html! {
                (link(format!("/rollouts/{}", rollout.id), short(rollout.id)))
                (second_line(Some(format!("{} by {}", rollout.cause, rollout.author))))
            },
            html! { (status_badge(&rollout)) (second_line(rollout.failure_reason.as_ref())) },
            progress(&rollout),
            ago(rollout.created_at),
        ]
    };
    let list = async {
        let page = view.service.rollouts(&view.caller, &view.paging()?).await?;
        let columns = [
            Column::text("Rollout"),
            Column::text("State"),
            Column::text("Runs"),
            Column::text("Began").hidden_on_phones(),
        ];
        let if_empty = html! {
            "No run has been updated yet. Select some among the " a href="/instances?kind=run" { "instances" } "."
        };
        let rows = table(columns, page.items, if_empty, row);
        Ok(html! { section.card { (rows) (view.next_page_link(page.next.as_deref())) } })
    };
    view.page(Section::Rollouts, Ok(Content::new("Rollouts", view.part("list", Refresh::Live, list).await)))
        .await
}

pub async fn one(view: View, Path(id): Path<String>) -> Response {
    let content = async {
        let rollout = &view.service.rollout(&view.caller, id.parse()?).await?;
        let refresh = Refresh::until(rollout.state.has_ended());
        let columns = [Column::text("Run"), Column::text("State"), Column::number("Revision")];
        let body = html! {
            (notice(Tone::Bad, rollout.failure_reason.as_ref()))
            section.card {
                (facts([
                    ("State", Some(status_badge(rollout))),
                    ("Runs", Some(progress(rollout))),
                    ("Kind", Some(text(rollout.cause))),
                    ("Author", Some(text(&rollout.author))),
                    ("Began", Some(time(rollout.created_at))),
                ]))
            }
            (card("Runs", table(columns, &rollout.steps, "It changes no run.", step)))
        };
        let actions = view.rendered_part("actions", refresh, actions(&view, rollout)).await;
        Ok(Content::new(
            format!("Rollout {}", short(rollout.id)),
            view.rendered_part("standing", refresh, body).await,
        )
        .with_actions(actions))
    };
    view.page(Section::Rollouts, content.await).await
}

fn actions(view: &View, rollout: &Rollout) -> Markup {
    let post_action = |action| Form::post(format!("/api/rollouts/{}/{action}", rollout.id));
    let cancel =
        post_action("cancel").confirming("Cancel this rollout? Each run keeps the revision that it has now.");
    html! {
        @if view.caller.may(Scope::Trade) && rollout.state == RolloutState::Paused {
            (post_action("resume").button("Resume"))
        }
        @if view.caller.may(Need::Stop(Scope::Trade)) && !rollout.state.has_ended() {
            @if rollout.state == RolloutState::Running { (post_action("pause").button("Pause")) }
            (cancel.button("Cancel rollout"))
        }
    }
}

fn step(step: &RolloutStep) -> [Markup; 3] {
    let tone = match step.state {
        StepState::Failed => Tone::Bad,
        _ if step.is_rollback => Tone::Warn,
        StepState::Done => Tone::Good,
        StepState::Preparing | StepState::Verifying => Tone::Busy,
        StepState::Waiting | StepState::Skipped => Tone::Plain,
    };
    [
        link(format!("/instances/{}", step.instance_id), &step.name),
        html! { (badge(tone, step.state_in_words())) (second_line(step.note.as_ref())) },
        or_dash(step.revision),
    ]
}

fn status_badge(rollout: &Rollout) -> Markup {
    let tone = match rollout.state {
        RolloutState::Running => Tone::Busy,
        RolloutState::Paused => Tone::Warn,
        RolloutState::RollingBack | RolloutState::RolledBack => Tone::Bad,
        RolloutState::Completed => Tone::Good,
        RolloutState::Cancelled => Tone::Plain,
    };
    badge(tone, rollout.state.in_words())
}

fn progress(rollout: &Rollout) -> Markup {
    let done = rollout.finished_steps();
    let all = rollout.steps.len();
    meter(done as i64, all as i64, format!("{done} of {all}"))
}
