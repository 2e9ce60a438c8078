//! The runs that a filter selects, and the buttons that act on them all.

use cfleet_api_types::{BatchAction, Instance, InstanceFilter, Scope};
use cfleet_types::{InstanceId, Kind};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::ALL;
use crate::console::forms::Form;
use crate::console::view::View;
use crate::decide::access::Need;
use crate::service::{Error, Result};

/// Returns the runs that a selection with this filter acts on, by name.
pub async fn selected_runs(view: &View, filter: InstanceFilter) -> Result<Vec<Instance>> {
    // The link from one run's page names that run by its whole id, and means it even if it is not current.
    let is_one_run =
        filter.search.as_ref().is_some_and(|search| search.as_str().parse::<InstanceId>().is_ok());
    let filter = InstanceFilter { kind: Some(Kind::Run), current: Some(!is_one_run), ..filter };
    let page = view.service.instances(&view.caller, &filter, ALL).await?;
    if page.next.is_some() {
        return Err(Error::Invalid("More than 1,000 runs match; narrow the filter to act on them".into()));
    }
    let mut runs = page.items;
    runs.sort_by_cached_key(|run| run.label().to_lowercase());
    Ok(runs)
}

/// Renders the buttons that act on all the runs which the page's filter selects.
pub async fn buttons(view: &View, filter: &InstanceFilter) -> Result<Markup> {
    if filter.kind == Some(Kind::Backtest) || !view.caller.may(Need::Stop(Scope::Trade)) {
        return Ok(html! {});
    }
    let runs = selected_runs(view, filter.clone()).await?;
    let update = view.link_with(&[("cursor", "")]).replacen("/instances", "/rollouts/new", 1);
    Ok(html! {
        @if !runs.is_empty() {
            div.row {
                span.faint { "The runs that match:" }
                (batch_button(&runs, BatchAction::Stop))
                @if view.caller.may(Scope::Trade) {
                    @for action in [BatchAction::Start, BatchAction::Archive, BatchAction::Unarchive] {
                        (batch_button(&runs, action))
                    }
                    a.button href=(update) { "Update " (runs.len()) }
                    (rollout_form(&runs, json!({"rollback": {}})).button(&format!("Roll back {}", runs.len())))
                }
            }
        }
    })
}

/// Makes a form that shows the plan for a rollout of these runs, and then begins it.
pub fn rollout_form(runs: &[Instance], mut request: Value) -> Form<'static> {
    request["instances"] = Value::from_iter(runs.iter().map(|run| json!(run.id)));
    Form::create("/api/rollouts").with(request).planning_at("/api/rollouts/plan").then("/rollouts/{id}")
}

pub fn verb_and_consequence(action: BatchAction) -> (&'static str, &'static str) {
    match action {
        BatchAction::Stop => ("Stop", "Their positions stay open."),
        BatchAction::Start => ("Start", "They will trade again."),
        BatchAction::Archive => ("Archive", "Nothing starts them while they are archived."),
        BatchAction::Unarchive => ("Unarchive", "They stay stopped."),
    }
}

/// Renders a button that does something to those of the runs that it applies to, after naming them.
fn batch_button(runs: &[Instance], action: BatchAction) -> Markup {
    let chosen = Vec::from_iter(runs.iter().filter(|run| run.can_take(action)));
    let (verb, consequence) = verb_and_consequence(action);
    let names = Vec::from_iter(chosen.iter().map(|run| run.label())).join("\n");
    let form = Form::post("/api/instances/batch")
        .with(json!({"action": action, "instances": Vec::from_iter(chosen.iter().map(|run| run.id))}))
        .confirming(format!("{verb} these runs? {consequence}\n\n{names}"));
    html! { @if !chosen.is_empty() { (form.button(&format!("{verb} {}", chosen.len()))) } }
}
