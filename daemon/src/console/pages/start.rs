//! The forms that start a backtest, a run or a sweep.

use axum::response::Response;
use cfleet_api_types::{Account, OnNodeLoss};
use cfleet_ctrader_cli::DataMode;
use cfleet_sweep::Metric;
use cfleet_types::{Kind, Name};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::ALL;
use crate::console::forms::{Choice, Field, Form, InputKind, choice, field};
use crate::console::layout::{Content, Section};
use crate::console::view::View;
use crate::console::widgets::{empty, metric_name};
use crate::service::Result;

/// What the link to a form has chosen in advance.
#[derive(Deserialize)]
struct FormQuery {
    kind: Option<Kind>,
    cbot: Option<Name>,
}

pub async fn instance(view: View) -> Response {
    let content = async {
        let kind = view.query::<FormQuery>()?.kind.unwrap_or(Kind::Backtest);
        let form = Form::create("/api/instances").with(json!({"kind": kind})).then("/instances/{id}");
        let body = with_library(&view, "", |library| {
            let common = html! {
                (library)
                (field("symbol", "Symbol", InputKind::Text).example("EURUSD"))
                (field("period", "Period", InputKind::Text).example("h1"))
                (if kind == Kind::Run { run_name() } else {
                    field("name", "Name", InputKind::Text).hint("Optional")
                })
                (field("parameters", "Parameters", InputKind::Pairs)
                    .example("Fast=12")
                    .hint("One on each line. They override the file's"))
                (field("secretParameters", "Secret parameters", InputKind::List)
                    .example("ApiKey")
                    .hint("Their values are masked in the log"))
                (field("unchecked", "Skip the check of the parameters", InputKind::Flag))
            };
            match kind {
                Kind::Backtest => form.fields("Start the backtest", html! { (common) (backtest("")) }),
                Kind::Run => form
                    .confirming("{cbot} will trade on the account {account}. Start it?")
                    .fields("Start trading", html! { (common) (run()) }),
            }
        });
        Ok(Content::new(format!("New {kind}"), body.await?))
    };
    view.page(Section::Instances, content.await).await
}

pub fn run_name() -> Field<'static> {
    field("name", "Name", InputKind::Text).required().hint("No two unfinished runs share one")
}

pub async fn sweep(view: View) -> Response {
    let content = async {
        let form = Form::create("/api/sweeps")
            .with(json!({"backtest": {"kind": Kind::Backtest}}))
            .then("/sweeps/{id}");
        let body = with_library(&view, "backtest.", |library| {
            let fields = html! {
                (library)
                (field("symbols", "Symbols", InputKind::List).example("EURUSD, GBPUSD"))
                (field("periods", "Periods", InputKind::List).example("h1"))
                (field("name", "Name", InputKind::Text).hint("Optional"))
                (field("vary", "Parameters to vary", InputKind::Pairs)
                    .example("Fast=5..50:5\nMode=Trend,Reverse")
                    .hint("One on each line: a range with its step, or a list"))
                (backtest("backtest."))
                h3 { "Ranking" }
                (choice("rank", "Rank by", metric_choices()))
                (field("filter", "Keep only", InputKind::Text).example("trades>=30,drawdown<20"))
                (field("sample.size", "Sample", InputKind::Integer).hint("Optional: try only this many points"))
                (field("walkForward.train", "Walk forward: train on", InputKind::Text)
                    .example("3mo")
                    .hint("Optional"))
                (field("walkForward.test", "Then test on", InputKind::Text).example("1mo"))
            };
            form.fields("Start the sweep", fields)
        });
        Ok(Content::new("New sweep", body.await?))
    };
    view.page(Section::Sweeps, content.await).await
}

/// Gives `form` the fields that choose a cBot, an account and a file, or says which of those is missing.
async fn with_library(view: &View, prefix: &str, form: impl FnOnce(Markup) -> Markup) -> Result<Markup> {
    let mut cbots = view.service.cbots(&view.caller, ALL).await?.items;
    let accounts = accounts(view).await?;
    cbots.sort_by_key(|cbot| cbot.name.as_str().to_lowercase());
    cbots.dedup_by_key(|cbot| cbot.name.as_str().to_lowercase());
    let name = |field| format!("{prefix}{field}");
    let library = html! {
        (choice(&name("cbot"), "cBot", cbots.iter().map(|cbot| Choice::plain(&cbot.name)))
            .value(view.query::<FormQuery>()?.cbot))
        (choice(&name("account"), "Account", accounts.clone()))
        (field(&name("cbotset"), "Parameter file", InputKind::File(".cbotset"))
            .hint("Optional. It can give the symbol and period too"))
    };
    Ok(html! {
        section.card {
            @if cbots.is_empty() { (empty(html! { "First " a href="/cbots" { "upload a cBot" } "." })) }
            @else if accounts.is_empty() {
                (empty(html! {
                    "First "
                    a href="/accounts" { "store an account" }
                    ". cTrader logs in to one even for a backtest."
                }))
            }
            @else { (form(library)) }
        }
    })
}

/// Returns a choice for each of the caller's stored accounts.
pub async fn accounts(view: &View) -> Result<Vec<Choice>> {
    let accounts = view.service.accounts(&view.caller, ALL).await?.items;
    let to_choice = |account: Account| {
        Choice::new(account.id, format!("{} · {}", account.number, account.name.unwrap_or(account.ctid)))
    };
    Ok(accounts.into_iter().map(to_choice).collect())
}

/// Returns a choice for each metric that a sweep can be ranked by.
pub fn metric_choices() -> impl Iterator<Item = Choice> {
    Metric::ALL.iter().map(|metric| Choice::new(metric, metric_name(*metric)))
}

fn backtest(prefix: &str) -> Markup {
    let name = |field| format!("{prefix}{field}");
    let modes = [
        Choice::new("", "One-minute bars, or ticks if the period needs them"),
        Choice::new(DataMode::Ticks, "Ticks"),
        Choice::new(DataMode::Open, "Opening prices"),
    ];
    html! {
        h3 { "Backtest" }
        (field(&name("from"), "From", InputKind::Date).required())
        (field(&name("to"), "To", InputKind::Date).required())
        (choice(&name("dataMode"), "Data", modes))
        (field(&name("balance"), "Balance", InputKind::Decimal).example("10000"))
        (field(&name("commission"), "Commission", InputKind::Decimal).hint("In USD for each million"))
        (field(&name("spread"), "Spread", InputKind::Decimal).hint("In pips"))
    }
}

pub fn run() -> Markup {
    let on_node_loss = OnNodeLoss::ALL.iter().map(|policy| match policy {
        OnNodeLoss::Fail => Choice::new(policy, "It fails, and waits for me"),
        OnNodeLoss::Failover => Choice::new(policy, "It moves to another"),
    });
    html! {
        h3 { "When things go wrong" }
        (choice("onNodeLoss", "If its node is lost", on_node_loss))
        (field("restart.limit", "Restarts after crashes", InputKind::Integer).hint("The most in a row"))
        (field("restart.whenUnhealthy", "Also when it cannot trade", InputKind::Flag)
            .hint("Needs a number of restarts"))
    }
}
