//! The subcommands of `cfleet account` that are about linked accounts: their figures, their guards and flattening them.

use anyhow::Result;
use cfleet_api_types::{TradingAccount, TradingAccountFilter, WatchSettings};
use cfleet_copy_engine::Guards;
use cfleet_types::Name;
use reqwest::Method;

use crate::client::{Client, segment};
use crate::confirm::Confirmation;
use crate::flatten;
use crate::guards::{LimitFlags, nearest_limit};
use crate::output::{Output, amount, cell, facts, joined, text, time, warn};

const ACCOUNTS: &str = "/api/trading-accounts";

/// The subcommands of `cfleet account` that take a linked account.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Watch a linked account: keep its deals and its equity, and guard it. Reaching a limit flattens the account. For
    /// an account that is watched already, the flags change its guards, and one without a value takes a guard away
    Watch {
        #[command(flatten)]
        which: Which,
        /// Sum up each day in a notification
        #[arg(long, num_args = 0..=1, default_missing_value = "true", require_equals = true)]
        daily_summary: Option<bool>,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten, next_help_heading = "Guards")]
        limits: Box<LimitFlags>,
    },
    /// Stop watching an account, which ends its guards. Its history stays
    Unwatch(Which),
    /// Show the equity, today's profit and the headroom of your watched accounts, or all about one linked account
    #[command(alias = "show")]
    Status {
        /// The number of a linked account
        account: Option<Name>,
    },
    /// Lift a watched account's lock-outs, and measure its losses from its present funds. This restarts nothing
    ResetGuards(Which),
    /// Stop a linked account's bots and copying, cancel its orders, and close all its positions
    Flatten {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        flags: flatten::Flags,
    },
}

#[derive(clap::Args)]
#[group(id = "which_account")]
pub struct Which {
    /// The number of an account that `cfleet copy link` has linked, or the name of a stored account
    account: Name,
}

/// Returns the number or id by which routes know the linked account that the user means.
pub async fn login_of(client: &Client, typed: &Name) -> Result<Name> {
    if typed.as_str().parse::<i64>().is_ok() || typed.as_str().parse::<uuid::Uuid>().is_ok() {
        return Ok(typed.clone());
    }
    Ok(crate::names::find_account(client, typed).await?.number.to_string().parse()?)
}

async fn route_of(client: &Client, typed: &Name) -> Result<String> {
    Ok(format!("{ACCOUNTS}/{}", segment(&login_of(client, typed).await?)))
}

/// Returns one linked account or, without a name, all that are watched.
pub async fn selected(client: &Client, account: Option<&Name>) -> Result<Vec<TradingAccount>> {
    match account {
        Some(typed) => Ok(vec![client.get(&route_of(client, typed).await?, &()).await?]),
        None => client.list(ACCOUNTS, &TradingAccountFilter::default(), usize::MAX).await,
    }
}

pub const NONE_WATCHED: &str = "No account is watched. Link one with `cfleet copy link`, \
    and watch it with `cfleet account watch NUMBER`.";

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Watch { which, daily_summary, confirmation, limits } => {
                let route = route_of(client, &which.account).await?;
                let mut present: TradingAccount = client.get(&route, &()).await?;
                let doubts = limits.doubtful_limits().in_words(&present.account.currency);
                if !doubts.is_empty() {
                    confirmation.ask_on_terminal(&doubts.join(" "))?;
                    // Somebody may have changed another guard while the question was open.
                    present = client.get(&route, &()).await?;
                }
                let old = present.watch.map(|watch| watch.settings()).unwrap_or_default();
                warn(&limits.removals());
                let new = WatchSettings {
                    guards: limits.apply_to(old.guards),
                    daily_summary: daily_summary.unwrap_or(old.daily_summary),
                };
                let account = client.put(&format!("{route}/watch"), &new).await?;
                let account = until_hosted(client, &route, account).await?;
                warn(doubtful_capital(&new.guards, &account).as_slice());
                out.show(&account, in_full(&account))
            }
            Self::Unwatch(Which { account }) => {
                client
                    .execute(Method::DELETE, &format!("{}/watch", route_of(client, &account).await?), &())
                    .await?;
                out.done(format!("Account {account} is not watched, and has no guards of its own."))
            }
            Self::Status { account: Some(typed) } => {
                let account = client.get(&route_of(client, &typed).await?, &()).await?;
                out.show(&account, in_full(&account))
            }
            Self::Status { account: None } => {
                let header = [
                    "ACCOUNT",
                    "KIND",
                    "CURRENCY",
                    "EQUITY",
                    "TODAY",
                    "FLOATING",
                    "POSITIONS",
                    "HEADROOM",
                    "NOTE",
                ];
                out.list(&selected(client, None).await?, NONE_WATCHED, header, row)
            }
            Self::ResetGuards(Which { account }) => {
                let route = route_of(client, &account).await?;
                let reset = client.post(&format!("{route}/reset-guards"), &()).await?;
                let reset = until_hosted(client, &route, reset).await?;
                let note = "Its bots and copying stay as they are. A firm's own limits have not been reset.";
                out.show(&reset, format!("{}\n\n{note}", in_full(&reset)))
            }
            Self::Flatten { which, flags } => {
                flags.flatten(client, login_of(client, &which.account).await?.as_str(), out).await
            }
        }
    }
}

/// Warns of an initial capital that looks mistyped, since that loosens every limit which is a percentage.
fn doubtful_capital(guards: &Guards, account: &TradingAccount) -> Option<String> {
    let (capital, equity) = guards.initial_capital.zip(account.equity)?;
    (capital > equity.saturating_add(equity)).then(|| {
        format!(
            "The initial capital of {} is over twice the equity, and percentages are taken of it",
            amount(capital)
        )
    })
}

/// Gives a new watch a few seconds to take effect, so that its headroom can be shown.
async fn until_hosted(client: &Client, route: &str, mut account: TradingAccount) -> Result<TradingAccount> {
    for _ in 0..20 {
        let is_pending = |watch: &cfleet_api_types::AccountWatch| {
            watch.wait_reason.is_some() || (watch.headroom.is_empty() && watch.guards.needs_equity())
        };
        if !account.watch.as_ref().is_some_and(is_pending) || account.problem.is_some() {
            break;
        }
        tokio::time::sleep(std::time::Duration::from_millis(250)).await;
        account = client.get(route, &()).await?;
    }
    Ok(account)
}

fn note(account: &TradingAccount) -> Option<String> {
    let flattening =
        account.flattenings.first().map(|one| format!("Being flattened. {}", one.status_in_words()));
    let waiting = account.watch.as_ref().and_then(|watch| watch.wait_reason.clone());
    flattening.or(account.lock_out().map(ToString::to_string)).or(account.staleness()).or(waiting)
}

fn row(one: &TradingAccount) -> [String; 9] {
    [
        one.account.to_string(),
        one.account.live_or_demo().into(),
        one.account.currency.clone(),
        cell(one.equity.map(amount)),
        cell(one.today.map(|today| amount(today.total()))),
        cell(one.today.map(|today| amount(today.floating))),
        one.positions.len().to_string(),
        nearest_limit(one.watch.as_ref().map_or(&[], |watch| &watch.headroom)),
        cell(note(one)),
    ]
}

fn in_full(one: &TradingAccount) -> String {
    let TradingAccount { account, balance, equity, today, positions, watch, .. } = one;
    let money = |value: Option<_>| value.map(|value| format!("{} {}", amount(value), account.currency));
    let mut all = vec![
        (
            "Account",
            Some(format!("{account} ({}) at {}", account.live_or_demo(), cell(account.broker.as_ref()))),
        ),
        ("Balance", money(*balance)),
        ("Equity", money(*equity)),
        ("Realized", today.map(|today| format!("{} since {}", amount(today.realized), time(today.since)))),
        ("Floating", today.map(|today| format!("{} in {} open", amount(today.floating), positions.len()))),
        ("Bots", joined(&one.bots)),
        (
            "Copies from",
            joined(&one.copied_by)
                .map(|profiles| format!("{profiles}; `cfleet copy status` has their guards")),
        ),
        ("Stale", one.staleness()),
        ("Guards", text(one.lock_out())),
    ];
    all.extend(one.flattenings.iter().map(|one| ("Flattening", Some(one.status_in_words()))));
    let Some(watch) = watch else { return facts(all.into_iter().chain([("Watched", Some("no".into()))])) };
    all.extend([("Watched by", text(watch.host.as_ref())), ("Waiting", watch.wait_reason.clone())]);
    all.extend(watch.headroom.iter().map(|headroom| {
        (
            "Headroom",
            Some(format!(
                "{} to the {} of {}",
                amount(headroom.amount),
                headroom.guard.in_words(),
                amount(headroom.level)
            )),
        )
    }));
    let guards = &watch.guards;
    all.push((
        "Flat during",
        guards.flat_during.as_ref().map(|times| format!("{times} in {}", guards.time_zone)),
    ));
    all.push(("Day starts", Some(format!("{} in {}", guards.day_start, guards.time_zone))));
    all.push(("Daily summary", watch.daily_summary.then(|| "yes".into())));
    guards.in_words(&account.currency).into_iter().fold(facts(all), |text, line| format!("{text}\n{line}"))
}
