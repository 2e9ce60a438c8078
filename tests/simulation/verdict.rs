//! Judges a schedule's ledgers, and describes what led to each violation.

use std::collections::BTreeMap;

use cfleet_broker_simulator::Ledger;
use cfleet_copy_engine::{DestinationId, Entry, Party, PositionId, Status};
use cfleet_tests::copy::RandomRules;
use cfleet_tests::copy::judge::{Case, Exemptions, Violation, original_of};
use cfleet_tests::copy::review::is_known_to_be_down;

use crate::schedule::Schedule;

/// Each violation with the index of its account, and its story.
type Findings = BTreeMap<(usize, Violation), String>;

impl Schedule {
    /// Returns the violations after the schedule has ended, in words.
    pub fn judge(&self) -> Vec<String> {
        let mut found = self.silences.clone();
        let judge = |case: &Case, drawn: &RandomRules| {
            [case.violations(), drawn.breaches(case.source, case.destination)].concat()
        };
        found.extend(self.judge_by(judge).into_values());
        for (account, id) in &self.own_positions {
            let ledger = self.world.accounts[*account].ledger();
            if ledger.holdings.iter().any(|own| own.id == *id && own.instructions.len() > 1) {
                found.push(format!("The owner's own position {id} was touched"));
            }
        }
        found
    }

    /// Returns the copies that are wrong without their user having been notified.
    pub fn judge_silence(&self) -> Findings {
        let is_source_down = is_known_to_be_down(&self.world.journal.notifications(Party::Source));
        self.judge_by(|case, _| {
            let is_down = is_source_down || is_known_to_be_down(case.notifications);
            if is_down { Vec::new() } else { case.silences() }
        })
    }

    fn judge_by(&self, judge: impl Fn(&Case, &RandomRules) -> Vec<Violation>) -> Findings {
        let source = &self.world.accounts[0].ledger();
        let mut found = Findings::new();
        for (account, (settings, drawn)) in (1..).zip(self.world.destinations.iter().zip(&self.drawn)) {
            let destination = &self.world.accounts[account].ledger();
            let mut exemptions = self.exemptions(settings.id, drawn, source);
            let unsaved = self.world.hosts.iter().flat_map(|host| &host.unsaved_stops);
            let changed: Vec<_> = unsaved.chain(&self.changed_levels).collect();
            let copies =
                destination.holdings.iter().filter(|copy| changed.contains(&&(account, PositionId(copy.id))));
            exemptions.changed_levels.extend(copies.filter_map(original_of));
            let notifications = &self.world.journal.notifications(Party::Destination(settings.id));
            let rules = &drawn.rules;
            let factor = drawn.factor;
            let case = Case { source, destination, rules, factor, exemptions: &exemptions, notifications };
            for violation in judge(&case, drawn) {
                let story = self.story(&violation, &case, account);
                found.insert((account, violation), story);
            }
        }
        found
    }

    fn exemptions(&self, destination: DestinationId, drawn: &RandomRules, source: &Ledger) -> Exemptions {
        let journal = &self.world.journal;
        let mut exemptions = Exemptions::default();
        for entry in journal.entries.iter().filter(|entry| entry.destination == destination) {
            let is_excuse = match entry.status {
                // Only a fault may put an order in doubt.
                Status::InDoubt | Status::Dismissed => self.faults > 0,
                Status::Skipped => entry.cause.is_some_and(|cause| drawn.explains(cause.as_str())),
                Status::Shadow => true,
                _ => false,
            };
            exemptions.exempt.extend(is_excuse.then_some(entry.trade.0));
            let reason = entry.reason.as_deref().unwrap_or_default();
            exemptions.note_shortfall(entry.trade.0, entry.action.as_str(), entry.status.as_str(), reason);
        }
        if journal.watches.get(&destination).is_some_and(|watch| !watch.lock_outs.is_empty()) {
            exemptions.exempt.extend(source.holdings.iter().map(|original| original.id));
        }
        exemptions
    }

    fn story(&self, violation: &Violation, case: &Case, account: usize) -> String {
        let trade = violation.trade;
        let destination = self.world.destinations[account - 1].id;
        let mut lines = vec![format!("{violation:?} {}", case.rules)];
        lines.extend([0, account].map(|account| format!("{:?}", self.world.accounts[account].variant)));
        for entry in &self.world.journal.entries {
            let Entry { at, key, action, status, source_volume, volume, intended, reason, .. } = entry;
            if (entry.destination, entry.trade.0) == (destination, trade) {
                let sizes = format!("{source_volume} → {intended} by {volume}");
                lines.push(format!("{at} {key:?} {action} {status} {sizes}: {reason:?}"));
            }
        }
        let originals = case.source.holdings.iter().filter(|original| original.id == trade);
        let copies = case.destination.holdings.iter().filter(|copy| original_of(copy) == Some(trade));
        lines.extend(
            originals.chain(copies).map(|holding| format!("{holding:?}").replace("Instruction", "\n    ")),
        );
        lines.extend(
            case.notifications.iter().filter(|message| message.contains(&trade.to_string())).cloned(),
        );
        lines.join("\n  ")
    }
}
