//! Journals the closes and changes of levels that would have been sent for a copy in shadow mode.
//!
//! Such a copy exists only in the journal. The orders that would size it are decided like real ones.

use super::Tick;
use super::trade::Trade;
use super::view::View;
use crate::{Action, Entry, LevelState, Status, Volume};

/// Returns a note if the source has closed or changed its levels. The close is written together with the trade's
/// retirement, and so only once.
pub fn follow(trade: &mut Trade, view: &View, tick: &mut Tick) -> Option<Entry> {
    view.shadow?;
    let latest = trade.entries().last().filter(|latest| !latest.is_retired && !latest.is_superseded)?;
    if view.source.is_empty() {
        return close(trade, view, tick);
    }
    let levels = view.levels().filter(|levels| latest.mirrored.unwrap_or_default() != *levels)?;
    let note =
        Entry { reason: Some(levels.to_string()), ..view.entry(Action::Protect, Status::Shadow, tick.now) };
    trade.set_level_record(levels, LevelState::default());
    Some(note)
}

/// Returns the note that the copy would have been closed.
pub fn close(trade: &Trade, view: &View, tick: &Tick) -> Option<Entry> {
    let opening = trade.entries().find(|entry| entry.status == Status::Shadow)?;
    let reversal = view.source.position.and_then(|position| position.deal);
    let deal = reversal.or(view.source_account.book.closing_deal(view.trade));
    Some(Entry {
        symbol: opening.symbol.clone(),
        lot: opening.lot,
        side: opening.side.opposite(),
        volume: view.shadow?,
        intended: Volume::ZERO,
        source_at: deal.map(|deal| deal.at),
        source_price: deal.and_then(|deal| deal.price),
        ..view.entry(Action::Close, Status::Shadow, tick.now)
    })
}
