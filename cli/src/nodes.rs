//! Nodes.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cfleet_api_types::{Event, EventFilter, Intake, NewNode, Node, Origin, RotateSecret};
use cfleet_command_line::ask_secret;
use cfleet_types::{BaseUrl, Fingerprint, Mode, Name, did_you_mean};
use reqwest::Method;

use crate::client::Client;
use crate::names::{only, starts};
use crate::output::{Output, cell, facts, joined, short, table, text, time};
use crate::watch::Gauge;

const DRAIN_POLL: Duration = Duration::from_millis(500);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the nodes
    #[command(alias = "ls")]
    List,
    /// Show a node and its events
    Show { node: Name },
    /// Add a manual node. Its `jwt_secret` is asked for, or read from standard input
    Add {
        name: Name,
        /// Where the coordinators reach its agent
        base_url: BaseUrl,
        /// Run, Backtest or Mixed
        #[arg(long)]
        mode: Option<Mode>,
        /// How many containers it may run at once [default: 10]
        #[arg(long)]
        max_instances: Option<u16>,
        /// Of the agent's self-made certificate
        #[arg(long)]
        fingerprint: Option<Fingerprint>,
    },
    /// Forget a node. An agent that runs with the current join token registers anew
    #[command(alias = "rm")]
    Delete {
        node: Name,
        /// Give up its unfinished instances
        #[arg(long)]
        force: bool,
    },
    /// Give a node no new work
    Cordon { node: Name },
    /// Let a node's backtests finish, move its runs, and wait until it is empty
    Drain {
        node: Name,
        /// Do not wait
        #[arg(long, short)]
        detach: bool,
    },
    /// Let a cordoned or drained node take work again
    Uncordon { node: Name },
    /// Stop trusting a node, and reclaim its work
    Revoke { node: Name },
    /// Replace a node's secret. A manual node's new one is asked for
    RotateSecret { node: Name },
    /// Delete a node's market-data caches
    Clean { node: Name },
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        let show = |node: Node| out.show(&node, format!("{} is {}.", node.name, status(&node)));
        match self {
            Self::List => {
                let header = ["ID", "NAME", "MODE", "SLOTS", "LAST SEEN", "URL", "STATUS"];
                out.list(
                    &all(client).await?,
                    "No nodes yet. Start an agent, or use `cfleet node add`.",
                    header,
                    |node| {
                        [
                            short(node.id),
                            node.name.to_string(),
                            node.mode.to_string(),
                            slots(node),
                            cell(node.last_seen_at.map(time)),
                            node.base_url.to_string(),
                            status(node),
                        ]
                    },
                )
            }
            Self::Show { node } => {
                let node = find(client, &node).await?;
                let events = client
                    .list("/api/events", &EventFilter { node_id: Some(node.id), ..Default::default() }, 20)
                    .await?;
                out.show(&node, describe(&node, events))
            }
            Self::Add { name, base_url, mode, max_instances, fingerprint } => {
                let api_secret = ask_secret("The agent's jwt_secret")?;
                show(
                    client
                        .create(
                            "/api/nodes",
                            &NewNode { name, base_url, api_secret, mode, max_instances, fingerprint },
                        )
                        .await?,
                )
            }
            Self::Delete { node, force } => {
                let Node { id, name, .. } = find(client, &node).await?;
                client.tell(Method::DELETE, &format!("/api/nodes/{id}?force={force}"), &()).await?;
                out.done(format!("Deleted {name}."))
            }
            Self::Cordon { node } => show(act(client, &node, "cordon").await?),
            Self::Uncordon { node } => show(act(client, &node, "uncordon").await?),
            Self::Revoke { node } => show(act(client, &node, "revoke").await?),
            Self::Drain { node, detach: true } => show(act(client, &node, "drain").await?),
            Self::Drain { node, detach: false } => {
                show(until_empty(client, act(client, &node, "drain").await?).await?)
            }
            Self::RotateSecret { node } => {
                let Node { id, name, origin, .. } = find(client, &node).await?;
                let api_secret = (origin == Origin::Manual)
                    .then(|| ask_secret("The agent's new jwt_secret"))
                    .transpose()?;
                let node: Node = client
                    .post(&format!("/api/nodes/{id}/rotate-secret"), &RotateSecret { api_secret })
                    .await?;
                let when = if node.is_rotating_secret {
                    "makes a new secret at its next heartbeat"
                } else {
                    "has a new secret"
                };
                out.show(&node, format!("{name} {when}."))
            }
            Self::Clean { node } => {
                let Node { id, name, .. } = find(client, &node).await?;
                client.tell(Method::POST, &format!("/api/nodes/{id}/clean"), &()).await?;
                out.done(format!("Deleted the caches on {name} that are not in use."))
            }
        }
    }
}

async fn all(client: &Client) -> Result<Vec<Node>> {
    client.list("/api/nodes", &(), usize::MAX).await
}

async fn find(client: &Client, called: &Name) -> Result<Node> {
    let mut nodes = all(client).await?;
    let hint = did_you_mean(called.as_str(), nodes.iter().map(|node| node.name.as_str()));
    let is_name = nodes.iter().any(|node| node.name == *called);
    nodes.retain(|node| if is_name { node.name == *called } else { starts(node.id, called) });
    only(nodes, "node", called)?.with_context(|| format!("there is no node {called}{hint}"))
}

async fn act(client: &Client, node: &Name, action: &str) -> Result<Node> {
    client.post(&format!("/api/nodes/{}/{action}", find(client, node).await?.id), &()).await
}

async fn until_empty(client: &Client, mut node: Node) -> Result<Node> {
    let (gauge, at_first) = (Gauge::new(), node.active_instances);
    while node.active_instances > 0 {
        ensure!(node.intake == Intake::Draining, "{} is no longer draining", node.name);
        ensure!(
            node.is_reachable,
            "{} is unreachable, so its containers cannot be confirmed stopped",
            node.name
        );
        let reason = node.drain_wait_reason.as_ref().map(|reason| format!(". {reason}")).unwrap_or_default();
        gauge.say(format!("Draining {}: {} of {at_first} left{reason}", node.name, node.active_instances));
        gauge.fill(((at_first - node.active_instances).max(0) * 100 / at_first).unsigned_abs().into());
        tokio::time::sleep(DRAIN_POLL).await;
        node = client.get(&format!("/api/nodes/{}", node.id), &()).await?;
    }
    Ok(node)
}

fn slots(node: &Node) -> String {
    format!("{}/{}", node.active_instances, node.max_instances)
}

fn status(node: &Node) -> String {
    let strays = Some(node.stray_containers.len())
        .filter(|count| *count > 0)
        .map(|count| format!("{count} stray containers"));
    [Some(node.standing().to_string()), node.problem.clone(), node.drain_wait_reason.clone(), strays]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(": ")
}

fn describe(node: &Node, events: Vec<Event>) -> String {
    let facts = facts([
        ("Name", text(Some(&node.name))),
        ("Id", text(Some(node.id))),
        ("Status", Some(status(node))),
        ("URL", text(Some(&node.base_url))),
        ("Origin", text(Some(node.origin))),
        ("Mode", text(Some(node.mode))),
        ("Slots", Some(slots(node))),
        ("Memory", node.memory_mib.map(|all| format!("{} of {all} MiB reserved", node.reserved_mib))),
        ("Labels", joined(&node.labels)),
        ("Last seen", node.last_seen_at.map(time)),
        ("Agent", text(node.agent_version.as_ref())),
        ("Capabilities", joined(&node.capabilities)),
        ("Images", joined(&node.image_prefixes)),
        (
            "Stray containers",
            joined(node.stray_containers.iter().map(|id| format!("label=app.instance={id}"))),
        ),
    ]);
    format!("{facts}\n\n{}", table(events.into_iter().rev().map(|event| [time(event.at), event.message])))
}
