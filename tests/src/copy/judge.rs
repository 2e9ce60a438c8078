//! Compares two of the broker's ledgers. It shares no code with the engine.

use std::collections::{BTreeMap, BTreeSet};

use cfleet_broker_simulator::{Holding, Instruction, Ledger};

/// The coarsest broker has one digit fewer than the source, which moves a price by less than this share.
const ROUNDING: f64 = 0.000_1;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    Duplicated(i64, &'static str),
    Missed(i64, &'static str),
    /// A copy that the rules do not allow.
    Forbidden(i64, &'static str),
}

/// A destination that should hold `factor` times the source's units or, without one, something of each trade.
pub struct Case<'a> {
    pub source: &'a Ledger,
    pub destination: &'a Ledger,
    pub factor: Option<i64>,
    /// The source's positions for which a rule has skipped an order, or an order is in doubt.
    pub excused: &'a BTreeSet<i64>,
}

/// The source's position that a label such as `cf0a1b2c3d.17d42` names.
pub fn original_of(copy: &Holding) -> Option<i64> {
    copy.label.strip_prefix("cf")?.split(['.', 'd', 'o']).rev().nth(1)?.parse().ok()
}

impl Case<'_> {
    pub fn violations(&self) -> Vec<Violation> {
        let mut copies = BTreeMap::<_, Vec<_>>::new();
        for copy in &self.destination.holdings {
            copies.entry(original_of(copy)).or_default().push(copy);
        }
        let verdicts = self.source.holdings.iter().filter_map(|original| {
            let copies = copies.remove(&Some(original.id)).unwrap_or_default();
            (self.doubling(original, &copies).map(|how| Violation::Duplicated(original.id, how)))
                .or_else(|| self.lapse(original, &copies).map(|how| Violation::Missed(original.id, how)))
        });
        verdicts.collect()
    }

    fn doubling(&self, original: &Holding, copies: &[&Holding]) -> Option<&'static str> {
        let orders = copies.iter().flat_map(|copy| &copy.instructions);
        let labels: Vec<_> = orders.filter_map(|order| order.client_id.as_ref()).collect();
        let real: Vec<_> =
            copies.iter().filter(|copy| copy.bought() > 0 || copy.pending().is_some()).collect();
        // A pending order fills by its own broker's prices, with the volume that it had then.
        let follows_deals = |copy: &&&&Holding| copy.instructions.iter().all(|order| order.price.is_none());
        let copy = real.first().filter(follows_deals).zip(self.factor);
        if BTreeSet::from_iter(&labels).len() < labels.len() {
            Some("the broker accepted one order twice")
        } else if real.len() > 1 {
            Some("it has two copies")
        } else if copy.is_some_and(|(copy, factor)| copy.bought() > original.bought() * factor) {
            Some("its copy grew by more than it did")
        } else if copy.is_some_and(|(copy, factor)| trimmed(copy, true) > trimmed(original, false) * factor) {
            Some("its copy was reduced by more than it was")
        } else {
            None
        }
    }

    fn lapse(&self, original: &Holding, copies: &[&Holding]) -> Option<&'static str> {
        let copy = copies.iter().find(|copy| copy.volume > 0 || copy.pending().is_some());
        let (held, waiting) = (copy.map_or(0, |copy| copy.volume), copy.and_then(|copy| copy.pending()));
        if original.volume == 0 && original.pending().is_none() {
            return copy.map(|_| "its copy outlives it");
        }
        if self.excused.contains(&original.id) {
            return None;
        }
        let Some(factor) = self.factor else { return copy.is_none().then_some("it has no copy") };
        if let Some(order) = original.pending() {
            let is_alike =
                |copy: &Instruction| copy.volume == order.volume * factor && is_near(copy.price, order.price);
            return (held == 0 && !waiting.is_some_and(is_alike))
                .then_some("its pending order is not mirrored");
        }
        if held != original.volume * factor || waiting.is_some() {
            return Some("its copy has the wrong volume");
        }
        None
    }

    /// The positions whose copies have other stops, and those copies. A trailing stop moves with each broker's own prices.
    pub fn stale_stops(&self) -> impl Iterator<Item = (i64, i64)> {
        let differs = |copy: &Holding, original: &Holding| {
            copy.is_trailing != original.is_trailing
                || !is_near(copy.take_profit, original.take_profit)
                || !original.is_trailing && !is_near(copy.stop_loss, original.stop_loss)
        };
        self.destination.open().filter_map(move |copy| {
            let original = self.source.open().find(|original| Some(original.id) == original_of(copy))?;
            (copy.volume.min(original.volume) > 0 && differs(copy, original))
                .then_some((original.id, copy.id))
        })
    }
}

/// How much was closed, less the order that closed it for good.
fn trimmed(holding: &Holding, only_by_api: bool) -> i64 {
    let closes = holding.instructions.iter().filter(|order| order.is_closing && order.filled > 0);
    let partial = closes.rev().skip(usize::from(holding.volume == 0 && only_by_api));
    partial.filter(|order| order.is_from_api || !only_by_api).map(|order| order.filled).sum()
}

fn is_near(a: Option<f64>, b: Option<f64>) -> bool {
    a.zip(b).map_or(a == b, |(a, b)| (a - b).abs() <= b * ROUNDING)
}
