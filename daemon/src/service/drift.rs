//! A run beside its backtest.

use std::collections::BTreeMap;
use std::time::Duration;

use cfleet_api_types::{
    Drift, DriftBacktest, DriftQuery, DriftTrade, NewDrift, NewInstance, Scope, State, TradingAccount,
};
use cfleet_copy_engine::Side;
use cfleet_ctrader_cli::{DataMode, Moment, Trade};
use cfleet_types::{InstanceId, Kind, Window};
use chrono::TimeDelta;
use rust_decimal::Decimal;

use super::{Caller, Error, Freshness, Result, Service};
use crate::decide::drift::{Matching, backtest_periods, profit_curve};
use crate::store::{PageCursor, StoredRun};

/// Only this many of the latest revisions are tested.
const MAX_BACKTESTS: usize = 20;
/// Only this many of the latest live trades are compared.
const MAX_TRADES: usize = 20_000;
const DEFAULT_TOLERANCE: Duration = Duration::from_secs(120);
const LONGEST_TOLERANCE: Duration = Duration::from_secs(24 * 3600);

impl Service {
    /// Queues a backtest of each of the run's revisions, over the time in which it was live. They have the run's
    /// secret parameters, so this needs the right to trade.
    pub async fn begin_drift(&self, caller: &Caller, id: InstanceId, request: NewDrift) -> Result<Drift> {
        let caller = &caller.with_latest_version();
        let label = self.instance(caller, id).await?.label();
        self.permit(caller, Scope::Trade, format!("Compare the run {label} with its backtest")).await?;
        let run = self.stored_run(caller, id).await?;
        let account = self.account_for_drift(caller, &run, Freshness::Current).await?;
        let known_from =
            account.history_from.ok_or_else(|| Error::Conflict(account.staleness().unwrap_or_default()))?;
        let periods = backtest_periods(&self.store.live_periods(id).await?, known_from);
        let login = run.definition.cbot.as_ref().map(|cbot| cbot.account_id);
        let mut requests = Vec::new();
        for (revision, period) in &periods[periods.len().saturating_sub(MAX_BACKTESTS)..] {
            let definition = self.store.definition_in(&run, *revision).await?;
            let Some(definition) =
                definition.filter(|one| one.cbot.as_ref().map(|cbot| cbot.account_id) == login)
            else {
                continue;
            };
            if let Some(cbot) = &definition.cbot {
                self.check_not_deleted(caller, cbot, &format!("revision {revision}")).await?;
            }
            let NewInstance {
                cbot,
                account: login,
                tag,
                symbol,
                period: bars,
                parameters,
                secret_parameters,
                full_access,
                env,
                memory_mib,
                ..
            } = definition.to_request()?;
            let backtest = NewInstance {
                name: format!("drift of {}, revision {revision}", cfleet_types::shortened(&run.label(), 80))
                    .parse()
                    .ok(),
                cbot,
                account: login,
                tag,
                symbol,
                period: bars,
                parameters,
                secret_parameters,
                full_access,
                env,
                memory_mib,
                from: Some(Moment::at(period.start.naive_utc())),
                to: Some(Moment::at(period.end.naive_utc())),
                data_mode: request.data_mode.or(Some(DataMode::Ticks)),
                balance: self
                    .store
                    .balance_at(account.account.id, period.start)
                    .await?
                    .map(|balance| balance.round())
                    .filter(|balance| *balance > Decimal::ZERO),
                commission: request.commission,
                commission_type: request.commission_type,
                unchecked: Some(true),
                ..NewInstance::of_kind(Kind::Backtest)
            };
            requests.push((*revision, period.clone(), backtest));
        }
        if requests.is_empty() {
            return Err(Error::Conflict(
                "The run has not been live across a whole minute in the time for which deals are stored"
                    .into(),
            ));
        }
        let mut backtests = Vec::new();
        for (revision, period, request) in requests {
            let backtest =
                self.audited_apart(caller, self.submit(&caller.with_all_scopes(), request, None)).await?;
            backtests.push(DriftBacktest {
                id: backtest.id,
                revision,
                starts_at: period.start,
                ends_at: period.end,
                state: backtest.state,
                failure_reason: None,
            });
        }
        self.store.set_drift_backtests(id, &backtests).await?;
        self.drift(caller, id, &DriftQuery::default()).await
    }

    /// Compares the run with the backtests that were last queued for that.
    pub async fn drift(&self, caller: &Caller, id: InstanceId, query: &DriftQuery) -> Result<Drift> {
        let tolerance = query.within.map_or(DEFAULT_TOLERANCE, |within| within.0);
        if tolerance > LONGEST_TOLERANCE {
            return Err(Error::Invalid("within: must be at most a day".into()));
        }
        let run = self.stored_run(caller, id).await?;
        let backtests = self.store.drift_backtests(id).await?;
        let whole =
            backtests.first().zip(backtests.last()).map(|(first, last)| first.starts_at..last.ends_at);
        let whole = whole.ok_or_else(|| {
            Error::NotFound("The run has not been compared with a backtest; see `cfleet drift`".into())
        })?;
        let account = self.account_for_drift(caller, &run, Freshness::Stored).await?;
        let currency = account.account.currency.clone();
        let mut drift = Drift {
            backtests,
            currency,
            trades: Vec::new(),
            live_curve: Vec::new(),
            backtest_curve: Vec::new(),
            warnings: Vec::new(),
        };
        if drift.backtests.iter().any(|backtest| backtest.state != State::Completed) {
            return Ok(drift);
        }
        let mut tested = Vec::new();
        for backtest in &drift.backtests {
            let instance = self.instance(caller, backtest.id).await?;
            let symbol = instance.cbot.map(|cbot| cbot.symbol.to_string()).unwrap_or_default();
            if let Some(other) =
                instance.summary.and_then(|summary| summary.currency).filter(|other| *other != drift.currency)
            {
                drift
                    .warnings
                    .push(format!("The profits of revision {}'s backtest are in {other}", backtest.revision));
            }
            tested.extend(
                self.performance(caller, backtest.id)
                    .await?
                    .trades
                    .into_iter()
                    .map(|trade| tested_trade(trade, &symbol)),
            );
        }
        let (mut live, pips) = self.live_trades(&run, &account, &whole, &mut drift.warnings).await?;
        live.retain(|trade| {
            drift.backtests.iter().any(|one| (one.starts_at..one.ends_at).contains(&trade.opened_at))
        });
        let curve = |trades: &[DriftTrade]| {
            profit_curve(trades.iter().filter_map(|trade| trade.closed_at.zip(trade.profit)), &whole)
        };
        drift.live_curve = curve(&live);
        drift.backtest_curve = curve(&tested);
        let uptime = Vec::from_iter(self.store.live_periods(id).await?.into_iter().map(|(_, period)| period));
        if uptime.first().is_some_and(|first| first.start < whole.start) {
            drift
                .warnings
                .push(format!("The run's time before {} is not compared", whole.start.format("%F %R UTC")));
        }
        let tolerance = TimeDelta::from_std(tolerance).unwrap_or_default();
        drift.trades = Matching { tolerance, uptime: &uptime, pips: &pips }.compare(live, tested);
        Ok(drift)
    }

    async fn account_for_drift(
        &self,
        caller: &Caller,
        run: &StoredRun,
        freshness: Freshness,
    ) -> Result<TradingAccount> {
        let cbot = run
            .definition
            .cbot
            .as_ref()
            .ok_or_else(|| Error::Conflict("Only a cBot has a backtest".into()))?;
        let account = self.trading_account_of(caller, cbot, freshness).await?;
        account.ok_or_else(|| {
            Error::Conflict(format!(
                "Account {} is not linked, so its trades are not known; see `cfleet copy link`",
                cbot.account
            ))
        })
    }

    /// Returns the run's trades as they stood at the end of `period`, and the size of a pip for their symbols.
    async fn live_trades(
        &self,
        run: &StoredRun,
        account: &TradingAccount,
        period: &Window,
        warnings: &mut Vec<String>,
    ) -> Result<(Vec<DriftTrade>, BTreeMap<String, Decimal>)> {
        let closed = self
            .store
            .closed_trades(
                account.account.id,
                Some(run.id),
                PageCursor { before: i64::MAX, limit: MAX_TRADES },
            )
            .await?;
        if closed.next.is_some() {
            warnings.push(format!("Only the latest {MAX_TRADES} live trades are compared"));
        }
        let pips =
            closed.items.iter().filter_map(|trade| Some((trade.symbol.to_uppercase(), trade.pip?))).collect();
        let closed = closed.items.into_iter().filter_map(|trade| {
            let is_closed = trade.closed_at <= period.end;
            Some(DriftTrade {
                symbol: trade.symbol,
                side: trade.side,
                lots: trade.lots,
                opened_at: trade.opened_at?,
                entry_price: trade.entry_price,
                closed_at: is_closed.then_some(trade.closed_at),
                close_price: trade.close_price.filter(|_| is_closed),
                profit: is_closed.then_some(trade.profit),
            })
        });
        let label = run.label();
        let own = account
            .positions
            .iter()
            .filter(|one| one.attribution.as_ref().is_some_and(|owner| owner.is_of_run(run.id, &label)));
        let open = own.map(|position| DriftTrade {
            symbol: position.symbol.clone(),
            side: position.side,
            lots: position.lots,
            opened_at: position.opened_at,
            entry_price: position.price,
            closed_at: None,
            close_price: None,
            profit: None,
        });
        Ok((closed.chain(open).collect(), pips))
    }
}

fn tested_trade(trade: Trade, chart_symbol: &str) -> DriftTrade {
    DriftTrade {
        symbol: trade.symbol.unwrap_or_else(|| chart_symbol.to_owned()),
        side: if trade.direction.eq_ignore_ascii_case("buy") { Side::Buy } else { Side::Sell },
        lots: trade.quantity,
        opened_at: trade.entry_time,
        entry_price: trade.entry_price,
        closed_at: Some(trade.close_time),
        close_price: trade.close_price,
        profit: Some(trade.net.round_dp(8)),
    }
}
