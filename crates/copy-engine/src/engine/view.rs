//! One trade as both books have it at one moment.

use chrono::TimeDelta;

use super::account::Account;
use super::exposure::Exposure;
use super::skip::{SkipReason, fail, skip};
use super::{Destination, Query, Tick};
use crate::symbols::{counterpart, exclusion};
use crate::{
    Action, Aspect, Cause, Entry, Key, Label, LevelState, LockOut, Mode, Pending, PositionId, Price, Quote,
    Side, Spot, Status, StopLevels, SymbolInfo, Time, Trigger, Volume,
};

/// A price that is older than this says nothing about the present.
const SPOT_LIFETIME: TimeDelta = TimeDelta::seconds(5);

/// What the source and one destination have of one trade, with the settings that apply to it.
#[derive(Clone, Copy)]
pub struct View<'a> {
    /// The id of the source's position.
    pub trade: PositionId,
    pub destination: &'a Destination,
    pub source: Exposure<'a>,
    pub copy: Exposure<'a>,
    pub source_account: &'a Account,
    pub copy_account: &'a Account,
    /// Whether the copy takes the other side.
    pub is_reversed: bool,
    /// The volume of a copy that exists only in the journal.
    pub shadow: Option<Volume>,
    /// Whether the copy is of the side that the source had before a reversal.
    pub is_copy_superseded: bool,
    /// The destination's strictest lock-out, if one is in force.
    pub lock_out: Option<&'a LockOut>,
    /// Whether the guards have yet to judge the latest equity.
    pub are_guards_behind: bool,
    /// Whether an order for some trade at this destination awaits its outcome.
    pub is_sending: bool,
}

impl<'a> View<'a> {
    /// Returns a view of the two accounts, with no trade in it yet.
    pub fn new(destination: &'a Destination, source_account: &'a Account, copy_account: &'a Account) -> Self {
        Self {
            trade: PositionId::default(),
            destination,
            source: Exposure::default(),
            copy: Exposure::default(),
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

    /// Returns the key of the order that opened the copy.
    pub fn copy_key(&self) -> Option<Key> {
        Some(Label::parse(self.copy.label_and_side()?.0, self.destination.path)?.key)
    }

    /// Returns the stricter of the profile's and the destination's modes, also in words, unless both are running.
    pub fn restriction(&self, tick: &Tick) -> Option<(Mode, String)> {
        let (whose, mode) = match (tick.mode, self.destination.mode) {
            (Mode::Running, Mode::Running) => return None,
            (mode @ Mode::Flattened, _) | (mode, Mode::Running) => ("profile", mode),
            (_, mode) => ("destination", mode),
        };
        Some((mode, format!("The {whose} is {mode}")))
    }

    /// Returns the trade's symbol at the source. It is `None` while the source's book may be out of date.
    pub fn source_symbol(&self) -> Option<&'a SymbolInfo> {
        self.source_account.catalog()?.get(self.source.symbol_and_side()?.0)
    }

    /// Returns the copy's symbol. Without a copy, it is the symbol that the rules choose.
    pub fn copy_symbol(&self) -> Result<&'a SymbolInfo, SkipReason> {
        let unlisted = || fail(Cause::Symbol, "The broker does not list the symbol");
        let catalog = self.copy_account.catalog().ok_or_else(unlisted)?;
        if let Some((symbol, _)) = self.copy.symbol_and_side() {
            return catalog.get(symbol).ok_or_else(unlisted);
        }
        let original = self.source_symbol().ok_or_else(unlisted)?;
        let rules = &self.destination.rules;
        if let Some(reason) = exclusion(original, rules) {
            return Err(skip(Cause::Symbol, reason));
        }
        counterpart(original, rules, catalog).map_err(|reason| fail(Cause::Symbol, reason))
    }

    pub fn quote(&self, tick: &mut Tick) -> Option<Quote> {
        self.copy_account.quote(self.destination.id, self.copy_symbol().ok()?.id, tick)
    }

    /// Returns the destination's price if it is fresh, and otherwise asks for it.
    pub fn spot(&self, tick: &mut Tick) -> Option<Spot> {
        self.copy_account.spot(self.destination.id, self.copy_symbol().ok()?.id, tick)
    }

    /// Returns the destination's price of the last few seconds, and reads it again at this interval.
    pub fn polled_spot(&self, interval: TimeDelta, tick: &mut Tick) -> Option<Spot> {
        let symbol = self.copy_symbol().ok()?.id;
        let latest = self.copy_account.latest_spot(symbol);
        if latest.is_none_or(|(_, at)| tick.is_due(at + interval)) {
            tick.ask(Query::Spot(self.destination.id, symbol));
        }
        latest.filter(|(_, at)| tick.now - *at < SPOT_LIFETIME).map(|(spot, _)| spot)
    }

    /// Returns the destination's latest price, unless it was already stale when the order was decided.
    pub fn spot_at(&self, decided_at: Time) -> Option<Spot> {
        let latest = self.copy_account.latest_spot(self.copy_symbol().ok()?.id);
        latest.filter(|(_, at)| decided_at - *at < SPOT_LIFETIME).map(|(spot, _)| spot)
    }

    /// Returns the levels that the source calls for, at the destination's precision, or `None` while they are not
    /// known.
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
        Some(self.copy_symbol().ok()?.round_levels(self.unrounded_levels()?))
    }

    pub fn unrounded_levels(&self) -> Option<StopLevels> {
        let of_position = self.source.position.map(|position| position.protection);
        Some(self.mirrored(of_position.or(self.source.pending().map(|(_, terms)| terms.protection))?))
    }

    /// Combines the levels that follow the source with those that the rules leave to the copy's owner.
    pub fn with_own_levels(&self, mirrored: StopLevels, own: StopLevels) -> StopLevels {
        let stop = if self.keeps_own_stop() { own } else { mirrored };
        let target = if self.destination.rules.ignores(Aspect::TakeProfit) { own } else { mirrored };
        StopLevels { take_profit: target.take_profit, ..stop }
    }

    /// Returns what the source's pending order comes to at the destination.
    pub fn terms(&self) -> Option<Pending> {
        let (_, source) = self.source.pending()?;
        let terms = Pending {
            trigger: match source.trigger {
                same if !self.is_reversed => same,
                Trigger::Limit => Trigger::Stop,
                Trigger::Stop | Trigger::StopLimit { .. } => Trigger::Limit,
            },
            protection: self.mirrored(source.protection),
            expires_at: if self.destination.rules.ignores(Aspect::Expiry) { None } else { source.expires_at },
            ..source
        };
        Some(self.copy_symbol().ok()?.terms(terms, self.source_symbol()?))
    }

    /// Returns the level that would stop the copy out and its distance from the source's entry, if it means a loss.
    pub fn stop_and_distance(&self) -> Option<(Price, Price)> {
        let pending = self.source.pending().map(|(_, terms)| (Some(terms.price), terms.protection));
        let position = self.source.position.map(|position| (position.price, position.protection));
        let (entry, levels) = position.or(pending)?;
        let stop = if self.is_reversed { levels.take_profit? } else { levels.stop_loss? };
        let distance = self.side()?.signed(entry?.checked_sub(stop)?);
        if distance > Price::ZERO { Some((stop, distance)) } else { None }
    }

    /// Applies `reverse` and `ignore` to the source's levels.
    fn mirrored(&self, source: StopLevels) -> StopLevels {
        let follows = |aspect| !self.destination.rules.ignores(aspect);
        let StopLevels { stop_loss, take_profit, is_trailing } = source;
        let (stop_loss, take_profit) =
            if self.is_reversed { (take_profit, stop_loss) } else { (stop_loss, take_profit) };
        StopLevels {
            stop_loss: if follows(Aspect::StopLoss) { stop_loss } else { None },
            take_profit: if follows(Aspect::TakeProfit) { take_profit } else { None },
            is_trailing: is_trailing && !self.is_reversed && follows(Aspect::Trailing),
        }
    }

    /// Whether the copy's stop is left alone. An ignored trailing stop gives the copy its first level, and then moves
    /// without it.
    pub fn keeps_own_stop(&self) -> bool {
        let rules = &self.destination.rules;
        let is_trailing =
            !self.is_reversed && self.source.position.is_some_and(|source| source.protection.is_trailing);
        let has_stop = self.copy.position.is_some_and(|copy| copy.protection.stop_loss.is_some());
        rules.ignores(Aspect::StopLoss) || rules.ignores(Aspect::Trailing) && is_trailing && has_stop
    }

    /// Returns the side that a copy of the source should have.
    fn side(&self) -> Option<Side> {
        self.source.symbol_and_side().map(|(_, side)| if self.is_reversed { side.opposite() } else { side })
    }

    /// Whether the broker is working on an order that closes all or a part of the copy.
    pub fn is_being_closed(&self) -> bool {
        self.copy.position.is_some_and(|copy| self.copy_account.book.is_closing(copy.id))
    }

    pub fn is_on_wrong_side(&self) -> bool {
        self.side().zip(self.copy.symbol_and_side()).is_some_and(|(wanted, (_, current))| wanted != current)
    }

    /// Whether the source is known to have nothing that the copy could follow.
    pub fn is_orphaned(&self) -> bool {
        let is_over = self.source.is_empty() || self.is_copy_superseded || self.is_on_wrong_side();
        self.source_account.catalog().is_some() && is_over
    }

    /// Returns an entry with what the books say, for the caller to complete.
    pub fn entry(&self, action: Action, status: Status, now: Time) -> Entry {
        let side = self.copy.symbol_and_side().map(|(_, side)| side).or(self.side()).unwrap_or(Side::Buy);
        let symbol_info = self.copy_symbol().ok().or(self.source_symbol());
        let current = self.shadow.unwrap_or(self.copy.volume());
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
            symbol: symbol_info.map(|symbol_info| symbol_info.name.clone()).unwrap_or_default(),
            pip: symbol_info.map(|symbol_info| symbol_info.pip),
            is_reversed: self.is_reversed,
            order_type: None,
            ordered: Volume::ZERO,
            side: if matches!(action, Action::Reduce | Action::Close) { side.opposite() } else { side },
            source_volume: self.source.volume(),
            source_at: None,
            source_price: None,
            volume: Volume::ZERO,
            before: current,
            intended: current,
            ratio: None,
            filled_at: None,
            price: None,
            mirrored: Some(StopLevels::default()),
            levels: LevelState::default(),
            lot: symbol_info.map(|symbol_info| symbol_info.lot),
            is_superseded: false,
            closing_order: None,
            untold: Vec::new(),
        }
    }
}
