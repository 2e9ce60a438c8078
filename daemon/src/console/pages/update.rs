//! The page that updates the runs which a filter selects.

use axum::response::Response;
use cfleet_api_types::Scope;
use maud::html;
use serde_json::json;

use super::selection::{rollout_form, selected_runs};
use super::start_fields::{self, Library};
use super::{instances, start};
use crate::console::layout::{Content, Section};
use crate::console::view::View;
use crate::console::widgets::card;

pub async fn page(view: View) -> Response {
    let content = async {
        let runs = selected_runs(&view, view.query()?).await?;
        let library = Library {
            cbots: start::cbots(&view).await?,
            accounts: start::accounts(&view).await?,
            chosen_cbot: None,
        };
        let form = rollout_form(&runs, json!({})).fields("Update", start_fields::update(&library));
        let body = html! {
            (card("The selected runs", instances::rows(&runs, html! { "No run is selected." })))
            @if view.caller.may(Scope::Trade) && !runs.is_empty() {
                (card("What to change", form))
            }
        };
        Ok(Content::new("Update", body))
    };
    view.page(Section::Rollouts, content.await).await
}
