//! What the engine would do about a trade that has not happened.
//!
//! It is a real engine, told of one made-up position. It reads the accounts as a host's does, and
//! nothing that it would save or send leaves this file.

use std::collections::BTreeMap;

use rust_decimal::Decimal;

use super::size::WAIT_FOR_STOP;
use super::{Command, Destination, Engine, Input, Party, Reading};
use crate::{
    Deal, DealId, DestinationId, Entry, Mode, OrderType, Position, PositionId, Price, Side, StopLevels,
    SymbolInfo, Time, Volume,
};

const TRADE: PositionId = PositionId(i64::MAX);

/// A market order of the source's.
pub struct HypotheticalTrade<'a> {
    pub contract: &'a SymbolInfo,
    pub side: Side,
    pub volume: Volume,
    pub price: Price,
    pub stop_pips: Option<Decimal>,
    pub target_pips: Option<Decimal>,
    pub label: String,
}

pub struct Preview {
    engine: Engine,
    position: Position,
    /// The clock stands still, so nothing grows stale and nothing is asked twice.
    now: Time,
    pub decisions: BTreeMap<DestinationId, Entry>,
}

impl Preview {
    pub fn new(mode: Mode, destinations: Vec<Destination>, trade: HypotheticalTrade, now: Time) -> Self {
        let HypotheticalTrade { contract, side, volume, price, stop_pips, target_pips, label } = trade;
        let level = |pips: Option<Decimal>, towards: Side| {
            price.checked_add(towards.signed(pips?.checked_mul(contract.pip)?))
        };
        let (stop_loss, take_profit) = (level(stop_pips, side.opposite()), level(target_pips, side));
        let position = Position {
            id: TRADE,
            symbol: contract.id,
            side,
            volume,
            price: Some(price),
            margin: Decimal::ZERO,
            label,
            origin: Some(OrderType::Market),
            protection: StopLevels { stop_loss, take_profit, is_trailing: false },
            awaits_levels_until: None,
            heard_at: None,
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
        parties
            .into_iter()
            .chain([Party::Source])
            .for_each(|party| engine.take(Input::Connected(party), now));
        Self { engine, position, now, decisions: BTreeMap::new() }
    }

    /// What to read next. When there is nothing, all is decided that can be.
    pub fn readings(&mut self) -> Vec<Reading> {
        let commands = self.engine.decide(self.now).commands.into_iter();
        let readings = commands
            .filter_map(|command| if let Command::Read(reading) = command { Some(reading) } else { None });
        for (id, mirror) in &self.engine.mirrors {
            self.decisions.extend(mirror.decision(TRADE).map(|entry| (*id, entry.clone())));
        }
        readings.filter(|reading| !matches!(reading, Reading::Ask(super::Query::Deals(_)))).collect()
    }

    pub fn take(&mut self, mut input: Input) {
        if let Input::Snapshot(Party::Source, _, Ok(snapshot)) = &mut input {
            snapshot.positions.push(self.position.clone());
        }
        self.engine.take(input, self.now);
    }
}
