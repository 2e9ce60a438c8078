//! Reads an account's past orders and deals.

use std::collections::BTreeMap;

use cfleet_copy_engine::{Deal, Order, OrderId, OrderStatus, PositionId, Price, SymbolId, Time, Volume};
use chrono::{TimeDelta, Utc};
use rust_decimal::Decimal;

use crate::account::CLOCK_ALLOWANCE;
use crate::rate_limiter::Priority;
use crate::{Account, Result, translate, wire};

const MAX_REQUESTS: usize = 200;
/// Some servers refuse a longer window.
const LONGEST_WINDOW: TimeDelta = TimeDelta::weeks(1);

/// A deal with all that an account's books need.
#[derive(Debug, Clone, PartialEq)]
pub struct AccountDeal {
    /// Its id, side, volume, price and time.
    pub fill: Deal,
    /// The order that it filled.
    pub order: OrderId,
    /// The volume that was sent for execution.
    pub ordered: Volume,
    /// The position that it opened, grew or closed.
    pub position: PositionId,
    /// What it traded.
    pub symbol: SymbolId,
    /// The label of its position. An event has it, and a list does not.
    pub label: Option<String>,
    /// Its result, if it closed volume.
    pub closing: Option<Closing>,
}

/// The result of a deal that closed volume. The balance moves by the sum of the four amounts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Closing {
    /// The average price at which the volume had been opened.
    pub entry_price: Option<Price>,
    /// The profit before costs.
    pub gross: Decimal,
    /// The swap of the closed volume.
    pub swap: Decimal,
    /// The commission for both opening and closing it.
    pub commission: Decimal,
    /// The fee for converting the profit to the deposit currency.
    pub conversion_fee: Decimal,
}

/// What has been read of a history.
pub struct Listing<T> {
    /// Each item once, in the order of their ids.
    pub items: Vec<T>,
    /// This is present if there was too much to read at once, and says from when the rest is missing.
    pub unread_from: Option<Time>,
}

/// One answer of the broker: its items, each with its id and its time, and whether it has more.
type Page<T> = (Vec<(i64, Time, T)>, bool);

impl Account {
    /// Reads the orders that have ended since then.
    pub async fn orders_since(&self, since: Time) -> Result<Listing<Order>> {
        let mut listing = read_windows(since, |from_timestamp, to_timestamp| async move {
            let request =
                wire::OrderListReq { ctid_trader_account_id: self.id.0, from_timestamp, to_timestamp };
            let list: wire::OrderListRes = self.ask(Priority::History, &request).await?;
            let orders = list.order.iter().filter_map(translate::order);
            Ok((orders.map(|order| (order.id.0, order.updated_at, order)).collect(), list.has_more))
        })
        .await?;
        listing.items.retain(|order| order.status != OrderStatus::Working);
        Ok(listing)
    }

    /// Reads the deals that have filled since then. One of the last few seconds may be missing.
    pub async fn deals_since(&self, since: Time) -> Result<Listing<AccountDeal>> {
        read_windows(since, |from_timestamp, to_timestamp| async move {
            let request =
                wire::DealListReq { ctid_trader_account_id: self.id.0, from_timestamp, to_timestamp };
            let list: wire::DealListRes = self.ask(Priority::History, &request).await?;
            let deals = list.deal.iter().filter_map(translate::account_deal);
            Ok((deals.map(|deal| (deal.fill.id.0, deal.fill.at, deal)).collect(), list.has_more))
        })
        .await
    }
}

/// Reads a list from `since` until now, the older parts first. A list has no cursor, and its order is disputed, so a
/// window that overflows is split in two and both are read.
async fn read_windows<T, F>(since: Time, read: impl Fn(i64, i64) -> F) -> Result<Listing<T>>
where
    F: Future<Output = Result<Page<T>>>,
{
    let now = Utc::now();
    let end = (now + CLOCK_ALLOWANCE).timestamp_millis();
    let longest = LONGEST_WINDOW.num_milliseconds();
    let starts = (since.timestamp_millis()..end).step_by(longest as usize);
    let mut windows = Vec::from_iter(starts.map(|start| (start, end.min(start + longest))));
    windows.reverse();
    let mut items = BTreeMap::new();
    for _ in 0..MAX_REQUESTS {
        let Some((from, to)) = windows.pop() else { break };
        let (page, has_more) = read(from, to).await?;
        let mut times = Vec::from_iter(page.iter().map(|(_, at, _)| at.timestamp_millis()));
        items.extend(page.into_iter().map(|(id, _, item)| (id, item)));
        times.sort_unstable();
        // The middle of the page is where the items are, however long the window is.
        let splits = times.get(times.len() / 2).copied().into_iter().chain([from.midpoint(to)]);
        if has_more && let Some(split) = splits.into_iter().find(|split| from < *split && split + 1 < to) {
            // The two overlap, since it is unconfirmed whether a window includes its bounds.
            windows.extend([(split, to), (from, split + 1)]);
        }
    }
    let unread_from = windows.last().and_then(|(from, _)| Time::from_timestamp_millis(*from));
    Ok(Listing { items: items.into_values().collect(), unread_from })
}
