//! What the engine would do about a trade that has not happened.
//!
//! The preview runs a real engine, and shows it one made-up position. It reads the accounts as a host's engine does,
//! and nothing that it would save or send leaves this file.

use std::collections::BTreeMap;

use rust_decimal::Decimal;

use super::size::WAIT_FOR_STOP;
use super::{Command, Destination, Engine, Input, Party, ReadRequest};
use crate::{
    Deal, DealId, DestinationId, Entry, Mode, OrderType, Position, PositionId, Price, Side, StopLevels,
    SymbolInfo, Time, Volume,
};

/// The id of the made-up position, which is later than any real one.
const TRADE: PositionId = PositionId(i64::MAX);

/// A market order that the source is supposed to have filled just now.
pub struct HypotheticalTrade<'a> {
    /// The symbol, as the source's broker trades it.
    pub symbol_info: &'a SymbolInfo,
    /// Whether the source buys or sells.
    pub side: Side,
    /// How much the source trades.
    pub volume: Volume,
    /// The price of its fill.
    pub price: Price,
    /// How far its stop loss is from the fill, if it has one.
    pub stop_pips: Option<Decimal>,
    /// How far its take profit is from the fill, if it has one.
    pub target_pips: Option<Decimal>,
    /// The order's label, for the `labels` rule.
    pub label: String,
}

/// An engine that decides one [`HypotheticalTrade`].
///
/// Carry out [`Self::read_requests`] and pass the outcomes to [`Self::take`] until nothing is left to read.
pub struct Preview {
    engine: Engine,
    position: Position,
    /// The clock stands still, so nothing grows stale and nothing is asked twice.
    now: Time,
    /// What would be journalled for each destination that has been decided so far.
    pub decisions: BTreeMap<DestinationId, Entry>,
}

impl Preview {
    /// Starts a preview with every account connected and none read yet.
    pub fn new(mode: Mode, destinations: Vec<Destination>, trade: HypotheticalTrade, now: Time) -> Self {
        let HypotheticalTrade { symbol_info, side, volume, price, stop_pips, target_pips, label } = trade;
        let level = |pips: Option<Decimal>, towards: Side| {
            price.checked_add(towards.signed(pips?.checked_mul(symbol_info.pip)?))
        };
        let stop_loss = level(stop_pips, side.opposite());
        let take_profit = level(target_pips, side);
        let position = Position {
            id: TRADE,
            symbol: symbol_info.id,
            side,
            volume,
            price: Some(price),
            margin: Decimal::ZERO,
            label,
            origin: Some(OrderType::Market),
            protection: StopLevels { stop_loss, take_profit, is_trailing: false },
            awaits_levels_until: None,
            received_at: None,
            reversed_at: None,
            opened_at: now - WAIT_FOR_STOP,
            updated_at: now,
            deal: Some(Deal {
                id: DealId(0),
                side,
                volume,
                price: Some(price),
                at: now,
                balance_version: None,
            }),
            grown_at: now,
        };
        let parties =
            Vec::from_iter(destinations.iter().map(|destination| Party::Destination(destination.id)));
        let destinations =
            destinations.into_iter().map(|destination| Destination { since: Time::MIN_UTC, ..destination });
        let mut engine = Engine::new(mode, destinations.collect(), Vec::new());
        for party in parties.into_iter().chain([Party::Source]) {
            engine.take(Input::Connected(party), now);
        }
        Self { engine, position, now, decisions: BTreeMap::new() }
    }

    /// Returns what to read next. When that is nothing, all is decided that can be.
    pub fn read_requests(&mut self) -> Vec<ReadRequest> {
        let commands = self.engine.decide(self.now).commands.into_iter();
        let read_requests = commands.filter_map(|command| {
            if let Command::Read(read_request) = command { Some(read_request) } else { None }
        });
        for (id, state) in &self.engine.destinations {
            self.decisions.extend(state.decision(TRADE).map(|entry| (*id, entry.clone())));
        }
        read_requests
            .filter(|read_request| !matches!(read_request, ReadRequest::Ask(super::Query::Deals(_))))
            .collect()
    }

    /// Takes the outcome of a read, and adds the made-up position to a snapshot of the source.
    pub fn take(&mut self, mut input: Input) {
        if let Input::Snapshot(Party::Source, _, Ok(snapshot)) = &mut input {
            snapshot.positions.push(self.position.clone());
        }
        self.engine.take(input, self.now);
    }
}
