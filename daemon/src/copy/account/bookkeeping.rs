//! Keeps a watched account's stored figures current, and sums up each day.

use std::convert::Infallible;
use std::time::Duration;

use cfleet_api_types::Breakdown;
use cfleet_copy_engine::Time;
use cfleet_runtime::lock;
use cfleet_types::{between, one_line};
use chrono::{TimeDelta, Utc};
use rust_decimal::Decimal;
use tokio::time::{sleep, timeout};

use super::Host;
use super::guarding::GuardInput;
use crate::brokers::AccountStatement;
use crate::decide::profit::{AccountDays, break_down, date_of, day_in_words};
use crate::store::{self, DayWindows, Reading};

/// How often the figures are read while nothing happens, unless the connection has so many accounts that their turns
/// come less often. Each reading is a sample of the equity history.
const QUIET_INTERVAL: Duration = Duration::from_secs(58);
/// The guards check the account at least once in this last part of the interval, and one reading then serves both.
const SHARED_STRETCH: Duration = Duration::from_secs(18);
const PAUSE_WHILE_INCOMPLETE: Duration = Duration::from_secs(3);
/// Events come in bursts, and one reading serves all of a burst.
const BURST: Duration = Duration::from_millis(300);
/// A busy account is read no more often than this, which leaves the connection's rate limit to copying.
const LEAST_PAUSE: Duration = Duration::from_secs(1);

impl Host {
    pub(super) async fn keep_books(&self) -> Infallible {
        let mut settings = self.settings.subscribe();
        let mut recent = None;
        loop {
            settings.wait_for(|settings| settings.is_watched).await.ok();
            let pause = match self.read_figures(recent).await {
                Ok(reading) => self.after_reading(&reading).await.unwrap_or_else(|error| {
                    tracing::warn!("cannot sum up an account's deals: {error}");
                    PAUSE_WHILE_INCOMPLETE
                }),
                Err(problem) => {
                    self.context
                        .store
                        .record_failed_reading(self.account.id, Utc::now(), &one_line(&problem))
                        .await
                        .ok();
                    PAUSE_WHILE_INCOMPLETE
                }
            };
            sleep(LEAST_PAUSE).await;
            recent = tokio::select! {
                () = self.changed.notified() => None,
                () = sleep(pause.saturating_sub(LEAST_PAUSE)) => None,
                statement = self.until_routine_reading() => statement,
            };
            if recent.is_none() {
                sleep(BURST).await;
            }
        }
    }

    /// Waits until the figures are to be read although nothing has happened. Returns the guards' statement, if they
    /// have just read one.
    async fn until_routine_reading(&self) -> Option<AccountStatement> {
        sleep(QUIET_INTERVAL - SHARED_STRETCH).await;
        let mut statements = self.statements.subscribe();
        let own_turn = async {
            sleep(SHARED_STRETCH).await;
            let session = self.session.borrow().clone();
            if let Ok(session) = session {
                session.routine_turn().await;
            }
        };
        tokio::select! {
            Ok(statement) = statements.recv() => Some(statement),
            () = own_turn => None,
        }
    }

    async fn read_figures(&self, recent: Option<AccountStatement>) -> Result<Reading, String> {
        let mut session = self.session.subscribe();
        timeout(PAUSE_WHILE_INCOMPLETE, session.wait_for(Result::is_ok)).await.map(drop).ok();
        let session =
            session.borrow().clone().map_err(|problem| format!("The account is not logged in: {problem}"))?;
        let reported = lock(&self.reported_deals).clone();
        let reading = self
            .context
            .figures(&self.account)
            .read(&session, &reported, recent)
            .await
            .map_err(|error| error.to_string())?;
        lock(&self.reported_deals).drain(..reported.len());
        Ok(reading)
    }

    /// Does what needs a complete history, and returns how long the next reading may wait at the most.
    async fn after_reading(&self, reading: &Reading) -> store::Result<Duration> {
        if reading.problem.is_some() {
            return Ok(PAUSE_WHILE_INCOMPLETE);
        }
        let settings = self.settings.borrow().clone();
        let today = settings.guards.day_around(reading.at);
        if let Some(up_to) = settings.guard_state.day.and_then(|day| day.balance_read_at)
            && Some(up_to) <= reading.funds.balance_version
        {
            // After a reset, the day is measured from the balance of that moment.
            let since = today.start.max(settings.guards_reset_at.unwrap_or_default());
            let windows = [DayWindows { account: self.account.id, starts: vec![since], up_to: Some(up_to) }];
            let profit = self.context.store.realized(&windows).await?.iter().map(|sum| sum.profit).sum();
            self.guard_inputs.send(GuardInput::EarlierProfit(up_to, profit)).ok();
        }
        if settings.summarized_until.is_some_and(|until| until < today.start) {
            self.report_day(today.start, reading.funds.equity).await?;
        }
        Ok(between(reading.at, today.end))
    }

    async fn report_day(&self, end: Time, equity: Decimal) -> store::Result<()> {
        let store = &self.context.store;
        let guards = self.settings.borrow().guards.clone();
        let start = guards.day_around(end - TimeDelta::seconds(1)).start;
        let mut sums = store
            .realized(&[DayWindows { account: self.account.id, starts: vec![start, end], up_to: None }])
            .await?;
        sums.retain(|sum| sum.window == 0);
        let date = date_of(&guards, start);
        let day = AccountDays { account: &self.account, days: vec![(date, start)], positions: &[] };
        let summary = day_in_words(date, &self.account, equity, &break_down(Breakdown::Bot, &[day], &sums));
        store.report_day(self.account.id, end, &summary).await
    }
}
