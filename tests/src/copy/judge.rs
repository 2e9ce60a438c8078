//! Compares a destination's ledger with its source's. This shares no code with the copy engine, so that one mistake
//! cannot be in both.

use std::collections::{BTreeMap, BTreeSet};

use cfleet_broker_simulator::{Holding, Instruction, Ledger};
use serde_json::Value;

use super::levels::{self, is_near};

/// The way in which a copy is wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// Something that the source did once has been done more than once at the destination.
    Duplicated,
    /// Something that the source did has not been done at the destination.
    Missed,
    /// The rules do not allow the copy.
    Forbidden,
    /// The copy has been without a stop that it could have had.
    Unprotected,
    /// The copy is wrong, and its user has not been notified.
    Silent,
}

/// One position whose copy is wrong.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Violation {
    /// The kind of violation, by which reports count it.
    pub verdict: Verdict,
    /// The id of the source's position.
    pub trade: i64,
    /// What is wrong, in words for the report.
    pub how: &'static str,
}

/// The source's positions whose copies may differ from them, for a reason that the journal gives.
#[derive(Default)]
pub struct Exemptions {
    /// A rule has skipped an order, an order is in doubt, or the copy's owner has closed it.
    pub exempt: BTreeSet<i64>,
    /// An order was not filled or could not be sent, so the copy may be too small. Its user must have been notified.
    pub short: BTreeSet<i64>,
    /// The levels were changed by the copy's owner, or by a request that a fault delayed.
    pub changed_levels: BTreeSet<i64>,
}

/// One destination to be judged, with all that is known about it.
pub struct Case<'a> {
    /// The broker's record of the source account.
    pub source: &'a Ledger,
    /// The broker's record of the destination account.
    pub destination: &'a Ledger,
    /// The destination's rules, as they were sent to the API.
    pub rules: &'a Value,
    /// Each copy should have this many times the source's units. Without a factor, any volume will do.
    pub factor: Option<i64>,
    /// The positions whose copies need not match.
    pub exemptions: &'a Exemptions,
    /// The notifications that name the destination's account.
    pub notifications: &'a [String],
}

/// Returns the id of the source's position that a copy's label, such as `cf0a1b2c3d.17d42`, names.
pub fn original_of(copy: &Holding) -> Option<i64> {
    copy.label.strip_prefix("cf")?.split(['.', 'd', 'o']).rev().nth(1)?.parse().ok()
}

impl Case<'_> {
    /// Judges the ledgers after all faults have ended, and the copies have had time to become right.
    pub fn violations(&self) -> Vec<Violation> {
        let mut copies = BTreeMap::<_, Vec<_>>::new();
        for copy in &self.destination.holdings {
            copies.entry(original_of(copy)).or_default().push(copy);
        }
        let verdicts = self.source.holdings.iter().filter_map(|original| {
            let copies = copies.remove(&Some(original.id)).unwrap_or_default();
            let (verdict, how) = (self.duplication(original, &copies).map(|how| (Verdict::Duplicated, how)))
                .or_else(|| self.wrong_size(original, &copies))
                .or_else(|| copies.iter().find_map(|copy| levels::judge(self, original, copy)))?;
            Some(Violation { verdict, trade: original.id, how })
        });
        verdicts.collect()
    }

    /// Judges the ledgers 30 seconds into a fault. Copies may be wrong then, provided that their user knows.
    pub fn silences(&self) -> Vec<Violation> {
        let is_unreported = |violation: &Violation| !self.is_notified(violation.trade, "");
        let wrong =
            self.violations().into_iter().filter(|violation| violation.verdict != Verdict::Duplicated);
        wrong
            .filter(is_unreported)
            .map(|violation| Violation { verdict: Verdict::Silent, ..violation })
            .collect()
    }

    /// Returns whether a notification names the source's position and has these words.
    pub(super) fn is_notified(&self, trade: i64, words: &str) -> bool {
        self.notifications
            .iter()
            .any(|message| message.contains(&trade.to_string()) && message.contains(words))
    }

    /// Describes how the copies have done more than the original, if they have.
    fn duplication(&self, original: &Holding, copies: &[&Holding]) -> Option<&'static str> {
        let orders = copies.iter().flat_map(|copy| &copy.instructions);
        let labels: Vec<_> = orders.filter_map(|order| order.client_id.as_ref()).collect();
        let real: Vec<&Holding> =
            copies.iter().copied().filter(|copy| copy.bought() > 0 || copy.pending().is_some()).collect();
        // A pending order fills by its own broker's prices, with the volume that it had then.
        let follows_deals = |copy: &Holding| copy.instructions.iter().all(|order| order.price.is_none());
        // Volumes can be compared only if the factor is known and the original has never been reversed.
        let copy = match (real.first(), self.factor) {
            (Some(copy), Some(factor)) if follows_deals(copy) && original.history.reversals == 0 => {
                Some((*copy, factor))
            }
            _ => None,
        };
        let closed = |holding: &Holding, counts: fn(&Instruction) -> bool| {
            let closes = holding.instructions.iter().filter(|order| order.is_closing && counts(order));
            closes.map(|order| order.filled).sum::<i64>()
        };
        let is_overtrimmed = |(copy, factor): (&Holding, i64)| {
            closed(copy, |order| order.is_from_api && !order.is_full_close)
                > closed(original, |_| true) * factor
        };
        if BTreeSet::from_iter(&labels).len() < labels.len() {
            Some("the broker accepted one order twice")
        } else if real.len() > 1 + original.history.reversals {
            Some("it has two copies")
        } else if copy.is_some_and(|(copy, factor)| copy.bought() > original.bought() * factor) {
            Some("its copy grew by more than it did")
        } else if copy.is_some_and(is_overtrimmed) {
            Some("its copy was reduced by more than it was")
        } else {
            None
        }
    }

    /// Finds a copy that is missing, is left over, or has the wrong volume.
    fn wrong_size(&self, original: &Holding, copies: &[&Holding]) -> Option<(Verdict, &'static str)> {
        let mut open = copies.iter().filter(|copy| copy.volume > 0 || copy.pending().is_some());
        let is_reversed = self.rules["reverse"] == true;
        if original.volume == 0 && original.pending().is_none() {
            return open.next().map(|_| (Verdict::Missed, "its copy outlives it"));
        }
        if open.clone().any(|copy| (copy.is_buy != original.is_buy) != is_reversed) {
            return Some((Verdict::Missed, "its copy outlives its reversal"));
        }
        let is_closed_there =
            |order: &Instruction| order.is_closing && !order.is_from_api && order.filled > 0;
        let is_stopped_out = copies.last().is_some_and(|copy| copy.instructions.iter().any(is_closed_there));
        if self.exemptions.exempt.contains(&original.id) || is_stopped_out {
            return None;
        }
        let copy = open.next();
        let volume = copy.map_or(0, |copy| copy.volume);
        let waiting = copy.and_then(|copy| copy.pending());
        let how = match (self.factor, original.pending()) {
            (None, _) if copy.is_none() => "it has no copy",
            (None, _) => return None,
            (Some(factor), Some(order)) => {
                let is_alike = |copy: &Instruction| {
                    copy.volume == order.volume * factor && is_near(copy.price, order.price)
                };
                if volume != 0 || waiting.is_some_and(is_alike) {
                    return None;
                }
                "its pending order is not mirrored"
            }
            (Some(factor), None) if volume > original.volume * factor || waiting.is_some() => {
                return Some((Verdict::Missed, "its copy is too large"));
            }
            (Some(factor), None) if volume < original.volume * factor => "its copy is too small",
            (Some(_), None) => return None,
        };
        if !self.exemptions.short.contains(&original.id) {
            Some((Verdict::Missed, how))
        } else if self.is_notified(original.id, "") {
            None
        } else {
            Some((Verdict::Silent, how))
        }
    }
}

impl Exemptions {
    /// Takes note of a journal entry, as the API shows it, that leaves a copy too small through no rule.
    pub fn note_shortfall(&mut self, trade: i64, action: &str, status: &str, reason: &str) {
        let grows = ["open", "increase", "place"].contains(&action);
        let is_unfilled = grows && (status == "rejected" || reason.contains("only a part"));
        if is_unfilled || reason.contains("beyond") {
            self.short.insert(trade);
        }
    }
}
