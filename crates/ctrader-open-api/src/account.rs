//! One trading account, logged in on a connection.

use std::sync::Arc;

use cfleet_copy_engine::{Answer, Input, PositionId, Query, ReadRequest, Request, Snapshot, Time, TraderId};
use cfleet_types::{Secret, one_line};
use chrono::{TimeDelta, Utc};
use tokio::sync::mpsc;

use crate::rate_limiter::Priority;
use crate::session::{Notice, Session};
use crate::wire::{self, AccessRights, AccountType, Payload};
use crate::{Connection, Error, Permit, Result, orders, translate};

/// How far a history window reaches into the future, in case the broker's clock is ahead.
pub(crate) const CLOCK_ALLOWANCE: TimeDelta = TimeDelta::hours(1);

const NETTED: &str =
    "it is netted: its trades in one symbol merge into one position, which cannot be copied trade by trade";

/// What is stored about an account when it is linked.
#[derive(Debug, Clone)]
pub struct Description {
    /// The broker's name, if it gives one.
    pub broker: Option<String>,
    /// The deposit currency. It is empty if the broker does not list it.
    pub currency: String,
    /// Why it cannot be copied from or to, if that is so.
    pub unsupported_reason: Option<&'static str>,
    /// Whether it has full access and is not a limited-risk account, so that it can be a destination.
    pub can_trade: bool,
}

/// A logged-in account. It stops working when its connection breaks, and must then log in again.
#[derive(Clone)]
pub struct Account {
    pub(crate) id: TraderId,
    pub(crate) session: Arc<Session>,
    /// Whether its reads go ahead of other requests, as closes do.
    is_urgent: bool,
}

impl Account {
    /// Logs in with an access token. Every later event arrives on the channel, which closes when the account must log
    /// in again.
    pub async fn log_in(
        connection: &Connection,
        id: TraderId,
        token: &Secret,
    ) -> Result<(Self, mpsc::UnboundedReceiver<Notice>)> {
        let session = connection.session().await?;
        let notices = session.subscribe(id);
        let login =
            wire::AccountAuthReq { ctid_trader_account_id: id.0, access_token: token.expose().to_owned() };
        match session.ask::<wire::AccountAuthRes>(Priority::Protect, &login).await {
            Err(error) if !error.is(&["ALREADY_LOGGED_IN"]) => Err(error),
            _ => Ok((Self { id, session, is_urgent: false }, notices)),
        }
    }

    /// Returns the same account for reads that a close is waiting for. They go ahead of other requests.
    pub fn urgent(&self) -> Self {
        Self { is_urgent: true, ..self.clone() }
    }

    /// Waits until the account may be read although nothing has happened to it. Such readings take turns on the
    /// connection, so that they use a small part of its rate limit however many accounts there are.
    pub async fn routine_turn(&self) {
        self.session.routine_readings.take().await;
    }

    /// Sends a trading request at most once, and only while the permit is valid.
    pub async fn send(&self, request: &Request, permit: Permit) -> Answer {
        let priority = match request {
            Request::Close { .. } | Request::Cancel { .. } => Priority::Close,
            Request::Protect { .. } | Request::Amend { .. } => Priority::Protect,
            Request::Market { .. } | Request::Place { .. } => Priority::Open,
        };
        let reply = self.session.send(priority, orders::request(self.id, request), Some(permit)).await;
        match self.check_login(reply) {
            Ok(_) => Answer::Accepted,
            Err(error) => Answer::from(error),
        }
    }

    /// Carries out one of the engine's reads, and returns the input that answers it.
    pub async fn read(&self, read_request: ReadRequest) -> Result<Input> {
        Ok(match read_request {
            ReadRequest::Snapshot { party, request_id, history_since } => {
                Input::Snapshot(party, request_id, Ok(self.snapshot(history_since).await?))
            }
            ReadRequest::Ask(Query::Balance(party)) => Input::Balance(party, self.funds().await?),
            ReadRequest::Ask(Query::Quote(id, symbol)) => Input::Quote(id, symbol, self.quote(symbol).await?),
            ReadRequest::Ask(Query::Spot(id, symbol)) => Input::Spot(id, symbol, self.spot(symbol).await?),
            ReadRequest::Ask(Query::Transfers(id, gap)) => {
                Input::Transfers(id, gap, self.transfers(gap.since).await?)
            }
            ReadRequest::Ask(Query::Deals(position)) => self.deals(position).await?,
        })
    }

    /// Reads what the account has open and, given a time, the orders that have ended since then.
    pub async fn snapshot(&self, history_since: Option<Time>) -> Result<Snapshot> {
        let catalog = self.catalog().await?;
        // History is read first, so that no order in it has ended after the open positions were read.
        let history = match history_since {
            Some(since) => self.orders_since(since).await?.items,
            None => Vec::new(),
        };
        let book: wire::ReconcileRes =
            self.ask(Priority::Read, &wire::ReconcileReq { ctid_trader_account_id: self.id.0 }).await?;
        let positions = book
            .position
            .iter()
            .filter_map(translate::position)
            .filter(|position| position.volume.0 > 0)
            .collect();
        Ok(Snapshot {
            catalog,
            positions,
            orders: book.order.iter().filter_map(translate::order).collect(),
            history,
        })
    }

    /// Reads the deals of one position.
    async fn deals(&self, position: PositionId) -> Result<Input> {
        let to_timestamp = (Utc::now() + CLOCK_ALLOWANCE).timestamp_millis();
        let request = wire::DealListByPositionIdReq {
            ctid_trader_account_id: self.id.0,
            position_id: position.0,
            from_timestamp: 0,
            to_timestamp,
        };
        let list: wire::DealListByPositionIdRes = self.ask(Priority::History, &request).await?;
        let deals = list.deal.iter().filter_map(translate::deal).collect();
        Ok(Input::Deals { position, deals, is_complete: !list.has_more })
    }

    /// Reads the account's broker, currency and rights.
    pub async fn describe(&self) -> Result<Description> {
        let trader = self.trader(Priority::Read).await?;
        let assets: wire::AssetListRes =
            self.ask(Priority::Read, &wire::AssetListReq { ctid_trader_account_id: self.id.0 }).await?;
        let currency = assets.asset.iter().find(|asset| asset.asset_id == trader.deposit_asset_id);
        let is_hedged = trader.account_type.unwrap_or_default() == AccountType::Hedged as i32;
        Ok(Description {
            broker: trader.broker_name.as_deref().map(one_line),
            currency: currency.map(|asset| one_line(&asset.name)).unwrap_or_default(),
            unsupported_reason: if is_hedged { None } else { Some(NETTED) },
            can_trade: trader.access_rights() == AccessRights::FullAccess && !trader.is_limited_risk(),
        })
    }

    pub(crate) async fn trader(&self, priority: Priority) -> Result<wire::Trader> {
        let reply: wire::TraderRes =
            self.ask(priority, &wire::TraderReq { ctid_trader_account_id: self.id.0 }).await?;
        Ok(reply.trader)
    }

    pub(crate) async fn ask<R: Payload>(&self, priority: Priority, request: &impl Payload) -> Result<R> {
        let priority = if self.is_urgent && priority == Priority::Read { Priority::Close } else { priority };
        self.check_login(self.session.ask(priority, request).await)
    }

    /// Passes an outcome on, and ends the account's subscriptions if it shows that the account is logged out.
    fn check_login<T>(&self, outcome: Result<T>) -> Result<T> {
        if outcome.as_ref().is_err_and(Error::is_logged_out) {
            self.session.log_out(self.id);
        }
        outcome
    }
}
