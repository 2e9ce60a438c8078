//! What a flattening sends next, and what it is waiting for.

use std::collections::BTreeSet;

use cfleet_api_types::size_in_words;
use cfleet_copy_engine::{Order, OrderId, Position, PositionId, Request, Side, Snapshot};
use rust_decimal::Decimal;
use serde::Deserialize;

/// A report names at most this many of the positions that stay open.
const MAX_LEFT_OPEN: usize = 50;

/// What could still open positions while a flattening goes on.
#[derive(Default, Deserialize)]
pub struct Traders {
    /// How many positions the flattening has seen close so far.
    pub closed: usize,
    /// The runs that are not known to be dead.
    pub runs: Vec<String>,
    /// The profiles that have not confirmed that their copies are closed.
    pub profiles: Vec<String>,
}

impl Traders {
    /// Says why the flattening cannot end yet, even if nothing is open.
    pub fn obstacle(&self) -> Option<String> {
        if !self.runs.is_empty() {
            let runs = self.runs.join(", ");
            Some(format!(
                "These bots are not known to have stopped, so whatever they open is closed too: {runs}"
            ))
        } else if !self.profiles.is_empty() {
            Some(format!("These profiles have yet to close their copies: {}", self.profiles.join(", ")))
        } else {
            None
        }
    }
}

/// Counts the positions that a flattening has seen open, and then no longer.
#[derive(Default)]
pub struct ClosingCount {
    pub open: BTreeSet<PositionId>,
    pub closed: usize,
}

impl ClosingCount {
    /// Takes the positions that are open now.
    pub fn see(&mut self, open: &BTreeSet<PositionId>) {
        self.closed += self.open.difference(open).count();
        self.open.clone_from(open);
    }
}

/// What shows that a position or a pending order is one run's.
#[derive(Deserialize)]
pub struct RunTrades {
    /// The open positions that are attributed to it.
    positions: BTreeSet<PositionId>,
    /// The pending orders that its log has, each with its symbol, its side and its units.
    orders: Vec<(OrderId, String, Side, Decimal)>,
    /// The pending orders that other bots' logs have, which counts for more than a label.
    orders_of_others: BTreeSet<OrderId>,
    /// The label that it alone declares.
    label: Option<String>,
}

impl RunTrades {
    fn has_order(&self, order: &Order, symbol: Option<&str>) -> bool {
        let is_logged = |(id, name, side, units): &(OrderId, String, Side, Decimal)| {
            (*id, *side, *units) == (order.id, order.side, order.volume.units())
                && symbol.is_some_and(|symbol| symbol.eq_ignore_ascii_case(name))
        };
        let is_labelled =
            self.label.as_ref() == Some(&order.label) && !self.orders_of_others.contains(&order.id);
        is_labelled || self.orders.iter().any(is_logged)
    }
}

/// What one pass of a flattening has found open, and the requests that close it.
#[derive(Debug, PartialEq)]
pub struct ClosingPlan {
    /// The requests to send. Each is safe to send twice, since none can open anything.
    pub requests: Vec<Request>,
    /// The positions that are to be closed.
    pub positions: BTreeSet<PositionId>,
    /// How many orders could still open a position.
    pub orders: usize,
    /// Describes the positions that are not the run's.
    pub left_open: Vec<String>,
}

impl ClosingPlan {
    /// Plans for all that is open or, given a run's trades, for those alone. Orders are cancelled first.
    pub fn of(Snapshot { catalog, positions, orders, .. }: &Snapshot, run: Option<&RunTrades>) -> Self {
        let name_of = |symbol| catalog.get(symbol).map(|info| info.name.as_str());
        let is_concerned = |order: &&Order| {
            !order.is_closing && run.is_none_or(|run| run.has_order(order, name_of(order.symbol)))
        };
        let orders = Vec::from_iter(orders.iter().filter(is_concerned));
        let (closing, staying): (Vec<_>, Vec<_>) =
            positions.iter().partition(|position| run.is_none_or(|run| run.positions.contains(&position.id)));
        let cancels = orders
            .iter()
            .filter(|order| order.pending.is_some())
            .map(|order| Request::Cancel { order: order.id });
        // A position can be larger than any one order may be.
        let close = |position: &&Position| Request::Close {
            position: position.id,
            volume: catalog
                .get(position.symbol)
                .map_or(position.volume, |info| position.volume.min(info.max)),
        };
        let describe = |position: &&Position| {
            let lots = catalog.get(position.symbol).map(|info| info.lots(position.volume));
            let size = size_in_words(lots, position.volume.units());
            format!(
                "{} {size} {} (position {})",
                position.side,
                name_of(position.symbol).unwrap_or("?"),
                position.id.0
            )
        };
        let more = (staying.len() > MAX_LEFT_OPEN).then(|| format!("{} more", staying.len() - MAX_LEFT_OPEN));
        Self {
            requests: cancels.chain(closing.iter().map(close)).collect(),
            positions: closing.iter().map(|position| position.id).collect(),
            orders: orders.len(),
            left_open: staying.iter().take(MAX_LEFT_OPEN).map(describe).chain(more).collect(),
        }
    }

    pub fn is_flat(&self) -> bool {
        self.positions.is_empty() && self.orders == 0
    }
}

#[test]
fn another_bots_log_counts_for_more_than_the_label_of_an_order() {
    use cfleet_copy_engine::{OrderStatus, OrderType, SymbolId, Time, Volume};

    let order = |id| Order {
        id: OrderId(id),
        kind: OrderType::Limit,
        position: None,
        symbol: SymbolId(1),
        side: Side::Buy,
        volume: Volume::ZERO,
        filled: Volume::ZERO,
        fill_price: None,
        status: OrderStatus::Working,
        error_code: None,
        is_closing: false,
        label: "mine".into(),
        distances: Default::default(),
        pending: None,
        created_at: Time::default(),
        updated_at: Time::default(),
    };
    let trades = RunTrades {
        positions: BTreeSet::new(),
        orders: Vec::new(),
        orders_of_others: [OrderId(2)].into(),
        label: Some("mine".into()),
    };
    assert_eq!([1, 2].map(|id| trades.has_order(&order(id), None)), [true, false]);
}
