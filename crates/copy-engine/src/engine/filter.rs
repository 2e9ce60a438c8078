//! The rules that keep a copy from opening or growing. None of them applies to a close.

use std::fmt::Display;

use cfleet_types::HumanDuration;

use super::skip::{SkipReason, fail, skip};
use super::view::View;
use super::{Party, Tick};
use crate::{Cause, OrderType, Time};

fn require(condition: bool, cause: Cause, otherwise: impl Display) -> Result<(), SkipReason> {
    if condition { Ok(()) } else { Err(skip(cause, otherwise)) }
}

/// Checks that the trade is one to copy at all. `kind` is the type of the source's order.
pub fn admit(kind: OrderType, view: &View) -> Result<(), SkipReason> {
    let rules = &view.destination.rules;
    let (label, side) = view.source.label_and_side().ok_or(SkipReason::NotYet)?;
    require(
        rules.direction.is_none_or(|only| only == side),
        Cause::Direction,
        format_args!("It is a {side}, which is not the `direction`"),
    )?;
    require(
        rules.order_types.is_empty() || rules.order_types.contains(&kind),
        Cause::OrderType,
        format_args!("A {kind} order is not among the `orderTypes`"),
    )?;
    require(
        rules.labels.is_empty() || rules.labels.iter().any(|wanted| wanted.as_str() == label),
        Cause::Label,
        format_args!("Its label, {label:?}, is not among the `labels`"),
    )
}

/// Checks that the copy may open or grow now, to follow what the source did at `source_at`.
pub fn may_grow(source_at: Option<Time>, view: &View, tick: &mut Tick) -> Result<(), SkipReason> {
    let rules = &view.destination.rules;
    let now = tick.now;
    if let Some((_, reason)) = view.restriction(tick) {
        return Err(skip(Cause::Mode, reason));
    }
    require(!rules.manage_only, Cause::ManageOnly, "The destination only manages the copies that it has")?;
    if let Some(lock_out) = view.lock_out {
        return Err(skip(Cause::LockedOut, lock_out));
    }
    if let Some(hours) = rules.hours.filter(|hours| !hours.contain(now)) {
        return Err(skip(Cause::Hours, format_args!("It is outside the `hours` of {hours} UTC")));
    }
    let age = source_at.and_then(|at| (now - at).to_std().ok()).unwrap_or_default();
    if age > rules.max_delay.0 {
        return Err(fail(
            Cause::TooOld,
            format_args!("It is {} old, which is over the `maxDelay`", HumanDuration::rounded(age)),
        ));
    }
    // The guards must have seen the equity first.
    if rules.guards.needs_equity() {
        view.copy_account.funds(Party::Destination(view.destination.id), tick).ok_or(SkipReason::NotYet)?;
    }
    if view.are_guards_behind { Err(SkipReason::NotYet) } else { Ok(()) }
}
