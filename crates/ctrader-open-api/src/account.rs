//! One trading account, logged in on a connection.

use std::collections::BTreeMap;
use std::sync::Arc;

use cfleet_copy_engine::{
    Answer, Deal, Event, Input, Order, OrderStatus, PositionId, Query, Reading, Request, Snapshot, Time,
    TraderId,
};
use cfleet_types::{Secret, one_line};
use chrono::{TimeDelta, Utc};
use tokio::sync::mpsc;

use crate::pace::Urgency;
use crate::session::Session;
use crate::wire::{self, AccessRights, AccountType, Payload};
use crate::{Connection, Error, Permit, Result, orders, translate};

/// How far a history window reaches into the future, for the broker's clock being ahead.
pub(crate) const CLOCK_ALLOWANCE: TimeDelta = TimeDelta::hours(1);
const MOST_HISTORY_REQUESTS: usize = 200;

#[derive(Debug, Clone)]
pub enum Notice {
    Event(Event),
    SymbolsChanged,
}

#[derive(Debug, Clone)]
pub struct Description {
    pub broker: Option<String>,
    pub currency: String,
    /// Why it cannot be copied from or to.
    pub unfit: Option<&'static str>,
    pub can_trade: bool,
}

#[derive(Clone)]
pub struct Account {
    pub(crate) id: TraderId,
    pub(crate) session: Arc<Session>,
}

impl Account {
    /// Every later event arrives on the channel, which closes when the account must log in again.
    pub async fn log_in(
        connection: &Connection,
        id: TraderId,
        token: &Secret,
    ) -> Result<(Self, mpsc::UnboundedReceiver<Notice>)> {
        let session = connection.session().await?;
        let notices = session.subscribe(id);
        let login =
            wire::AccountAuthReq { ctid_trader_account_id: id.0, access_token: token.expose().to_owned() };
        match session.ask::<wire::AccountAuthRes>(Urgency::Protect, &login).await {
            Err(error) if !error.is(&["ALREADY_LOGGED_IN"]) => Err(error),
            _ => Ok((Self { id, session }, notices)),
        }
    }

    pub async fn send(&self, request: &Request, permit: Permit) -> Answer {
        let urgency = match request {
            Request::Close { .. } | Request::Cancel { .. } => Urgency::Close,
            Request::Protect { .. } | Request::Amend { .. } => Urgency::Protect,
            Request::Market { .. } | Request::Place { .. } => Urgency::Open,
        };
        let reply = self.session.send(urgency, orders::request(self.id, request), Some(permit)).await;
        self.heed(reply).map_or_else(Answer::from, |_| Answer::Accepted)
    }

    pub async fn read(&self, reading: Reading) -> Result<Input> {
        Ok(match reading {
            Reading::Snapshot { party, ticket, history_since } => {
                Input::Snapshot(party, ticket, Ok(self.snapshot(history_since).await?))
            }
            Reading::Ask(Query::Balance(party)) => Input::Balance(party, self.funds().await?),
            Reading::Ask(Query::Quote(id, symbol)) => Input::Quote(id, symbol, self.quote(symbol).await?),
            Reading::Ask(Query::Spot(id, symbol)) => Input::Spot(id, symbol, self.spot(symbol).await?),
            Reading::Ask(Query::Transfers(id, gap)) => {
                Input::Transfers(id, gap, self.transfers(gap.since).await?)
            }
            Reading::Ask(Query::Deals(position)) => {
                let (deals, is_whole) = self.deals(position).await?;
                Input::Deals { position, deals, is_whole }
            }
        })
    }

    async fn snapshot(&self, history_since: Option<Time>) -> Result<Snapshot> {
        let catalog = self.catalog().await?;
        let history = match history_since {
            Some(since) => self.history(since).await?,
            None => Vec::new(),
        };
        let book: wire::ReconcileRes =
            self.ask(Urgency::Read, &wire::ReconcileReq { ctid_trader_account_id: self.id.0 }).await?;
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

    /// Also says whether that is all of them.
    async fn deals(&self, position: PositionId) -> Result<(Vec<Deal>, bool)> {
        let to_timestamp = (Utc::now() + CLOCK_ALLOWANCE).timestamp_millis();
        let request = wire::DealListByPositionIdReq {
            ctid_trader_account_id: self.id.0,
            position_id: position.0,
            from_timestamp: 0,
            to_timestamp,
        };
        let list: wire::DealListByPositionIdRes = self.ask(Urgency::History, &request).await?;
        Ok((list.deal.iter().filter_map(translate::deal).collect(), !list.has_more))
    }

    pub async fn describe(&self) -> Result<Description> {
        let trader = self.trader().await?;
        let assets: wire::AssetListRes =
            self.ask(Urgency::Read, &wire::AssetListReq { ctid_trader_account_id: self.id.0 }).await?;
        let currency = assets.asset.iter().find(|asset| asset.asset_id == trader.deposit_asset_id);
        Ok(Description {
            broker: trader.broker_name.as_deref().map(one_line),
            currency: currency.map(|asset| one_line(&asset.name)).unwrap_or_default(),
            unfit: (trader.account_type.unwrap_or_default() != AccountType::Hedged as i32)
                .then_some("it is netted: its trades in one symbol merge into one position, which cannot be copied trade by trade"),
            can_trade: trader.access_rights() == AccessRights::FullAccess && !trader.is_limited_risk(),
        })
    }

    pub(crate) async fn trader(&self) -> Result<wire::Trader> {
        let reply: wire::TraderRes =
            self.ask(Urgency::Read, &wire::TraderReq { ctid_trader_account_id: self.id.0 }).await?;
        Ok(reply.trader)
    }

    /// The list has no cursor, so a window that overflows is halved, and the older half read first.
    async fn history(&self, since: Time) -> Result<Vec<Order>> {
        let (mut windows, mut orders) = (
            vec![(since.timestamp_millis(), (Utc::now() + CLOCK_ALLOWANCE).timestamp_millis())],
            BTreeMap::new(),
        );
        for _ in 0..MOST_HISTORY_REQUESTS {
            let Some((from_timestamp, to_timestamp)) = windows.pop() else { break };
            let request =
                wire::OrderListReq { ctid_trader_account_id: self.id.0, from_timestamp, to_timestamp };
            let list: wire::OrderListRes = self.ask(Urgency::History, &request).await?;
            orders.extend(list.order.iter().filter_map(translate::order).map(|order| (order.id, order)));
            // The stretch that lies in the future is likely to be empty.
            let now = Some(Utc::now().timestamp_millis()).filter(|now| *now > from_timestamp + 1000);
            let middle = from_timestamp.midpoint(now.map_or(to_timestamp, |now| now.min(to_timestamp)));
            if list.has_more && from_timestamp < middle {
                windows.extend([(middle, to_timestamp), (from_timestamp, middle)]);
            }
        }
        Ok(orders.into_values().filter(|order| order.status != OrderStatus::Working).collect())
    }

    pub(crate) async fn ask<R: Payload>(&self, urgency: Urgency, request: &impl Payload) -> Result<R> {
        self.heed(self.session.ask(urgency, request).await)
    }

    fn heed<T>(&self, outcome: Result<T>) -> Result<T> {
        if outcome.as_ref().is_err_and(Error::is_logged_out) {
            self.session.log_out(self.id);
        }
        outcome
    }
}
