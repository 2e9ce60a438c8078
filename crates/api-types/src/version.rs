//! Versions of the API. The clients of release 0.1.0 fail on a keyword that they do not know.

use cfleet_types::Activity;

use crate::{Destination, Event, Instance, Node, Notification, Profile, Sweep};

/// A request names its version in this header. Without it, the request is of version 1.
pub const API_VERSION_HEADER: &str = "cfleet-api-version";

/// The version of the API that a client understands, which decides the keywords and rules that it is sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ApiVersion(pub u32);

impl ApiVersion {
    /// The version of release 0.1.0, and of any request that names none.
    pub const FIRST: Self = Self(1);
    /// The version that this release's clients ask for.
    pub const LATEST: Self = Self(2);
}

/// A reply that may contain keywords or rules which version 1 does not have.
pub trait Versioned: Sized {
    /// Puts the nearest keyword of version 1 in the place of each newer one.
    fn in_first_version(self) -> Self;

    /// Returns the reply as a client of this version can read it.
    fn in_version(self, version: ApiVersion) -> Self {
        if version == ApiVersion::FIRST { self.in_first_version() } else { self }
    }
}

impl<T: Versioned> Versioned for Vec<T> {
    fn in_first_version(self) -> Self {
        self.into_iter().map(T::in_first_version).collect()
    }
}

impl<T: Versioned> Versioned for crate::Page<T> {
    fn in_first_version(self) -> Self {
        Self { items: self.items.in_first_version(), ..self }
    }
}

impl Versioned for Event {
    fn in_first_version(self) -> Self {
        Self { kind: self.kind.in_first_release(), ..self }
    }
}

impl Versioned for Notification {
    fn in_first_version(self) -> Self {
        Self { kind: self.kind.in_first_release(), ..self }
    }
}

impl Versioned for Instance {
    fn in_first_version(self) -> Self {
        let activity = self.activity.and_then(Activity::in_first_release);
        Self { activity, events: self.events.in_first_version(), ..self }
    }
}

impl Versioned for Destination {
    fn in_first_version(self) -> Self {
        let rules = self.rules.in_first_release();
        Self {
            rules_fingerprint: Some(rules.fingerprint()),
            rules,
            watch: self.watch.in_first_release(),
            ..self
        }
    }
}

impl Versioned for Profile {
    fn in_first_version(self) -> Self {
        Self { destinations: self.destinations.in_first_version(), ..self }
    }
}

impl Versioned for Sweep {
    fn in_first_version(self) -> Self {
        let rank = if self.rank.is_in_first_release() { self.rank } else { cfleet_sweep::Metric::NetProfit };
        let filter = self.filter.in_first_release();
        let exact_filter = Some(self.filter).filter(|exact| *exact != filter);
        Self {
            rank,
            filter,
            exact_rank: Some(self.rank).filter(|exact| *exact != rank),
            exact_filter,
            ..self
        }
    }
}

impl Versioned for Node {
    fn in_first_version(mut self) -> Self {
        self.capabilities.retain(|capability| capability.is_in_first_release());
        self
    }
}
