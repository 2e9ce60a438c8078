//! Adds up profit by bot, account, symbol or day.

use std::collections::BTreeMap;

use cfleet_api_types::{
    AccountPosition, Attribution, Breakdown, BrokerAccount, BrokerAccountId, ProfitRow, Since,
};
use cfleet_copy_engine::{Guards, Time};
use cfleet_types::Invalid;
use chrono::{NaiveDate, NaiveTime, TimeDelta};
use rust_decimal::Decimal;
use serde::Deserialize;

const LONGEST_LOOK_BACK: TimeDelta = TimeDelta::days(3660);

/// The closing deals of one account that share a window of time, an owner and a symbol.
#[derive(Debug, Deserialize)]
pub struct Realized {
    pub account: BrokerAccountId,
    /// The place of the window among those that were asked for.
    pub window: usize,
    pub attribution: Option<Attribution>,
    pub symbol: String,
    pub profit: Decimal,
    pub costs: Decimal,
    pub trades: u64,
    pub wins: u64,
}

/// One account's part in a report.
pub struct AccountDays<'a> {
    pub account: &'a BrokerAccount,
    /// Each day's date, with the time from which its deals count.
    pub days: Vec<(NaiveDate, Time)>,
    pub positions: &'a [AccountPosition],
}

/// Returns the date of the day that contains `at`. A day that starts in the evening has the next date.
pub fn date_of(guards: &Guards, at: Time) -> NaiveDate {
    guards.time_zone.local_time(guards.day_around(at).start + TimeDelta::hours(12)).date()
}

/// Returns an account's days from `since` until now. Without `since`, that is the present day.
pub fn days_since(
    guards: &Guards,
    since: Option<Since>,
    now: Time,
) -> Result<Vec<(NaiveDate, Time)>, Invalid> {
    let first = match since {
        None => Some(guards.day_around(now).start),
        Some(Since::Ago(ago)) => TimeDelta::from_std(ago.0).ok().and_then(|ago| now.checked_sub_signed(ago)),
        Some(Since::Moment(moment)) => match moment.whole_day() {
            Some(date) => {
                let noons = [-1, 0, 1]
                    .map(|days| date.and_time(NaiveTime::MIN).and_utc() + TimeDelta::hours(12 + 24 * days));
                noons
                    .into_iter()
                    .find(|noon| date_of(guards, *noon) >= date)
                    .map(|noon| guards.day_around(noon).start)
            }
            None => Some(moment.first_minute().and_utc()),
        },
    };
    let first = first.filter(|first| (now - LONGEST_LOOK_BACK..=now).contains(first));
    let first =
        first.ok_or_else(|| Invalid("since: must lie in the past, and in the last ten years".into()))?;
    let starts = std::iter::successors(Some(first), |start| Some(guards.day_around(*start).end));
    Ok(starts.take_while(|start| *start <= now).map(|start| (date_of(guards, start), start)).collect())
}

/// Adds up the deals and the open positions. The `window` of a sum is the place of its day.
pub fn break_down(by: Breakdown, accounts: &[AccountDays<'_>], sums: &[Realized]) -> Vec<ProfitRow> {
    let mut rows = Rows { by, rows: BTreeMap::new() };
    for AccountDays { account, days, positions } in accounts {
        let Some((today, _)) = days.last() else { continue };
        if by == Breakdown::Account {
            rows.row(account, None, "", *today);
        }
        for sum in sums.iter().filter(|sum| sum.account == account.id) {
            let date = days.get(sum.window).map_or(*today, |(date, _)| *date);
            let row = rows.row(account, sum.attribution.as_ref(), &sum.symbol, date);
            row.realized = row.realized.saturating_add(sum.profit);
            row.costs = row.costs.saturating_add(sum.costs);
            row.trades += sum.trades;
            row.wins += sum.wins;
        }
        for position in *positions {
            let row = rows.row(account, position.attribution.as_ref(), &position.symbol, *today);
            row.floating = row.floating.saturating_add(position.profit.unwrap_or_default());
            row.open_positions += 1;
        }
    }
    rows.rows.into_values().collect()
}

/// The rows of a report, by whether they are of demo accounts, by currency, and by name in lower case.
struct Rows {
    by: Breakdown,
    rows: BTreeMap<(bool, String, String), ProfitRow>,
}

impl Rows {
    fn row(
        &mut self,
        account: &BrokerAccount,
        owner: Option<&Attribution>,
        symbol: &str,
        date: NaiveDate,
    ) -> &mut ProfitRow {
        let name = match self.by {
            Breakdown::Bot => Attribution::in_words(owner),
            Breakdown::Account => account.to_string(),
            Breakdown::Symbol => symbol.to_owned(),
            Breakdown::Day => date.to_string(),
        };
        let owner = owner.filter(|_| self.by == Breakdown::Bot);
        self.rows.entry((!account.is_live, account.currency.clone(), name.to_lowercase())).or_insert_with(
            || ProfitRow {
                name,
                run_id: owner.and_then(|owner| owner.run_id),
                profile_id: owner.and_then(|owner| owner.profile_id),
                currency: account.currency.clone(),
                is_live: account.is_live,
                ..ProfitRow::default()
            },
        )
    }
}

/// Sums up one account's day for a notification. `rows` are its profit by bot.
pub fn day_in_words(date: NaiveDate, account: &BrokerAccount, equity: Decimal, rows: &[ProfitRow]) -> String {
    let realized = rows.iter().fold(Decimal::ZERO, |sum, row| sum.saturating_add(row.realized));
    let trades: u64 = rows.iter().map(|row| row.trades).sum();
    let currency = &account.currency;
    let head = format!(
        "On {date} it realized {:+.2} {currency}. Closed trades: {trades}. Equity is now {:.2}",
        realized.round_dp(2),
        equity.round_dp(2)
    );
    rows.iter().fold(head, |text, row| format!("{text}. {}: {:+.2}", row.name, row.realized.round_dp(2)))
}

#[test]
fn a_date_means_the_accounts_own_day_also_if_that_starts_the_evening_before() {
    let guards = serde_json::from_str(r#"{"dayStart": "17:00", "timeZone": "America/New_York"}"#).unwrap();
    let days = |since: Option<&str>| {
        let days = days_since(
            &guards,
            since.map(|since| since.parse().unwrap()),
            "2025-03-10T21:30:00Z".parse().unwrap(),
        );
        Vec::from_iter(
            days.unwrap().iter().map(|(date, start)| format!("{date} {}", start.format("%d %H:%M"))),
        )
    };
    assert_eq!(days(None), ["2025-03-11 10 21:00"]);
    assert_eq!(
        days(Some("2025-03-09")),
        ["2025-03-09 08 22:00", "2025-03-10 09 21:00", "2025-03-11 10 21:00"]
    );
    assert_eq!(days(Some("2h")), ["2025-03-10 10 19:30", "2025-03-11 10 21:00"]);
}
