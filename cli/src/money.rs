//! `cfleet pnl` and `cfleet positions`.

use anyhow::Result;
use cfleet_api_types::{
    AccountPosition, Attribution, Breakdown, BrokerAccount, ProfitQuery, ProfitReport, ProfitRow, Since,
};
use cfleet_types::Name;
use rust_decimal::Decimal;
use serde::Serialize;

use crate::client::Client;
use crate::output::{Output, amount, cell, csv, table, text, time, warn};
use crate::watched_accounts::{NONE_WATCHED, login_of, selected};

/// The top-level commands that report money.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the profit of your watched accounts. Currencies, and live and demo accounts, are never added together
    Pnl {
        /// What each row stands for: bot, account, symbol or day
        #[arg(long, default_value_t = Breakdown::Bot)]
        by: Breakdown,
        /// From when closed trades count: a date such as 2025-01-31, or a duration such as 7d. The default is the
        /// start of the day, and for --by day it is 7d
        #[arg(long, value_name = "WHEN")]
        since: Option<Since>,
        #[command(flatten)]
        flags: ReportFlags,
    },
    /// List the open positions of your watched accounts, with the bot or profile that has opened each
    Positions(ReportFlags),
}

#[derive(clap::Args)]
pub struct ReportFlags {
    /// Report only on the linked account with this number, which need not be watched
    #[arg(long)]
    account: Option<Name>,
    /// Print CSV in place of a table
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

/// A position with its account, as `cfleet positions --json` prints it.
#[derive(Serialize)]
struct Listed<'a> {
    account: &'a BrokerAccount,
    #[serde(flatten)]
    position: &'a AccountPosition,
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Pnl { by, since, flags } => {
                let account = match &flags.account {
                    Some(typed) => Some(login_of(client, typed).await?),
                    None => None,
                };
                let since = since.or("7d".parse().ok().filter(|_| by == Breakdown::Day));
                let report: ProfitReport =
                    client.get("/api/pnl", &ProfitQuery { by: Some(by), since, account }).await?;
                warn(&report.warnings);
                if flags.csv {
                    profit_as_csv(by, &report.rows)
                } else {
                    out.show(&report, format!("{}\n{}", profit_table(by, &report.rows), period(since)))
                }
            }
            Self::Positions(flags) => {
                let accounts = selected(client, flags.account.as_ref()).await?;
                warn(&Vec::from_iter(
                    accounts
                        .iter()
                        .filter_map(|one| Some(format!("Account {}: {}", one.account, one.staleness()?))),
                ));
                let listed = accounts.iter().flat_map(|one| {
                    one.positions.iter().map(|position| Listed { account: &one.account, position })
                });
                let listed = Vec::from_iter(listed);
                if flags.csv {
                    return positions_as_csv(&listed);
                }
                let header = [
                    "ACCOUNT", "KIND", "POSITION", "OPENED", "SYMBOL", "SIDE", "LOTS", "PRICE", "PROFIT",
                    "CURRENCY", "BOT",
                ];
                out.list(
                    &listed,
                    if accounts.is_empty() { NONE_WATCHED } else { "No position is open." },
                    header,
                    position_row,
                )
            }
        }
    }
}

/// Says which closed trades a report of profit counts.
fn period(since: Option<Since>) -> String {
    match since {
        None => "Closed trades count from the start of each account's day.".into(),
        Some(Since::Moment(moment)) => format!("Closed trades count from {moment}."),
        Some(Since::Ago(duration)) => format!("Closed trades count from {duration} ago."),
    }
}

fn kind(row: &ProfitRow) -> String {
    if row.is_live { "live" } else { "demo" }.into()
}

/// Makes a table in which each currency's rows are followed by their total.
fn profit_table(by: Breakdown, rows: &[ProfitRow]) -> String {
    if rows.is_empty() {
        return "No watched account has closed a trade in the period, or has one open. \
                See `cfleet account status`."
            .into();
    }
    let line = |row: &ProfitRow| {
        let [realized, floating, total, costs] =
            [row.realized, row.floating, row.realized.saturating_add(row.floating), row.costs].map(amount);
        let [trades, wins, open] = [row.trades, row.wins, row.open_positions].map(|count| count.to_string());
        [
            row.name.clone(),
            kind(row),
            row.currency.clone(),
            realized,
            floating,
            total,
            costs,
            trades,
            wins,
            open,
        ]
    };
    let header = [
        &by.as_str().to_uppercase(),
        "KIND",
        "CURRENCY",
        "REALIZED",
        "FLOATING",
        "TOTAL",
        "COSTS",
        "TRADES",
        "WINS",
        "OPEN",
    ];
    let mut lines = vec![header.map(str::to_owned)];
    for group in rows.chunk_by(|one, next| (one.is_live, &one.currency) == (next.is_live, &next.currency)) {
        lines.extend(group.iter().map(line));
        let total = group.iter().cloned().reduce(|sum, row| ProfitRow {
            name: "(total)".into(),
            realized: sum.realized.saturating_add(row.realized),
            floating: sum.floating.saturating_add(row.floating),
            costs: sum.costs.saturating_add(row.costs),
            trades: sum.trades + row.trades,
            wins: sum.wins + row.wins,
            open_positions: sum.open_positions + row.open_positions,
            ..sum
        });
        lines.extend(total.filter(|_| group.len() > 1).as_ref().map(line));
    }
    table(lines)
}

fn profit_as_csv(by: Breakdown, rows: &[ProfitRow]) -> Result<()> {
    let header = [
        by.as_str(),
        "kind",
        "currency",
        "realized",
        "floating",
        "costs",
        "trades",
        "wins",
        "open_positions",
    ];
    let line = |row: &ProfitRow| {
        let [realized, floating, costs] =
            [row.realized, row.floating, row.costs].map(|amount| amount.to_string());
        let [trades, wins, open] = [row.trades, row.wins, row.open_positions].map(|count| count.to_string());
        [row.name.clone(), kind(row), row.currency.clone(), realized, floating, costs, trades, wins, open]
    };
    csv(header, rows.iter().map(line))
}

fn position_row(Listed { account, position }: &Listed<'_>) -> [String; 11] {
    [
        account.to_string(),
        account.live_or_demo().into(),
        position.id.0.to_string(),
        time(position.opened_at),
        position.symbol.clone(),
        position.side.to_string(),
        cell(position.lots),
        cell(position.price),
        cell(position.profit.map(amount)),
        account.currency.clone(),
        Attribution::in_words(position.attribution.as_ref()),
    ]
}

fn positions_as_csv(listed: &[Listed<'_>]) -> Result<()> {
    let header = [
        "account",
        "kind",
        "position",
        "opened_at",
        "symbol",
        "side",
        "units",
        "lots",
        "price",
        "stop_loss",
        "take_profit",
        "profit",
        "currency",
        "label",
        "bot",
        "evidence",
    ];
    let number = |value: Option<Decimal>| text(value).unwrap_or_default();
    let line = |Listed { account, position }: &Listed<'_>| {
        [
            account.to_string(),
            account.live_or_demo().into(),
            position.id.0.to_string(),
            position.opened_at.to_rfc3339(),
            position.symbol.clone(),
            position.side.to_string(),
            position.volume.to_string(),
            number(position.lots),
            number(position.price),
            number(position.stop_loss),
            number(position.take_profit),
            number(position.profit),
            account.currency.clone(),
            position.label.clone(),
            Attribution::in_words(position.attribution.as_ref()),
            text(position.attribution.as_ref().map(|owner| owner.evidence)).unwrap_or_default(),
        ]
    };
    csv(header, listed.iter().map(line))
}
