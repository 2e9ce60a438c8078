//! The page that updates the runs which a filter selects.

use axum::response::Response;
use cfleet_api_types::{Instance, Scope};
use cfleet_ctrader_cli::Parameters;
use maud::html;
use serde_json::json;

use super::linked::Linked;
use super::parameters::Declared;
use super::selection::{rollout_form, selected_runs};
use super::start_fields::{self, Library};
use super::{bots, start};
use crate::console::layout::{Content, Section};
use crate::console::view::View;
use crate::console::widgets::card;

pub async fn page(view: View) -> Response {
    let content = async {
        let mut runs = selected_runs(&view, view.query()?).await?;
        let ticked = view.query_fields("run");
        runs.retain(|run| ticked.is_empty() || ticked.contains(&run.id.to_string()));
        let linked = Linked::with_trends(&view).await?;
        let chosen_cbot = start::chosen_cbot(&view).await?;
        let present_cbot = shared(&runs, |run| Some(run.cbot.as_ref()?.id));
        let library = Library {
            cbots: start::cbots(&view).await?.into_iter().map(|(_, choice)| choice).collect(),
            accounts: start::accounts(&view).await?,
            chosen_cbot,
            declared: Declared {
                present: shared_parameters(&runs),
                // A version that has been deleted declares nothing.
                ..Declared::read(&view, chosen_cbot.or(present_cbot)).await.unwrap_or_default()
            },
        };
        let form = rollout_form(&runs, json!({})).fields("Update", start_fields::update(&library));
        let body = html! {
            (card("The selected runs", bots::rows(&runs, &linked, false, html! { "No run is selected." })))
            @if view.caller.may(Scope::Trade) && !runs.is_empty() {
                (card("What to change", form))
            }
        };
        Ok(Content::new("Update", body))
    };
    view.page(Section::Rollouts, content.await).await
}

/// Returns the value that all of the runs have, if they agree.
fn shared<T: PartialEq>(runs: &[Instance], value: impl Fn(&Instance) -> Option<T>) -> Option<T> {
    let first = value(runs.first()?);
    runs.iter().all(|run| value(run) == first).then_some(first)?
}

fn shared_parameters(runs: &[Instance]) -> Parameters {
    let of_first = runs.first().and_then(|run| run.parameters.clone()).unwrap_or_default();
    let is_shared =
        |name: &_| shared(runs, |run| Some(run.parameters.as_ref()?.find(name)?.1.to_owned())).is_some();
    let mut parameters = Parameters::default();
    parameters.extend(of_first.into_iter().filter(|(name, _)| is_shared(name)));
    parameters
}
