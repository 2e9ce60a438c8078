//! `cfleet events` and `cfleet cluster`: the cluster's history, and its hold.

use anyhow::Result;
use cfleet_api_types::{Cluster, Event};

use crate::client::Client;
use crate::output::{Output, cell, short, time};

/// The top-level commands about the whole cluster.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the latest events of nodes and instances, oldest first
    Events {
        /// The largest number of events to show
        #[arg(long, short = 'n', default_value_t = 50)]
        limit: usize,
    },
    /// Hold or resume the whole cluster. Without a subcommand, show whether it is held
    Cluster {
        #[command(subcommand)]
        action: Option<Action>,
    },
}

/// The subcommands of `cfleet cluster`.
#[derive(clap::Subcommand)]
pub enum Action {
    /// Pause the cluster: nothing new starts, and all copy trading stops, including its guards. Containers
    /// that are running keep running
    Hold,
    /// End the hold, so that queued work starts and copy trading continues
    Resume,
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        let cluster: Cluster = match self {
            Self::Events { limit } => {
                let mut events: Vec<Event> = client.list("/api/events", &(), limit).await?;
                events.reverse();
                return out.list(&events, "No events yet.", ["TIME", "INSTANCE", "EVENT"], |event| {
                    [time(event.at), cell(event.instance_id.map(short)), event.message.clone()]
                });
            }
            Self::Cluster { action: None } => client.get("/api/cluster", &()).await?,
            Self::Cluster { action: Some(Action::Hold) } => client.post("/api/cluster/hold", &()).await?,
            Self::Cluster { action: Some(Action::Resume) } => client.post("/api/cluster/resume", &()).await?,
        };
        let held = cluster.held_since.map(|since| format!("Placement has been held since {}.", time(since)));
        out.show(&cluster, held.as_deref().unwrap_or("Work is being placed."))
    }
}
