//! What would have been sent for a copy that exists only in the journal, other than orders that size it.

use super::Round;
use super::errand::describe;
use super::trade::Trade;
use super::view::View;
use crate::{Action, Entry, Status, Volume};

/// The close is written together with the trade's retirement, and so only once.
pub fn follow(trade: &mut Trade, view: &View, round: &Round) -> Option<Entry> {
    let (held, latest) = (view.shadow?, trade.entries().last().filter(|latest| !latest.is_retired)?);
    let note =
        |action| Entry { symbol: latest.symbol.clone(), ..view.entry(action, Status::Shadow, round.now) };
    if view.source.is_empty() {
        let opening = trade.entries().find(|entry| entry.status == Status::Shadow)?;
        let deal = view.source_account.book.closing_deal(view.trade);
        return Some(Entry {
            side: opening.side.opposite(),
            volume: held,
            intended: Volume::ZERO,
            source_at: deal.map(|deal| deal.at),
            source_price: deal.and_then(|deal| deal.price),
            ..note(Action::Close)
        });
    }
    let protection = view.protection().filter(|protection| latest.mirrored != Some(*protection))?;
    let note = Entry { reason: Some(describe(protection)), ..note(Action::Protect) };
    trade.set_mirrored(Some(protection));
    Some(note)
}
