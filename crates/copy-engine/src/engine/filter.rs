//! What keeps a copy from opening or growing. Nothing here is asked about a close.

use std::fmt::Display;

use cfleet_types::HumanDuration;

use super::view::View;
use super::{Party, Round};
use crate::{Cause, OrderType, Time};

/// Why no order is sent.
pub enum SkipReason {
    /// Something has been asked for, or is waited for.
    NotYet,
    /// A rule keeps it from being sent.
    Skip(Cause, String),
    /// The rules call for it and it cannot be sent, so it is skipped and the user is told.
    Fail(Cause, String),
}

pub fn fail(cause: Cause, reason: impl Display) -> SkipReason {
    SkipReason::Fail(cause, reason.to_string())
}

pub fn skip(cause: Cause, reason: impl Display) -> SkipReason {
    SkipReason::Skip(cause, reason.to_string())
}

fn require(holds: bool, cause: Cause, otherwise: impl Display) -> Result<(), SkipReason> {
    holds.then_some(()).ok_or_else(|| skip(cause, otherwise))
}

/// Whether the trade is one to copy at all. `kind` is that of the order behind it.
pub fn admit(kind: OrderType, view: &View) -> Result<(), SkipReason> {
    let (rules, (label, side)) =
        (&view.destination.rules, view.source.label_and_side().ok_or(SkipReason::NotYet)?);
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

/// Whether exposure may rise now, for what the source did at `source_at`.
pub fn may_grow(source_at: Option<Time>, view: &View, round: &mut Round) -> Result<(), SkipReason> {
    let (rules, now) = (&view.destination.rules, round.now);
    if let Some((_, reason)) = view.restriction(round) {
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
    if rules.guards.watch_equity() {
        view.copy_account.funds(Party::Destination(view.destination.id), round).ok_or(SkipReason::NotYet)?;
    }
    if view.are_guards_behind { Err(SkipReason::NotYet) } else { Ok(()) }
}
