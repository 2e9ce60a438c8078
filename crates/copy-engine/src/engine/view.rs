//! One trade as both books have it at one moment.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::account::Account;
use super::filter::{SkipReason, fail, skip};
use super::trade::Trade;
use super::{Destination, Query, Round};
use crate::symbols::{counterpart, exclusion};
use crate::{
    Action, Aspect, Book, Catalog, Cause, Entry, Key, Label, LevelState, LockOut, Mode, Order, PathTag,
    Pending, Position, PositionId, Price, Quote, Side, Spot, Status, StopLevels, SymbolId, SymbolInfo, Time,
    Trigger, Volume,
};

/// A price that is older than this says nothing about the present.
const SPOT_LIFETIME: TimeDelta = TimeDelta::seconds(5);

/// A position or a pending order, for people to see.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct OpenPosition {
    /// The one that it is, or copies.
    pub source_position: PositionId,
    pub symbol: String,
    pub side: Side,
    /// In units of the symbol.
    pub volume: Decimal,
    pub lots: Option<Decimal>,
    pub is_pending: bool,
}

impl OpenPosition {
    pub(super) fn all(holdings: BTreeMap<PositionId, Holding>, catalog: &Catalog) -> Vec<Self> {
        let describe = |(source_position, holding): (PositionId, Holding)| {
            let position = holding.position.map(|position| (position.symbol, position.side, position.volume));
            let (symbol, side, volume) =
                position.or(holding.order.map(|order| (order.symbol, order.side, order.volume)))?;
            let lots = catalog.get(symbol).map(|contract| contract.lots(volume));
            let symbol =
                catalog.get(symbol).map_or_else(|| symbol.0.to_string(), |contract| contract.name.clone());
            Some(Self {
                source_position,
                symbol,
                side,
                volume: volume.units(),
                lots,
                is_pending: position.is_none(),
            })
        };
        holdings.into_iter().filter_map(describe).collect()
    }
}

/// What one account has of a trade.
#[derive(Clone, Copy, Default)]
pub struct Holding<'a> {
    pub position: Option<&'a Position>,
    /// A working order that opens or adds to it.
    pub order: Option<&'a Order>,
}

impl<'a> Holding<'a> {
    pub fn at_source(book: &'a Book) -> BTreeMap<PositionId, Self> {
        let mut holdings = BTreeMap::<_, Self>::new();
        for position in book.positions.values() {
            holdings.entry(position.id).or_default().position = Some(position);
        }
        for (id, order) in book.orders.values().filter_map(|order| Some((order.position?, order))) {
            if !order.is_closing {
                holdings.entry(id).or_default().order.get_or_insert(order);
            }
        }
        holdings
    }

    /// Takes only what carries the path's label, so nothing else is ever touched. If a trade has a copy from before a
    /// reversal beside a later one, the earlier is taken, so that it gets closed.
    pub fn at_destination(
        book: &'a Book,
        path: PathTag,
        is_superseded: impl Fn(Label) -> bool,
    ) -> BTreeMap<PositionId, Self> {
        let mut holdings = BTreeMap::<_, Self>::new();
        for position in book.positions.values() {
            let Some(label) = Label::parse(&position.label, path) else { continue };
            let held = &mut holdings.entry(label.trade).or_default().position;
            if held.is_none() || is_superseded(label) {
                *held = Some(position);
            }
        }
        for order in book.orders.values().filter(|order| !order.is_closing) {
            if let Some(label) = Label::parse(&order.label, path) {
                holdings.entry(label.trade).or_default().order.get_or_insert(order);
            }
        }
        holdings
    }

    pub fn pending(self) -> Option<(&'a Order, Pending)> {
        self.order.and_then(|order| Some((order, order.pending?)))
    }

    pub fn is_empty(self) -> bool {
        self.position.is_none() && self.order.is_none()
    }

    pub fn volume(self) -> Volume {
        self.position.map_or(Volume::ZERO, |position| position.volume)
    }

    pub fn label_and_side(self) -> Option<(&'a str, Side)> {
        let position = self.position.map(|position| (&*position.label, position.side));
        position.or(self.order.map(|order| (&*order.label, order.side)))
    }

    fn symbol_and_side(self) -> Option<(SymbolId, Side)> {
        self.position
            .map(|position| (position.symbol, position.side))
            .or(self.order.map(|order| (order.symbol, order.side)))
    }
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub trade: PositionId,
    pub destination: &'a Destination,
    pub source: Holding<'a>,
    pub copy: Holding<'a>,
    pub source_account: &'a Account,
    pub copy_account: &'a Account,
    pub is_reversed: bool,
    /// The volume of a copy that exists only in the journal.
    pub shadow: Option<Volume>,
    /// Whether the copy is of the side that the source had before a reversal.
    pub is_copy_superseded: bool,
    pub lock_out: Option<&'a LockOut>,
    /// Whether the guards have yet to judge the latest equity.
    pub are_guards_behind: bool,
    /// Whether an order for some trade at this destination awaits its outcome.
    pub is_sending: bool,
}

impl<'a> View<'a> {
    /// A view of no trade yet.
    pub fn new(destination: &'a Destination, source_account: &'a Account, copy_account: &'a Account) -> Self {
        Self {
            trade: PositionId::default(),
            destination,
            source: Holding::default(),
            copy: Holding::default(),
            source_account,
            copy_account,
            is_reversed: false,
            shadow: None,
            is_copy_superseded: false,
            lock_out: None,
            are_guards_behind: false,
            is_sending: false,
        }
    }

    /// Adds what the trade's journal says.
    pub fn of(self, trade: &Trade) -> Self {
        let sides = self.source.label_and_side().zip(self.copy.label_and_side());
        let is_opposite = sides.map(|((_, source), (_, copy))| source != copy);
        Self {
            is_reversed: trade.is_reversed().or(is_opposite).unwrap_or(self.destination.rules.reverse),
            shadow: trade.shadow(),
            is_copy_superseded: self.copy_key().is_some_and(|key| trade.is_superseded_key(key)),
            ..self
        }
    }

    /// The key of the order that opened the copy.
    pub fn copy_key(&self) -> Option<Key> {
        Some(Label::parse(self.copy.label_and_side()?.0, self.destination.path)?.key)
    }

    /// The stricter of the profile's and the destination's modes, and that in words, unless both are running.
    pub fn restriction(&self, round: &Round) -> Option<(Mode, String)> {
        let (whose, mode) = match (round.mode, self.destination.mode) {
            (Mode::Running, Mode::Running) => return None,
            (mode @ Mode::Flattened, _) | (mode, Mode::Running) => ("profile", mode),
            (_, mode) => ("destination", mode),
        };
        Some((mode, format!("The {whose} is {mode}")))
    }
    pub fn source_contract(&self) -> Option<&'a SymbolInfo> {
        self.source_account.catalog()?.get(self.source.symbol_and_side()?.0)
    }

    /// That of the copy, if there is one. Else the one that the rules choose, or why there is none.
    pub fn copy_contract(&self) -> Result<&'a SymbolInfo, SkipReason> {
        let unlisted = || fail(Cause::Symbol, "The broker does not list the symbol");
        let catalog = self.copy_account.catalog().ok_or_else(unlisted)?;
        match self.copy.symbol_and_side() {
            Some((symbol, _)) => catalog.get(symbol).ok_or_else(unlisted),
            None => {
                let (original, rules) =
                    (self.source_contract().ok_or_else(unlisted)?, &self.destination.rules);
                match exclusion(original, rules) {
                    Some(reason) => Err(skip(Cause::Symbol, reason)),
                    None => {
                        counterpart(original, rules, catalog).map_err(|reason| fail(Cause::Symbol, reason))
                    }
                }
            }
        }
    }

    pub fn quote(&self, round: &mut Round) -> Option<Quote> {
        self.copy_account.quote(self.destination.id, self.copy_contract().ok()?.id, round)
    }

    /// The destination's price of this moment. It is asked for unless it is known.
    pub fn spot(&self, round: &mut Round) -> Option<Spot> {
        self.copy_account.spot(self.destination.id, self.copy_contract().ok()?.id, round)
    }

    /// The destination's price of the last few seconds, which is read again at this interval.
    pub fn polled_spot(&self, interval: TimeDelta, round: &mut Round) -> Option<Spot> {
        let symbol = self.copy_contract().ok()?.id;
        let latest = self.copy_account.latest_spot(symbol);
        if latest.is_none_or(|(_, at)| round.is_due(at + interval)) {
            round.ask(Query::Spot(self.destination.id, symbol));
        }
        latest.filter(|(_, at)| round.now - *at < SPOT_LIFETIME).map(|(spot, _)| spot)
    }

    /// The destination's price as an order that was decided at that time knew it.
    pub fn spot_at(&self, decided_at: Time) -> Option<Spot> {
        let latest = self.copy_account.latest_spot(self.copy_contract().ok()?.id);
        latest.filter(|(_, at)| decided_at - *at < SPOT_LIFETIME).map(|(spot, _)| spot)
    }

    /// The levels that the source calls for, at the destination's precision. Returns `None` while they are not known.
    ///
    /// While the source cannot be read, they are those that it last had.
    pub fn levels(&self) -> Option<StopLevels> {
        if self.is_on_wrong_side() {
            return None;
        }
        let bare = self.source.position.filter(|position| position.protection.is_empty());
        if bare.is_some_and(|position| position.awaits_levels_until.is_some()) {
            return None;
        }
        Some(self.copy_contract().ok()?.protection(self.unrounded_levels()?))
    }

    pub fn unrounded_levels(&self) -> Option<StopLevels> {
        let of_position = self.source.position.map(|position| position.protection);
        Some(self.mirrored(of_position.or(self.source.pending().map(|(_, terms)| terms.protection))?))
    }

    /// With the levels that are left to the copy's owner.
    pub fn with_own_levels(&self, mirrored: StopLevels, own: StopLevels) -> StopLevels {
        let stop = if self.keeps_own_stop() { own } else { mirrored };
        let target = if self.destination.rules.ignores(Aspect::TakeProfit) { own } else { mirrored };
        StopLevels { take_profit: target.take_profit, ..stop }
    }

    /// What the source's pending order comes to at the destination.
    pub fn terms(&self) -> Option<Pending> {
        let (_, source) = self.source.pending()?;
        let terms = Pending {
            trigger: match source.trigger {
                same if !self.is_reversed => same,
                Trigger::Limit => Trigger::Stop,
                Trigger::Stop | Trigger::StopLimit { .. } => Trigger::Limit,
            },
            protection: self.mirrored(source.protection),
            expires_at: source.expires_at.filter(|_| !self.destination.rules.ignores(Aspect::Expiry)),
            ..source
        };
        Some(self.copy_contract().ok()?.terms(terms, self.source_contract()?))
    }

    /// The level that would stop the copy out, and how far that is from the source's entry, if it is a loss.
    pub fn stop_and_distance(&self) -> Option<(Price, Price)> {
        let pending = self.source.pending().map(|(_, terms)| (Some(terms.price), terms.protection));
        let position = self.source.position.map(|position| (position.price, position.protection));
        let (entry, levels) = position.or(pending)?;
        let stop = if self.is_reversed { levels.take_profit } else { levels.stop_loss };
        Some((stop?, self.side()?.signed(entry?.checked_sub(stop?)?)))
            .filter(|(_, distance)| *distance > Price::ZERO)
    }

    fn mirrored(&self, source: StopLevels) -> StopLevels {
        let follows = |aspect| !self.destination.rules.ignores(aspect);
        let StopLevels { stop_loss, take_profit, is_trailing } = source;
        let (stop_loss, take_profit) =
            if self.is_reversed { (take_profit, stop_loss) } else { (stop_loss, take_profit) };
        StopLevels {
            stop_loss: stop_loss.filter(|_| follows(Aspect::StopLoss)),
            take_profit: take_profit.filter(|_| follows(Aspect::TakeProfit)),
            is_trailing: is_trailing && !self.is_reversed && follows(Aspect::Trailing),
        }
    }

    /// A trailing stop that is ignored gives the copy its first level, and then moves without it.
    pub fn keeps_own_stop(&self) -> bool {
        let rules = &self.destination.rules;
        let is_trailing =
            !self.is_reversed && self.source.position.is_some_and(|source| source.protection.is_trailing);
        let has_stop = self.copy.position.is_some_and(|copy| copy.protection.stop_loss.is_some());
        rules.ignores(Aspect::StopLoss) || rules.ignores(Aspect::Trailing) && is_trailing && has_stop
    }

    /// The one that a copy of the source should have.
    fn side(&self) -> Option<Side> {
        self.source.symbol_and_side().map(|(_, side)| if self.is_reversed { side.opposite() } else { side })
    }

    /// Whether the broker is working on an order that closes all or a part of the copy.
    pub fn is_being_closed(&self) -> bool {
        self.copy.position.is_some_and(|copy| self.copy_account.book.is_closing(copy.id))
    }

    pub fn is_on_wrong_side(&self) -> bool {
        self.side().zip(self.copy.symbol_and_side()).is_some_and(|(wanted, (_, held))| wanted != held)
    }

    /// Whether the source is known to hold nothing that the copy could follow.
    pub fn is_orphaned(&self) -> bool {
        let is_over = self.source.is_empty() || self.is_copy_superseded || self.is_on_wrong_side();
        self.source_account.catalog().is_some() && is_over
    }

    /// An entry with what the books say, for the caller to complete.
    pub fn entry(&self, action: Action, status: Status, now: Time) -> Entry {
        let side = self.copy.symbol_and_side().map(|(_, side)| side).or(self.side()).unwrap_or(Side::Buy);
        let contract = self.copy_contract().ok().or(self.source_contract());
        let held = self.shadow.unwrap_or(self.copy.volume());
        Entry {
            destination: self.destination.id,
            trade: self.trade,
            key: None,
            revision: 1,
            is_retired: false,
            at: now,
            action,
            status,
            cause: None,
            reason: None,
            symbol: contract.map(|contract| contract.name.clone()).unwrap_or_default(),
            pip: contract.map(|contract| contract.pip),
            is_reversed: self.is_reversed,
            order_type: None,
            ordered: Volume::ZERO,
            side: if matches!(action, Action::Reduce | Action::Close) { side.opposite() } else { side },
            source_volume: self.source.volume(),
            source_at: None,
            source_price: None,
            volume: Volume::ZERO,
            before: held,
            intended: held,
            ratio: None,
            filled_at: None,
            price: None,
            mirrored: Some(StopLevels::default()),
            levels: LevelState::default(),
            lot: contract.map(|contract| contract.lot),
            is_superseded: false,
            closing_order: None,
            untold: Vec::new(),
        }
    }
}
