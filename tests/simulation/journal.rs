//! The journal as Postgres keeps it: one row for a key, writes fenced by the generation.

use cfleet_copy::{Entry, Status};

#[derive(Default)]
pub struct Journal {
    pub generation: u32,
    pub entries: Vec<Entry>,
}

impl Journal {
    pub fn write(&mut self, generation: u32, entries: &[Entry]) -> bool {
        let is_fenced_off = generation != self.generation;
        let written = entries.iter().filter(|entry| !is_fenced_off && self.upsert(entry)).count();
        if written < entries.len() {
            let is_named = |old: &&mut Entry| {
                entries.iter().any(|new| (new.destination, new.trade) == (old.destination, old.trade))
            };
            self.entries.iter_mut().filter(is_named).for_each(|old| old.is_retired = false);
        }
        written == entries.len()
    }

    fn upsert(&mut self, new: &Entry) -> bool {
        let is_same =
            |old: &&mut Entry| new.key.is_some() && (old.destination, old.key) == (new.destination, new.key);
        match self.entries.iter_mut().find(is_same) {
            Some(old) if old.revision >= new.revision => return false,
            Some(old) => *old = new.clone(),
            None => self.entries.push(new.clone()),
        }
        true
    }

    pub fn open(&self) -> Vec<Entry> {
        self.entries.iter().filter(|entry| entry.key.is_some() && !entry.is_retired).cloned().collect()
    }

    pub fn dismiss_doubts(&mut self) {
        let doubts = self.entries.iter_mut().filter(|entry| entry.status == Status::InDoubt);
        doubts.for_each(|entry| entry.status = Status::Dismissed);
    }
}
