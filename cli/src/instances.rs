//! The commands that list and show existing runs and backtests, and their output.

use std::io;
use std::path::PathBuf;

use anyhow::Result;
use cfleet_api_types::{AttemptNumber, InstanceFilter, OutputQuery, State};
use cfleet_types::{Kind, Name};

use crate::client::{Client, download};
use crate::describe;
use crate::files::{has_extension, write_file};
use crate::names::find_instance;
use crate::output::{Output, warn};
use crate::selection::Selection;
use crate::{logs, watch};

/// The top-level commands about existing instances.
#[derive(clap::Subcommand)]
pub enum Command {
    /// List your instances (runs and backtests), newest first
    #[command(alias = "ls")]
    List {
        #[command(flatten)]
        selection: Selection,
        /// List only instances with this text in their name, group, cBot, account or symbol
        #[arg(long, short, value_name = "TEXT")]
        search: Option<Name>,
        /// List the archived runs, in place of all other instances
        #[arg(long)]
        archived: bool,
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
    /// Print a backtest's main figures or, with --json or --html, its whole report
    Report {
        /// The backtest's name, or the start of its id
        instance: Name,
        /// Print cTrader's HTML report
        #[arg(long)]
        html: bool,
        /// Print the result of the Monte Carlo test that --mc-method has asked for, as JSON
        #[arg(long, conflicts_with = "html")]
        monte_carlo: bool,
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
            Self::List { selection, search, archived, state, kind, node, limit } => {
                let filter = InstanceFilter {
                    state,
                    kind,
                    node,
                    search,
                    archived: archived.then_some(true),
                    ..Default::default()
                };
                let found = selection.history(client, filter, limit).await?;
                out.show(
                    &found,
                    if found.is_empty() { "No instances.".into() } else { describe::listing(&found) },
                )
            }
            Self::Show { instance } => {
                let instance = find_instance(client, &instance).await?;
                out.show(&instance, describe::in_full(&instance))
            }
            Self::Logs { instance, follow, attempt } => {
                let id = find_instance(client, &instance).await?.id;
                let attempt = attempt.map(AttemptNumber);
                if follow {
                    return logs::follow(client, id, attempt).await;
                }
                let query = OutputQuery { attempt, follow: None };
                let log = client.open(&format!("/api/instances/{id}/logs"), &query).await?;
                download(log, io::stdout()).await
            }
            Self::Wait { instance } => {
                let instance = find_instance(client, &instance).await?;
                let ended = watch::wait_until(client, instance, |_| false).await?;
                watch::report_result(&ended, out)
            }
            Self::Report { instance, html, monte_carlo, output, attempt } => {
                let instance = find_instance(client, &instance).await?;
                let wants_whole_report =
                    html || monte_carlo || out.json || output.is_some() || attempt.is_some();
                if let Some(summary) = &instance.summary
                    && !wants_whole_report
                {
                    warn(describe::early_end(&instance).as_slice());
                    return out.show(summary, describe::figures(summary));
                }
                let is_html = html || output.as_ref().is_some_and(|path| has_extension(path, "html"));
                let file = match is_html {
                    _ if monte_carlo => "monte-carlo.json",
                    true => "report.html",
                    false => "report.json",
                };
                let route = format!("/api/instances/{}/{file}", instance.id);
                let report = client
                    .open(&route, &OutputQuery { attempt: attempt.map(AttemptNumber), follow: None })
                    .await?;
                download(report, write_file(output.as_deref())?).await
            }
        }
    }
}
