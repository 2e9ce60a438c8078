//! Events, and holding placement.

use anyhow::Result;
use cfleet_api_types::{Cluster, Event};

use crate::client::Client;
use crate::output::{Output, cell, short, time};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the latest events of nodes and instances
    Events {
        #[arg(long, short = 'n', default_value_t = 50)]
        limit: usize,
    },
    /// Hold or resume the placement of work
    Cluster {
        #[command(subcommand)]
        action: Option<Action>,
    },
}

#[derive(clap::Subcommand)]
pub enum Action {
    /// Start nothing new, and stop all copying. Containers keep running
    Hold,
    /// Place work and copy again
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
