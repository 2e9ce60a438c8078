//! The commands that list, show, stop and restart existing runs and backtests.

use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use cfleet_api_types::{AttemptNumber, Force, Instance, InstanceFilter, OutputQuery, State};
use cfleet_sweep::Metric;
use cfleet_types::{Kind, Name};

use crate::client::{Client, download};
use crate::describe;
use crate::files::{has_extension, write_file};
use crate::names::{is_id_prefix, is_same_name};
use crate::output::{Output, cell, short, time, warn};
use crate::watch::{self, Wait};

/// The top-level commands about existing instances.
#[derive(clap::Subcommand)]
pub enum Command {
    /// List your instances (runs and backtests), newest first
    #[command(alias = "ls")]
    List {
        /// List only instances in this state: queued, starting, running, stopping, completed, stopped or failed
        #[arg(long)]
        state: Option<State>,
        /// List only instances of this kind: run or backtest
        #[arg(long)]
        kind: Option<Kind>,
        /// List only instances whose latest attempt is on the node with this name
        #[arg(long)]
        node: Option<Name>,
        /// The largest number of instances to list
        #[arg(long, short = 'n', default_value_t = 50)]
        limit: usize,
    },
    /// Show an instance with its result, its attempts and its timeline
    Show {
        /// The instance's name, or the start of its id
        instance: Name,
    },
    /// Print an instance's log
    Logs {
        /// The instance's name, or the start of its id
        instance: Name,
        /// Keep printing new lines until the instance ends
        #[arg(long, short)]
        follow: bool,
        /// The number of the attempt whose log to print, counted from 1. The default is the latest attempt
        #[arg(long)]
        attempt: Option<i32>,
    },
    /// Wait until an instance has ended, and print its result
    Wait {
        /// The instance's name, or the start of its id
        instance: Name,
    },
    /// Stop an instance, and wait until its container is dead. A cBot's positions stay open
    Stop {
        /// The instance's name, or the start of its id
        instance: Name,
        /// Return at once, without waiting for the container to stop
        #[arg(long, short)]
        detach: bool,
    },
    /// Start an ended instance again, with the same cBot and options
    Start {
        /// The instance's name, or the start of its id
        instance: Name,
        /// Start it even if its earlier container is not confirmed dead. The cBot may then trade twice
        #[arg(long)]
        force: bool,
        /// Print the instance's id and return at once, without waiting
        #[arg(long, short)]
        detach: bool,
    },
    /// Print a backtest's main figures or, with --json or --html, its whole report
    Report {
        /// The backtest's name, or the start of its id
        instance: Name,
        /// Print cTrader's HTML report
        #[arg(long)]
        html: bool,
        /// Write the whole report to this file: as HTML with --html or if the name ends in .html, and
        /// otherwise as JSON
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Print the whole report of this attempt, counted from 1. The default is the latest attempt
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
                let id = find(client, &instance).await?.id;
                let attempt = attempt.map(AttemptNumber);
                if follow {
                    return watch::follow(client, id, attempt, watch::print).await;
                }
                let query = OutputQuery { attempt, follow: None };
                let log = client.open(&format!("/api/instances/{id}/logs"), &query).await?;
                download(log, io::stdout()).await
            }
            Self::Wait { instance } => {
                let instance = find(client, &instance).await?;
                let ended = watch::wait_until(client, instance, |_| false).await?;
                watch::report_result(&ended, out)
            }
            Self::Stop { instance, detach } => {
                let id = find(client, &instance).await?.id;
                let instance = client.post(&format!("/api/instances/{id}/stop"), &()).await?;
                let instance = watch::wait_until(client, instance, |_| detach).await?;
                let last_event = instance.events.last().map(|event| event.message.as_str());
                out.show(
                    &instance,
                    format!("{}: {}", describe::status_line(&instance), last_event.unwrap_or_default()),
                )
            }
            Self::Start { instance, force, detach } => {
                let route = format!("/api/instances/{}/start", find(client, &instance).await?.id);
                let instance = client.post(&route, &Force { force }).await?;
                watch::wait_and_report(client, instance, Wait::unless(detach), out).await
            }
            Self::Report { instance, html, output, attempt } => {
                let instance = find(client, &instance).await?;
                let wants_whole_report = html || out.json || output.is_some() || attempt.is_some();
                if let Some(summary) = &instance.summary
                    && !wants_whole_report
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

/// Finds an instance by its name, or else by the start of its id.
///
/// A name that has been used more than once means the one unfinished instance, or else the newest.
pub async fn find(client: &Client, typed: &Name) -> Result<Instance> {
    let filter = InstanceFilter { search: Some(typed.clone()), ..Default::default() };
    let found: Vec<Instance> = client.list("/api/instances", &filter, 200).await?;
    let is_named = |instance: &Instance| instance.name.as_ref().is_some_and(|name| is_same_name(name, typed));
    let (named, others): (Vec<_>, Vec<_>) = found.into_iter().partition(is_named);
    let (ended, unfinished): (Vec<_>, Vec<_>) =
        named.into_iter().partition(|instance| instance.state.has_ended());
    let mut candidates = if !unfinished.is_empty() {
        unfinished
    } else if let Some(newest) = ended.into_iter().next() {
        vec![newest]
    } else {
        others.into_iter().filter(|instance| is_id_prefix(instance.id, typed)).collect()
    };
    if candidates.len() > 1 {
        let ids: Vec<_> = candidates.iter().take(10).map(|instance| short(instance.id)).collect();
        bail!("{typed} fits more than one instance ({}); give its id", ids.join(", "));
    }
    candidates.pop().with_context(|| {
        format!("there is no instance {typed}; give a name, or 4 or more characters of an id")
    })
}
