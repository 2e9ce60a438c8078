//! The messages that a host gets from its tasks.

use std::collections::BTreeMap;

use cfleet_api_types::BrokerAccount;
use cfleet_copy_engine::{Batch, Destination, Entry, Input, Mode, Party};

use tokio::sync::mpsc;
use uuid::Uuid;

use super::feed::News;
use crate::store::{self, ConnectionState, StoredTokens};

/// Why a host has ended without being asked to.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("its lease could not be renewed in time")]
    LeaseLapsed,
    #[error("Postgres refused a write, so another host has taken over")]
    Superseded,
    #[error("one of its tasks panicked")]
    Panicked,
    #[error(transparent)]
    Store(#[from] store::Error),
}

impl Failure {
    /// Whether a new host on this replica would probably fail in the same way.
    pub fn is_permanent(&self) -> bool {
        match self {
            Self::LeaseLapsed | Self::Superseded => false,
            Self::Panicked => true,
            Self::Store(error) => !error.is_transient(),
        }
    }
}

/// What a host's tasks report to it.
pub enum Message {
    Input(Input),
    News(Party, News),
    /// The profile has been read again.
    Settings(Box<Settings>),
    /// The write was refused because the profile has been changed.
    Outdated(Write),
    Failed(Failure),
}

/// The way by which a host's tasks reach the task that owns its engine.
#[derive(Clone)]
pub struct Mailbox(mpsc::UnboundedSender<Message>);

impl Mailbox {
    /// Returns a mailbox, and the end from which the host takes the messages.
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Message>) {
        let (sender, messages) = mpsc::unbounded_channel();
        (Self(sender), messages)
    }

    /// Sends a message, which is dropped if the host has ended.
    pub fn post(&self, message: Message) {
        self.0.send(message).ok();
    }
}

/// The profile as it is stored. Reading it also confirms that the host's generation is the latest.
pub struct Settings {
    pub revision: i64,
    pub mode: Mode,
    pub destinations: Vec<Destination>,
    pub journal: Vec<Entry>,
    /// The source and each destination, with its tokens or the reason why they could not be read.
    pub accounts: BTreeMap<Party, (BrokerAccount, store::Result<StoredTokens>)>,
    /// Nobody takes the profile over early while the replica's listening connection stays in this state. It is `None`
    /// if that connection was down, and others may take that for the replica's death.
    pub confirms: Option<ConnectionState>,
}

/// One batch on its way to the journal.
pub struct Write {
    /// Identifies the write. It is the same for each try, since a commit's reply can be lost.
    pub id: Uuid,
    /// The revision of the profile that the host knew.
    pub revision: i64,
    pub batch: Batch,
}
