//! The record of every decision. It is also all that one host of a profile leaves to the next.

use std::fmt;

use cfleet_types::{Fingerprint, keyword};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::{
    DealId, DestinationId, OrderId, OrderType, PositionId, Price, Ratio, Side, StopLevels, Time, TraderId,
    Volume,
};

/// The deal or order at the source that an order copies. A destination gets at most one order for each key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Key {
    /// A fill that opened or resized the source's position.
    Deal(DealId),
    /// A pending order that the source placed.
    Order(OrderId),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Deal(id) => write!(f, "d{}", id.0),
            Self::Order(id) => write!(f, "o{}", id.0),
        }
    }
}

/// A short hash of a source and a destination account, between which there is only ever one path.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PathTag(u32);

impl PathTag {
    /// Returns the tag for copying in this direction. It does not depend on the profile.
    pub fn of(source: TraderId, destination: TraderId) -> Self {
        let [a, b, c, d, ..] = Fingerprint::of(format!("{}>{}", source.0, destination.0).as_bytes()).0;
        Self(u32::from_be_bytes([a, b, c, d]))
    }
}

/// Marks an order and its position as a copy. It fits the 50 characters of a `clientOrderId`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Label {
    /// The two accounts that it is copied between.
    pub path: PathTag,
    /// The source's position.
    pub trade: PositionId,
    /// What the order copies.
    pub key: Key,
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cf{:08x}.{}{}", self.path.0, self.trade.0, self.key)
    }
}

impl Label {
    /// Reads an order's or a position's label. Returns `None` unless it marks a copy on this path.
    pub fn parse(text: &str, path: PathTag) -> Option<Self> {
        let (tag, rest) = text.strip_prefix("cf")?.split_once('.')?;
        let (trade, key) = rest.split_at(rest.find(['d', 'o'])?);
        let id = key[1..].parse().ok()?;
        let key = if key.starts_with('d') { Key::Deal(DealId(id)) } else { Key::Order(OrderId(id)) };
        if u32::from_str_radix(tag, 16) != Ok(path.0) {
            return None;
        }
        Some(Self { path, trade: PositionId(trade.parse().ok()?), key })
    }
}

keyword! {
    /// What a journal entry does to a copy.
    Action {
        /// A market order opens the copy.
        Open = "open",
        /// A market order adds to the copy.
        Increase = "increase",
        /// A part of the copy is closed.
        Reduce = "reduce",
        /// A pending order is placed.
        Place = "place",
        /// The whole copy is closed.
        Close = "close",
        /// The stop loss, the take profit or the trailing is changed.
        Protect = "protect",
        /// The terms or the volume of a pending order are changed.
        Amend = "amend",
        /// A pending order is cancelled.
        Cancel = "cancel",
    }
}

keyword! {
    /// How the order of a journal entry stands.
    Status {
        /// It is journalled, so it may have been sent.
        Sending = "sending",
        /// The broker has carried it out.
        Copied = "copied",
        /// A rule kept it from being sent.
        Skipped = "skipped",
        /// The broker has refused it, or has not filled it.
        Rejected = "rejected",
        /// It would have been sent, but for shadow mode.
        Shadow = "shadow",
        /// It certainly had no effect, and is decided anew.
        Unsent = "unsent",
        /// It got no answer, and the broker has no trace of it. Nothing resends or replaces it.
        InDoubt = "inDoubt",
        /// A person has given up waiting for it.
        Dismissed = "dismissed",
        /// It is a pending order that is being cancelled, since the source's has filled.
        Replacing = "replacing",
        /// It is a pending order that was cancelled or expired unfilled, so a market order may take its place.
        Withdrawn = "withdrawn",
    }
}

keyword! {
    /// Why something was skipped.
    Cause {
        /// The source opened the trade before the destination began to copy.
        Predates = "predates",
        /// The profile or the destination is not running.
        Mode = "mode",
        /// The destination only manages its copies, or a real copy would have grown in shadow mode.
        ManageOnly = "manageOnly",
        /// A guard has locked the destination out.
        LockedOut = "lockedOut",
        /// The trade is older than `maxDelay`.
        TooOld = "tooOld",
        /// The rules leave the symbol out, or the destination does not have it.
        Symbol = "symbol",
        /// The trade's side is not the `direction`.
        Direction = "direction",
        /// The source's order is not of one of the `orderTypes`.
        OrderType = "orderType",
        /// The trade's label is not among the `labels`.
        Label = "label",
        /// It is outside the `hours`.
        Hours = "hours",
        /// The price has moved beyond `maxSlippagePips`, or beyond the copy's levels.
        Slippage = "slippage",
        /// An account has no funds to size the copy by.
        NoFunds = "noFunds",
        /// `riskPercent` found no stop, and there are no `fallbackLots`.
        NoStop = "noStop",
        /// The order would be under the minimum.
        TooSmall = "tooSmall",
        /// The copy is at its maximum already.
        AtMaximum = "atMaximum",
        /// The copy would be over `sanityLots` or `sanityMultiple`.
        Sanity = "sanity",
        /// The rules `ignore` this kind of change.
        Ignored = "ignored",
        /// There is no copy to resize.
        NoCopy = "noCopy",
        /// A copy was found that the journal did not have, and is followed from its present size.
        Adopted = "adopted",
        /// The copy was closed by its own stop or by its owner.
        ClosedAtDestination = "closedAtDestination",
    }
}

impl Status {
    /// Whether the destination's volume may yet change by it.
    pub fn is_unresolved(self) -> bool {
        matches!(self, Self::Sending | Self::InDoubt | Self::Replacing)
    }
}

/// One decision about a copy, and what came of it. It is stored as JSON, so a field may be added only with a default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// The destination that has the copy.
    pub destination: DestinationId,
    /// The source's position.
    pub trade: PositionId,
    /// What the order copies. An entry with a key is saved before its order is sent. One without is a note, which is
    /// written once, afterwards, as for a request that is safe to send twice.
    pub key: Option<Key>,
    /// A number that rises with each change. A write that does not raise it is refused.
    pub revision: i32,
    /// Whether nothing more can come of the trade, so that the next host need not load the entry.
    pub is_retired: bool,
    /// When it was decided, by the host's clock.
    pub at: Time,
    /// What the order does.
    pub action: Action,
    /// How the order stands.
    pub status: Status,
    /// Why it was skipped, if it was.
    pub cause: Option<Cause>,
    /// An explanation for people, such as how the size was worked out or why the order failed.
    pub reason: Option<String>,
    /// The destination's name for the symbol, or the source's if the destination has none.
    pub symbol: String,
    /// The size of the symbol's pip.
    pub pip: Option<Price>,
    /// Whether the copy takes the other side. It keeps that, whatever becomes of the rules.
    #[serde(default)]
    pub is_reversed: bool,
    /// The type of the source's opening order. Only an entry that opens or places has it.
    pub order_type: Option<OrderType>,
    /// The whole volume of the source's opening order. It is zero once the source has scaled in or out.
    #[serde(default)]
    pub ordered: Volume,
    /// The side of the order, which for a close is the opposite of the copy's.
    pub side: Side,
    /// The source's whole position.
    pub source_volume: Volume,
    /// When the source's deal or order happened, by its broker's clock.
    pub source_at: Option<Time>,
    /// The price of the source's deal.
    pub source_price: Option<Price>,
    /// The volume of the order.
    pub volume: Volume,
    /// The copy's volume before the order.
    pub before: Volume,
    /// The volume that the copy should have after the order.
    pub intended: Volume,
    /// The copy's volume over the source's, by which later changes are sized.
    pub ratio: Option<Ratio>,
    /// When the order filled, by the destination's broker's clock.
    pub filled_at: Option<Time>,
    /// The price at which the order filled.
    pub price: Option<Price>,
    /// The source's levels as they were last copied, so that the owner's own changes are left alone. It is `None`
    /// while both of the copy's levels are to be set to the source's.
    pub mirrored: Option<StopLevels>,
    /// How the copy's levels stand to the source's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub levels: LevelState,
    /// The size of the symbol's lot.
    #[serde(default)]
    pub lot: Option<Volume>,
    /// Whether the source has reversed its position since, so that a copy that this entry opened is to be closed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_superseded: bool,
    /// The id that the broker gave a partial close when it accepted it. Such an order has no label.
    #[serde(default, skip_serializing_if = "is_default")]
    pub closing_order: Option<OrderId>,
    /// The notifications about the copy that the user has yet to get.
    #[serde(default, skip_serializing_if = "is_default")]
    pub untold: Vec<String>,
}

/// How a copy's levels stand to the source's.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LevelState {
    /// Whether a request may have changed the stop loss, so that the copy's is not to be taken for the owner's own.
    pub is_stop_changing: bool,
    /// Whether a request may have changed the take profit in the same way.
    pub is_target_changing: bool,
    /// The changes at the destination that the user has been notified of.
    pub own: Vec<OwnLevel>,
}

keyword! {
    /// A change that the owner has made to a copy's levels.
    OwnLevel {
        /// The stop loss differs from the source's.
        StopLoss = "stopLoss",
        /// The stop loss has been removed.
        NoStopLoss = "noStopLoss",
        /// The take profit differs from the source's.
        TakeProfit = "takeProfit",
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Entry {
    /// Returns the side that the source's position had.
    pub fn source_side(&self) -> Side {
        let is_closing = matches!(self.action, Action::Reduce | Action::Close);
        if is_closing == self.is_reversed { self.side } else { self.side.opposite() }
    }

    /// Returns the order's volume in lots. It is `None` for entries of release 0.1.0, which lack the size of a lot.
    pub fn lots(&self) -> Option<Decimal> {
        self.volume.in_lots(self.lot?)
    }

    /// Queues a notification that the order, which opens or adds, has left the copy smaller than the rules call for.
    pub fn note_shortfall(&mut self, reason: &str) {
        let outcome = match self.action {
            _ if self.status == Status::Copied => "The copy is smaller than it should be",
            Action::Increase => "The copy has not grown with it",
            _ => "It was not copied",
        };
        self.untold.push(format!("{outcome} ({reason})"));
    }

    /// Returns the time from the source's fill to the copy's, by the brokers' clocks.
    pub fn latency(&self) -> Option<chrono::TimeDelta> {
        Some(self.filled_at? - self.source_at?)
    }

    /// Returns the difference between the two fills' prices. It is above zero if the copy did worse.
    pub fn slippage(&self) -> Option<Decimal> {
        Some(self.side.signed(self.price?.checked_sub(self.source_price?)?).normalize())
    }
}

#[test]
fn the_longest_label_fits_and_is_read_only_on_its_path() {
    let path = PathTag::of(TraderId(1), TraderId(2));
    let back = PathTag::of(TraderId(2), TraderId(1));
    let label = Label { path, trade: PositionId(i64::MAX), key: Key::Order(OrderId(i64::MAX)) };
    let text = label.to_string();
    assert_eq!((text.len(), Label::parse(&text, path), Label::parse(&text, back)), (50, Some(label), None));
}
