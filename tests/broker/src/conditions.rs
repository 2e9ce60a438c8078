//! How an account behaves: what tests change as they go, and what differs from one broker to the next.

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::Millis;

/// The state of the market and of the account from now on.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Conditions {
    /// Every trading request that comes over the API is refused with this code.
    pub refusal: Option<String>,
    /// Every market order that comes over the API is accepted, and then rejected with this code.
    pub late_refusal: Option<String>,
    /// The account is logged out, and cannot log in.
    pub is_disabled: bool,
    /// Its requests vanish, while the connection serves other accounts.
    pub is_deaf: bool,
    /// Its list of deals cannot be read.
    pub fails_to_list_deals: bool,
    /// An order fills in two deals, if it can be split.
    pub fills_in_parts: bool,
    /// What is left after an order's first deal is cancelled.
    pub cancels_the_rest: bool,
    /// The ask is this many steps of a symbol's last digit above the bid.
    pub spread_points: i64,
    /// A market order fills this many steps of the last digit worse than the quoted price.
    pub slippage_points: i64,
    /// How long a market order that comes over the API stays accepted before anything more happens to it.
    pub fill_delay: Millis,
    /// The commission for opening a lot, and again for closing it, in cents.
    pub commission_per_lot: i64,
    /// The fee on a profit or loss that is not in the deposit currency, in hundredths of a percent.
    pub conversion_fee: i64,
}

/// One choice for each point on which recordings, documentation and users' reports allow two behaviours.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Variant {
    /// The only fill of an order whose rest is cancelled is reported inside the cancellation.
    pub tells_fill_in_cancellation: bool,
    /// Such a cancellation carries the deal too.
    pub has_deal_in_cancellation: bool,
    /// A fill of a part comes as `ORDER_FILLED`, and not as `ORDER_PARTIAL_FILL`.
    pub tells_part_as_filled: bool,
    /// No fill's event has the position's levels. Otherwise only the first lacks them.
    pub omits_levels_from_fills: bool,
    /// An order that was accepted is refused by an error with its `clientMsgId`, and not by `ORDER_REJECTED`.
    pub rejects_by_error: bool,
    /// A take profit that the price has passed is accepted, and fills at once.
    pub accepts_passed_target: bool,
    /// `trailingStopLoss` without a stop is refused on orders, as it is on positions.
    pub checks_trailing_on_orders: bool,
    /// A market-range order also misses a price that is better than its range.
    pub has_two_sided_range: bool,
    /// A reversed position counts as opened at the reversal.
    pub reopens_on_reversal: bool,
    /// The `delta` of a withdrawal is negative.
    pub signs_withdrawals: bool,
    /// History lists begin with the oldest item.
    pub lists_oldest_first: bool,
    /// The order list leaves out rejected orders.
    pub omits_rejected_orders: bool,
    /// The open orders leave out a market order that has been accepted and has not ended.
    pub omits_working_orders: bool,
    /// The bid and the ask come in separate events.
    pub has_one_sided_spots: bool,
    /// Amounts of money have 8 digits after the point, and not 2.
    pub has_eight_money_digits: bool,
    /// How long after a fill the protective order appears.
    pub protection_delay: Millis,
    /// How long a deal is missing from the history.
    pub history_delay: Millis,
}

impl Variant {
    pub fn drawn(random: &mut Rng) -> Self {
        Self {
            tells_fill_in_cancellation: random.bool(),
            has_deal_in_cancellation: random.bool(),
            tells_part_as_filled: random.bool(),
            omits_levels_from_fills: random.bool(),
            rejects_by_error: random.bool(),
            accepts_passed_target: random.bool(),
            checks_trailing_on_orders: random.bool(),
            has_two_sided_range: random.bool(),
            reopens_on_reversal: random.bool(),
            signs_withdrawals: random.bool(),
            lists_oldest_first: random.bool(),
            omits_rejected_orders: random.bool(),
            omits_working_orders: random.bool(),
            has_one_sided_spots: random.bool(),
            protection_delay: if random.bool() { 0 } else { random.i64(1..500) },
            history_delay: if random.bool() { 0 } else { random.i64(1..3000) },
            has_eight_money_digits: random.bool(),
        }
    }
}
