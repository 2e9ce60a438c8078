//! Commands on instances that exist.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use cfleet_api_types::{AttemptNumber, Force, Instance, InstanceFilter, OutputQuery, State};
use cfleet_sweep::Metric;
use cfleet_types::{Kind, Name};

use crate::client::{Client, download};
use crate::files::{has_extension, write_file};
use crate::names::starts;
use crate::output::{Output, cell, short, time, warn};
use crate::{describe, watch};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List instances, newest first
    #[command(alias = "ls")]
    List {
        /// queued, starting, running, stopping, completed, stopped or failed
        #[arg(long)]
        state: Option<State>,
        /// run or backtest
        #[arg(long)]
        kind: Option<Kind>,
        /// Only those whose latest attempt is on this node
        #[arg(long)]
        node: Option<Name>,
        /// The most to list
        #[arg(long, short = 'n', default_value_t = 50)]
        limit: usize,
    },
    /// Show an instance, its attempts and its timeline
    Show {
        /// Its name, or the start of its id
        instance: Name,
    },
    /// Print an instance's log
    Logs {
        /// Its name, or the start of its id
        instance: Name,
        /// Keep printing until it ends
        #[arg(long, short)]
        follow: bool,
        /// By default, the latest
        #[arg(long)]
        attempt: Option<i32>,
    },
    /// Wait until an instance has ended
    Wait {
        /// Its name, or the start of its id
        instance: Name,
    },
    /// Stop an instance, and wait until its container is dead
    Stop {
        /// Its name, or the start of its id
        instance: Name,
        /// Do not wait
        #[arg(long, short)]
        detach: bool,
    },
    /// Start an instance that has ended again
    Start {
        /// Its name, or the start of its id
        instance: Name,
        /// Even if its earlier container is not confirmed dead. The bot may then trade twice
        #[arg(long)]
        force: bool,
        /// Do not wait
        #[arg(long, short)]
        detach: bool,
    },
    /// Print a backtest's figures or, with --json or --html, its whole report
    Report {
        /// Its name, or the start of its id
        instance: Name,
        /// Print cTrader's HTML report
        #[arg(long)]
        html: bool,
        /// Write the whole report to this file
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// By default, the latest
        #[arg(long)]
        attempt: Option<i32>,
    },
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::List { state, kind, node, limit } => {
                let filter = InstanceFilter { state, kind, node, search: None };
                let header = ["ID", "NAME", "KIND", "WORK", "STATE", "NODE", "CREATED", "RESULT"];
                out.list(&client.list("/api/instances", &filter, limit).await?, "No instances.", header, row)
            }
            Self::Show { instance } => {
                let instance = find(client, &instance).await?;
                out.show(&instance, describe::in_full(&instance))
            }
            Self::Logs { instance, follow, attempt } => {
                let (id, attempt) = (find(client, &instance).await?.id, attempt.map(AttemptNumber));
                if follow {
                    return watch::follow(client, id, attempt, watch::print).await;
                }
                download(
                    client
                        .open(&format!("/api/instances/{id}/logs"), &OutputQuery { attempt, follow: None })
                        .await?,
                    io::stdout(),
                )
                .await
            }
            Self::Wait { instance } => {
                watch::conclude(&watch::until(client, find(client, &instance).await?, |_| false).await?, out)
            }
            Self::Stop { instance, detach } => {
                let instance = client
                    .post(&format!("/api/instances/{}/stop", find(client, &instance).await?.id), &())
                    .await?;
                let instance = watch::until(client, instance, |_| detach).await?;
                let last_word = instance.events.last().map(|event| event.message.as_str());
                out.show(
                    &instance,
                    format!("{}: {}", describe::standing(&instance), last_word.unwrap_or_default()),
                )
            }
            Self::Start { instance, force, detach } => {
                let route = format!("/api/instances/{}/start", find(client, &instance).await?.id);
                watch::outcome(client, client.post(&route, &Force { force }).await?, detach, out).await
            }
            Self::Report { instance, html, output, attempt } => {
                let instance = find(client, &instance).await?;
                if let (Some(summary), None, None, false) =
                    (&instance.summary, &output, attempt, html || out.json)
                {
                    warn(describe::early_end(&instance).as_slice());
                    return out.show(summary, describe::figures(summary));
                }
                let is_html = html || output.as_ref().is_some_and(|path| has_extension(path, "html"));
                let route = format!(
                    "/api/instances/{}/report.{}",
                    instance.id,
                    if is_html { "html" } else { "json" }
                );
                let report = client
                    .open(&route, &OutputQuery { attempt: attempt.map(AttemptNumber), follow: None })
                    .await?;
                download(report, write_file(output.as_deref())?).await
            }
        }
    }
}

fn row(instance: &Instance) -> [String; 8] {
    let early =
        instance.ended_early.as_ref().map(|cause| format!(", but ended early: {cause}")).unwrap_or_default();
    let profit = instance
        .summary
        .as_ref()
        .map(|summary| format!("net profit {}{early}", Metric::NetProfit.show(summary.net_profit)));
    let result = profit
        .or_else(|| instance.failure_reason.clone())
        .or_else(|| instance.wait_reason.clone())
        .or_else(|| describe::activity(instance))
        .or_else(|| {
            (instance.kind == Kind::Run && instance.state == State::Completed)
                .then(|| "it stopped itself".into())
        });
    [
        short(instance.id),
        cell(instance.name.as_ref()),
        instance.kind.to_string(),
        describe::work(instance),
        instance.state.to_string(),
        cell(instance.node.as_ref()),
        time(instance.created_at),
        cell(result),
    ]
}

/// A name that has been used more than once means the one unfinished instance, or else the newest.
pub async fn find(client: &Client, called: &Name) -> Result<Instance> {
    let filter = InstanceFilter { search: Some(called.clone()), ..Default::default() };
    let found: Vec<Instance> = client.list("/api/instances", &filter, 200).await?;
    let is_named = |instance: &Instance| {
        instance
            .name
            .as_ref()
            .is_some_and(|name| name.as_str().to_lowercase() == called.as_str().to_lowercase())
    };
    let (named, others): (Vec<_>, Vec<_>) = found.into_iter().partition(is_named);
    let (ended, unfinished): (Vec<_>, Vec<_>) =
        named.into_iter().partition(|instance| instance.state.has_ended());
    let mut candidates = match ended.into_iter().next() {
        _ if !unfinished.is_empty() => unfinished,
        Some(newest) => vec![newest],
        None => others.into_iter().filter(|instance| starts(instance.id, called)).collect(),
    };
    if candidates.len() > 1 {
        let ids: Vec<_> = candidates.iter().take(10).map(|instance| short(instance.id)).collect();
        bail!("{called} fits more than one instance ({}); give its id", ids.join(", "));
    }
    candidates.pop().with_context(|| {
        format!("there is no instance {called}; give a name, or 4 or more characters of an id")
    })
}
