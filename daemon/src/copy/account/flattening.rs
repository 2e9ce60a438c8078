//! Cancels an account's orders and closes its positions, until nothing is left and nothing could open more.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use cfleet_api_types::FlatteningProgress;
use cfleet_copy_engine::{Answer, Rejection};
use cfleet_runtime::lock;
use cfleet_types::{Backoff, InstanceId, one_line};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::Host;
use crate::decide::flattening::{ClosingCount, ClosingPlan, Traders};
use crate::store::FlatteningOrder;

/// The pause between two passes grows while the broker refuses the same positions.
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(5));
/// An order that a bot sent as it was stopped may not show at once, so the account must stay flat for this long.
const SETTLING_TIME: Duration = Duration::from_secs(1);
/// A bot's positions are closed after it has stopped, or after this time if it does not.
const WAIT_FOR_BOT: Duration = Duration::from_secs(15);
/// Closing does not wait longer than this for Postgres.
const STORE_TIMEOUT: Duration = Duration::from_secs(2);

impl Host {
    /// Carries out the flattenings that are due. A flattening of the whole account stands in for those of its runs.
    pub(super) async fn flatten(&self) -> Infallible {
        let mut settings = self.settings.subscribe();
        let mut unstored = self.has_unstored_lock_out.subscribe();
        // The counts are by run, and outlast the work: a guard begins to close before its flattening is stored.
        let mut counts = HashMap::<Option<InstanceId>, ClosingCount>::new();
        loop {
            let is_unstored = *unstored.borrow_and_update();
            let due = settings.borrow_and_update().flattenings.clone();
            let order_for = |run: Option<InstanceId>| due.iter().find(|order| order.run_id == run);
            let of_account = order_for(None);
            counts.retain(|run, _| order_for(*run).is_some() || run.is_none() && is_unstored);
            for order in &due {
                counts.entry(order.run_id).or_default();
            }
            let work = async {
                match of_account {
                    Some(order) => self.carry_out(order, counts.entry(None).or_default()).await,
                    None if is_unstored => self.close_without_order(counts.entry(None).or_default()).await,
                    None => {
                        let of_runs =
                            counts.iter_mut().filter_map(|(run, count)| Some((order_for(*run)?, count)));
                        join_all(Vec::from_iter(of_runs.map(|(order, count)| self.carry_out(order, count))))
                            .await;
                    }
                }
                std::future::pending().await
            };
            tokio::select! {
                () = work => {}
                _ = async { settings.wait_for(|settings| settings.flattenings != due).await.map(drop) } => {}
                _ = unstored.changed(), if of_account.is_none() => {}
            }
        }
    }

    /// Closes everything on the account, for a lock-out whose flattening has yet to be stored and read back.
    async fn close_without_order(&self, count: &mut ClosingCount) {
        for passes in 0.. {
            if let Ok((_, Some(problem))) | Err(problem) = self.send_closes(None, count).await {
                tracing::warn!("a guard cannot close all positions yet: {problem}");
            }
            sleep(BACKOFF.pause(passes)).await;
        }
    }

    async fn carry_out(&self, order: &FlatteningOrder, count: &mut ClosingCount) {
        let store = &self.context.store;
        let began = Instant::now();
        let mut flat_since = None;
        let mut fruitless_passes = 0;
        let mut is_reopened_from_outside = false;
        loop {
            // What could still trade is read before the account is, so that nothing opens in between unseen.
            let traders = match timeout(STORE_TIMEOUT, store.traders_under(self.token, order.id)).await {
                Ok(Ok(None)) => {
                    // It has ended or is no longer due, and the settings will soon say so.
                    sleep(SETTLING_TIME).await;
                    continue;
                }
                Ok(Ok(traders)) => traders,
                Ok(Err(_)) | Err(_) => None,
            };
            count.closed = count.closed.max(traders.as_ref().map_or(0, |traders| traders.closed));
            let open_before = count.open.clone();
            let is_bot_alive = traders.as_ref().is_none_or(|traders| !traders.runs.is_empty());
            let sent = if order.run_id.is_some() && is_bot_alive && began.elapsed() < WAIT_FOR_BOT {
                Err("Waiting for the bot to stop".into())
            } else {
                self.send_closes(order.run_id, count).await
            };
            let mut obstacle = traders.as_ref().and_then(Traders::obstacle);
            let mut progress = None;
            let mut is_flat = false;
            match sent {
                Err(problem) => obstacle = Some(problem),
                Ok((plan, refusal)) => {
                    is_flat = plan.is_flat();
                    fruitless_passes =
                        if is_flat || plan.positions != open_before { 0 } else { fruitless_passes + 1 };
                    obstacle = refusal.map(|reason| format!("It is tried again: {reason}")).or(obstacle);
                    progress = Some(FlatteningProgress {
                        positions: count.open.len(),
                        orders: plan.orders,
                        closed: count.closed,
                        left_open: plan.left_open,
                    });
                }
            }
            let is_settled = is_flat && traders.is_some() && obstacle.is_none();
            is_reopened_from_outside |= flat_since.is_some() && !count.open.is_empty();
            let outside =
                is_reopened_from_outside.then_some("Something outside cfleet goes on opening positions");
            let obstacle = obstacle.as_deref().or(outside).map(one_line);
            let record = store.record_flattening_progress(
                self.token,
                order.id,
                progress.as_ref(),
                obstacle.as_deref(),
            );
            let is_recorded = matches!(timeout(STORE_TIMEOUT, record).await, Ok(Ok(())));
            if is_recorded
                && is_settled
                && flat_since.is_some_and(|since: Instant| since.elapsed() >= SETTLING_TIME)
            {
                let message = completion_in_words(order, &progress.unwrap_or_default());
                timeout(STORE_TIMEOUT, store.complete_flattening(self.token, order, &message)).await.ok();
            }
            flat_since = flat_since.or(Some(Instant::now())).filter(|_| is_settled);
            sleep(if count.open.is_empty() { SETTLING_TIME } else { BACKOFF.pause(fruitless_passes) }).await;
        }
    }

    /// Reads what is open, and sends a request for each position and order of the account or the run. Returns what it
    /// found, with one of the broker's refusals or another reason why that may not have been all.
    async fn send_closes(
        &self,
        run: Option<InstanceId>,
        count: &mut ClosingCount,
    ) -> Result<(ClosingPlan, Option<String>), String> {
        let session = self
            .session
            .borrow()
            .clone()
            .map_err(|problem| format!("The account is not logged in: {problem}"))?;
        let mut run_trades = None;
        let mut history_problem = None;
        if let Some(run) = run {
            let reading = self
                .context
                .figures(&self.account)
                .read(&session, &[], None)
                .await
                .map_err(|error| error.to_string())?;
            // A late deal can only be a closing one, which says nothing of whose a position is.
            history_problem = reading.problem.filter(|_| !reading.history.lacks_a_deal());
            run_trades = Some(
                self.context
                    .store
                    .trades_of_run(self.account.id, run)
                    .await
                    .map_err(|error| error.to_string())?,
            );
        }
        let snapshot = session.urgent().snapshot(None).await;
        let snapshot = snapshot.map_err(|error| format!("The account cannot be read: {error}"))?;
        let plan = ClosingPlan::of(&snapshot, run_trades.as_ref());
        count.see(&plan.positions);
        let failed_close = lock(&self.failed_close).take().filter(|_| !plan.is_flat());
        let answers =
            join_all(plan.requests.iter().map(|request| session.send(request, self.permit.clone()))).await;
        let refusal = answers.into_iter().find_map(|answer| match answer {
            Answer::Accepted | Answer::Rejected(Rejection::Gone, _) => None,
            Answer::Rejected(_, reason) | Answer::Unknown(reason) => Some(reason),
        });
        Ok((plan, refusal.or(failed_close).or(history_problem)))
    }
}

fn completion_in_words(
    order: &FlatteningOrder,
    FlatteningProgress { closed, left_open, .. }: &FlatteningProgress,
) -> String {
    let Some(run) = &order.run_name else {
        return format!("It is flat, and its bots and copying are stopped. Positions closed: {closed}");
    };
    let rest = if left_open.is_empty() {
        "Nothing else is open".into()
    } else {
        format!("Left open: {}", left_open.join(", "))
    };
    format!("The run {run} is stopped. Its positions closed: {closed}. {rest}")
}
