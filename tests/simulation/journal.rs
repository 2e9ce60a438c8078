//! The journal as Postgres keeps it: it has one row for each key, and only the latest generation may write.

use std::collections::BTreeMap;

use cfleet_copy_engine::{Alarm, Alert, Batch, DestinationId, Entry, GuardState, Party, Status};

#[derive(Default)]
pub struct Journal {
    pub generation: u32,
    pub entries: Vec<Entry>,
    pub watches: BTreeMap<DestinationId, GuardState>,
    pub alarms: Vec<Alarm>,
    pub alerts: Vec<Alert>,
}

impl Journal {
    /// Writes the whole batch or none of it, and returns whether it was written.
    pub fn write(&mut self, generation: u32, Batch { entries, watches, alerts }: &Batch) -> bool {
        let is_newer = |new| self.row_of(new).is_none_or(|row| self.entries[row].revision < new.revision);
        if generation != self.generation || !entries.iter().all(is_newer) {
            let is_named = |old: &&mut Entry| {
                entries.iter().any(|new| (new.destination, new.trade) == (old.destination, old.trade))
            };
            self.entries.iter_mut().filter(is_named).for_each(|old| old.is_retired = false);
            return false;
        }
        for new in entries {
            match self.row_of(new) {
                Some(row) => self.entries[row] = new.clone(),
                None => self.entries.push(new.clone()),
            }
        }
        self.alerts.extend_from_slice(alerts);
        for change in watches {
            self.watches.insert(change.destination, change.watch.clone());
            self.alarms.extend_from_slice(&change.alarms);
        }
        true
    }

    fn row_of(&self, new: &Entry) -> Option<usize> {
        self.entries
            .iter()
            .position(|old| new.key.is_some() && (old.destination, old.key) == (new.destination, new.key))
    }

    /// The messages that name the account, newest first.
    pub fn notifications(&self, party: Party) -> Vec<String> {
        let naming = self.alerts.iter().rev().filter(|alert| alert.parties.contains(&party));
        naming.map(|alert| alert.message.clone()).collect()
    }

    pub fn open(&self) -> Vec<Entry> {
        self.entries.iter().filter(|entry| entry.key.is_some() && !entry.is_retired).cloned().collect()
    }

    pub fn dismiss_doubts(&mut self) {
        let doubts = self.entries.iter_mut().filter(|entry| entry.status == Status::InDoubt);
        doubts.for_each(|entry| entry.status = Status::Dismissed);
    }
}
