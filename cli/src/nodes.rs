//! `cfleet node`: the machines that run an agent.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cfleet_api_types::{Event, EventFilter, Intake, NewNode, Node, Origin, RotateSecret};
use cfleet_command_line::ask_secret;
use cfleet_types::{BaseUrl, Fingerprint, Mode, Name, did_you_mean};
use reqwest::Method;

use crate::client::Client;
use crate::names::{at_most_one, is_id_prefix};
use crate::output::{Output, cell, facts, joined, short, table, text, time};
use crate::progress::Progress;
use crate::{join_tokens, pools};

const DRAIN_POLL: Duration = Duration::from_millis(500);

/// The subcommands of `cfleet node`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// List the nodes, with their status and how many of their slots are in use
    #[command(alias = "ls")]
    List,
    /// Show a node and its latest events
    Show {
        /// The node's name, or the start of its id
        node: Name,
    },
    /// Add a node whose agent does not register by itself. The agent's `jwt_secret` is asked for, or read from
    /// standard input
    Add {
        /// The name to give the node
        name: Name,
        /// The URL at which the coordinators reach the node's agent, such as `https://10.0.0.21:7401`
        base_url: BaseUrl,
        /// The work that the node takes: Run, Backtest, or Mixed for both. The default is Mixed
        #[arg(long)]
        mode: Option<Mode>,
        /// How many containers the node may run at once. The default is 10
        #[arg(long)]
        max_instances: Option<u16>,
        /// The SHA-256 fingerprint of the agent's certificate, if that is self-signed
        #[arg(long)]
        fingerprint: Option<Fingerprint>,
    },
    /// Remove a node from the cluster. An agent that still runs with the current join token registers again
    #[command(alias = "rm")]
    Delete {
        /// The node's name, or the start of its id
        node: Name,
        /// Delete the node even if it has unfinished instances, which are then given up
        #[arg(long)]
        force: bool,
    },
    /// Give a node no new work. What runs there carries on
    Cordon {
        /// The node's name, or the start of its id
        node: Name,
    },
    /// Empty a node: let its backtests finish, move its runs to other nodes, and wait until that is done
    Drain {
        /// The node's name, or the start of its id
        node: Name,
        /// Return at once, without waiting for the node to be empty
        #[arg(long, short)]
        detach: bool,
    },
    /// Let a cordoned or drained node take work again
    Uncordon {
        /// The node's name, or the start of its id
        node: Name,
    },
    /// Stop trusting a node, and reclaim its work
    Revoke {
        /// The node's name, or the start of its id
        node: Name,
    },
    /// Replace the secret that a node shares with the coordinators. For a node from `cfleet node add`, the new
    /// secret is asked for
    RotateSecret {
        /// The node's name, or the start of its id
        node: Name,
    },
    /// Delete the cached market data on a node that is not in use
    Clean {
        /// The node's name, or the start of its id
        node: Name,
    },
    /// Show the pools of disposable backtest nodes, with their sizes and the reason for each change
    Pools,
    /// Manage join tokens, which can expire and can fix what their nodes may do. Without a subcommand, list them
    #[command(alias = "tokens")]
    Token {
        #[command(subcommand)]
        command: Option<join_tokens::Command>,
    },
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
                let request = NewNode { name, base_url, api_secret, mode, max_instances, fingerprint };
                show(client.create("/api/nodes", &request).await?)
            }
            Self::Delete { node, force } => {
                let Node { id, name, .. } = find(client, &node).await?;
                client.execute(Method::DELETE, &format!("/api/nodes/{id}?force={force}"), &()).await?;
                out.done(format!("Deleted {name}."))
            }
            Self::Pools => pools::show(client, out).await,
            Self::Token { command } => command.unwrap_or(join_tokens::Command::List).run(client, out).await,
            Self::Cordon { node } => show(act(client, &node, "cordon").await?),
            Self::Uncordon { node } => show(act(client, &node, "uncordon").await?),
            Self::Revoke { node } => show(act(client, &node, "revoke").await?),
            Self::Drain { node, detach: true } => show(act(client, &node, "drain").await?),
            Self::Drain { node, detach: false } => {
                show(until_empty(client, act(client, &node, "drain").await?).await?)
            }
            Self::RotateSecret { node } => {
                let Node { id, name, origin, .. } = find(client, &node).await?;
                let api_secret = if origin == Origin::Manual {
                    Some(ask_secret("The agent's new jwt_secret")?)
                } else {
                    None
                };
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
                client.execute(Method::POST, &format!("/api/nodes/{id}/clean"), &()).await?;
                out.done(format!("Deleted the caches on {name} that are not in use."))
            }
        }
    }
}

async fn all(client: &Client) -> Result<Vec<Node>> {
    client.list_all("/api/nodes").await
}

async fn find(client: &Client, typed: &Name) -> Result<Node> {
    let mut nodes = all(client).await?;
    let hint = did_you_mean(typed.as_str(), nodes.iter().map(|node| node.name.as_str()));
    let is_name = nodes.iter().any(|node| node.name == *typed);
    nodes.retain(|node| if is_name { node.name == *typed } else { is_id_prefix(node.id, typed) });
    at_most_one(nodes, "node", typed)?.with_context(|| format!("there is no node {typed}{hint}"))
}

/// Posts to the node's route that ends in `action`, and returns the changed node.
async fn act(client: &Client, node: &Name, action: &str) -> Result<Node> {
    client.post(&format!("/api/nodes/{}/{action}", find(client, node).await?.id), &()).await
}

/// Waits until a draining node has no instances left.
async fn until_empty(client: &Client, mut node: Node) -> Result<Node> {
    let progress = Progress::new();
    let at_first = node.active_instances;
    while node.active_instances > 0 {
        ensure!(node.intake == Intake::Draining, "{} is no longer draining", node.name);
        ensure!(
            node.is_reachable,
            "{} is unreachable, so its containers cannot be confirmed stopped",
            node.name
        );
        let reason = node.drain_wait_reason.as_ref().map(|reason| format!(". {reason}")).unwrap_or_default();
        progress.set_message(format!(
            "Draining {}: {} of {at_first} left{reason}",
            node.name, node.active_instances
        ));
        let percent_gone = (at_first - node.active_instances).max(0) * 100 / at_first;
        progress.set_percent(percent_gone.unsigned_abs().into());
        tokio::time::sleep(DRAIN_POLL).await;
        node = client.get(&format!("/api/nodes/{}", node.id), &()).await?;
    }
    Ok(node)
}

fn slots(node: &Node) -> String {
    format!("{}/{}", node.active_instances, node.max_instances)
}

fn status(node: &Node) -> String {
    let count = node.stray_containers.len();
    let strays = (count > 0).then(|| format!("{count} stray containers"));
    [Some(node.condition().to_string()), node.problem.clone(), node.drain_wait_reason.clone(), strays]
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
        ("Pool", text(node.pool.as_ref())),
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
