//! The time, and the plan that is being built, during one round of deciding.

use std::collections::BTreeMap;

use super::messages::{Command, Plan, Query, ReadRequest, RequestId};
use crate::{DestinationId, Mode, Request, Time};

/// One call of [`Engine::decide`](super::Engine::decide): its time, the profile's state, and the plan so far.
pub struct Tick<'a> {
    pub now: Time,
    pub mode: Mode,
    pub is_draining: bool,
    /// Whether this host is known to own the profile's lease.
    pub is_confirmed: bool,
    /// Whether some destination needs a new snapshot of the source.
    pub is_source_stale: bool,
    pub plan: Plan,
    pub last_request_id: &'a mut u64,
    /// When each query may be asked again. The time is `None` until the query is answered.
    pub asked: &'a mut BTreeMap<Query, Option<Time>>,
}

impl Tick<'_> {
    /// Whether the time has come. If it has not, the plan wakes the engine at that time.
    pub fn is_due(&mut self, time: Time) -> bool {
        if time > self.now {
            self.plan.next = Some(self.plan.next.map_or(time, |next| next.min(time)));
        }
        time <= self.now
    }

    /// Returns a new id.
    pub fn next_request_id(&mut self) -> RequestId {
        *self.last_request_id += 1;
        RequestId(*self.last_request_id)
    }

    pub fn send(&mut self, destination: DestinationId, request: Request) -> RequestId {
        let request_id = self.next_request_id();
        self.plan.commands.push(Command::Send(destination, request_id, request));
        request_id
    }

    /// Asks a query, unless it awaits its answer or may not be repeated yet.
    pub fn ask(&mut self, query: Query) {
        match self.asked.get(&query).copied() {
            None => {
                self.asked.insert(query, None);
                self.plan.commands.push(Command::Read(ReadRequest::Ask(query)));
            }
            Some(Some(again_at)) => {
                self.is_due(again_at);
            }
            Some(None) => {}
        }
    }
}
