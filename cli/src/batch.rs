//! The commands that stop, start and archive instances, one or many at a time.

use anyhow::{Result, bail, ensure};
use cfleet_api_types::{Batch, BatchAction, BatchResult, Force, Instance, InstanceFilter};
use cfleet_types::Kind;

use crate::client::Client;
use crate::confirm::Confirmation;
use crate::describe;
use crate::output::Output;
use crate::selection::{Selection, is_pattern};
use crate::watch::{self, Wait};

/// The top-level commands that act on a selection.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Stop instances, and wait until their containers are dead. A cBot's positions stay open. Anything but a
    /// single name is shown first, and needs confirming
    Stop {
        #[command(flatten)]
        arguments: Arguments,
        /// Then close the positions and cancel the orders that are attributed to each bot, and say what stays open
        #[arg(long)]
        close_positions: bool,
        /// Return at once, without waiting for the containers to stop
        #[arg(long, short)]
        detach: bool,
    },
    /// Start ended instances again, with the cBots and options that they have. Anything but a single name is shown
    /// first, and needs confirming. A pattern takes only the latest run of each name, and no archived one
    Start {
        #[command(flatten)]
        arguments: Arguments,
        /// Start a single instance even if its earlier container is not confirmed dead. The cBot may then trade twice
        #[arg(long)]
        force: bool,
        /// Return at once, without waiting. For a single instance, print its id
        #[arg(long, short)]
        detach: bool,
    },
    /// Put ended runs away, so that lists leave them out and nothing starts them again
    Archive(Arguments),
    /// Take runs out of the archive. They stay stopped
    Unarchive(Arguments),
}

#[derive(clap::Args)]
#[group(id = "batch")]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Stop { arguments, close_positions: true, detach } => {
                arguments.stop_and_close(client, Wait::unless(detach), out).await
            }
            Self::Stop { arguments, detach, .. } => match arguments.selection.single(client).await? {
                Some(instance) => stop_one(client, &instance, Wait::unless(detach), out).await,
                None => arguments.act(client, BatchAction::Stop, Wait::unless(detach), out).await,
            },
            Self::Start { arguments, force, detach } => match arguments.selection.single(client).await? {
                Some(instance) => {
                    let instance = client
                        .post(&format!("/api/instances/{}/start", instance.id), &Force { force })
                        .await?;
                    watch::wait_and_report(client, instance, Wait::unless(detach), out).await
                }
                None if force => {
                    bail!("--force takes a single name, since it needs a check of that run's machine")
                }
                None => arguments.act(client, BatchAction::Start, Wait::unless(detach), out).await,
            },
            Self::Archive(arguments) => arguments.act(client, BatchAction::Archive, Wait::Detach, out).await,
            Self::Unarchive(arguments) => {
                arguments.act(client, BatchAction::Unarchive, Wait::Detach, out).await
            }
        }
    }
}

async fn stop_one(client: &Client, instance: &Instance, wait: Wait, out: Output) -> Result<()> {
    let instance = client.post(&format!("/api/instances/{}/stop", instance.id), &()).await?;
    let instance = watch::wait_until(client, instance, |_| wait == Wait::Detach).await?;
    let last_event = instance.events.last().map(|event| event.message.as_str());
    out.show(&instance, format!("{}: {}", describe::status_line(&instance), last_event.unwrap_or_default()))
}

impl Arguments {
    /// Stops the selected bots and closes their positions. One that has ended already may still have some.
    async fn stop_and_close(self, client: &Client, wait: Wait, out: Output) -> Result<()> {
        let runs = match self.selection.single(client).await? {
            Some(run) => {
                self.confirmation.ask_on_terminal(&format!(
                    "This stops {} and closes its positions at market.",
                    run.label()
                ))?;
                vec![run]
            }
            None => {
                let mut runs = self
                    .selection
                    .current(client, InstanceFilter { kind: Some(Kind::Run), ..Default::default() })
                    .await?;
                runs.retain(|run| run.cbot.is_some());
                ensure!(
                    !runs.is_empty(),
                    "the selection has no cBot{}",
                    crate::shares::other_desks_hint(client).await?
                );
                out.preview(describe::listing(&runs))?;
                self.confirmation
                    .ask(&format!("This stops these {} and closes their positions at market.", runs.len()))?;
                runs
            }
        };
        let mut flattenings = Vec::new();
        let mut refusals = Vec::new();
        for run in runs {
            match client.create(&format!("/api/instances/{}/flatten", run.id), &()).await {
                Ok(flattening) => flattenings.push(flattening),
                Err(error) => refusals.push(format!("{}: {error}", run.label())),
            }
        }
        ensure!(!flattenings.is_empty(), "{}", refusals.join("\n"));
        crate::output::warn(&refusals);
        crate::flatten::follow(client, flattenings, wait, out).await?;
        ensure!(refusals.is_empty(), "not all of the bots were stopped");
        Ok(())
    }

    /// Shows what the selection matches, asks, and then acts on exactly what was shown.
    async fn act(self, client: &Client, action: BatchAction, wait: Wait, out: Output) -> Result<()> {
        let filter = InstanceFilter {
            archived: (action == BatchAction::Unarchive).then_some(true),
            ..Default::default()
        };
        let matched = self.selection.current(client, filter).await?;
        let (chosen, others): (Vec<_>, Vec<_>) =
            matched.into_iter().partition(|instance| instance.can_take(action));
        if !others.is_empty() && self.selection.names.iter().any(|name| !is_pattern(name)) {
            let states = others.iter().map(|one| format!("{} ({})", one.label(), describe::state(one)));
            eprintln!("Left as they are: {}", Vec::from_iter(states).join(", "));
        }
        if chosen.is_empty() {
            ensure!(
                action != BatchAction::Archive || others.iter().all(|one| one.state.has_ended()),
                "only a run that has ended can be archived; stop it first"
            );
            let hint = crate::shares::other_desks_hint(client).await?;
            return out.show(&chosen, format!("There is nothing to {action}.{hint}"));
        }
        out.preview(describe::listing(&chosen))?;
        let count = chosen.len();
        match action {
            BatchAction::Stop if chosen.iter().any(|instance| instance.kind == Kind::Run) => {
                self.confirmation.ask(&format!("This stops these {count}. Any positions stay open."))?;
            }
            BatchAction::Stop | BatchAction::Start => {
                self.confirmation.ask(&format!("This {action}s these {count}."))?
            }
            BatchAction::Archive | BatchAction::Unarchive => {}
        }

        let mut result = BatchResult::default();
        for part in chosen.chunks(Batch::MAX_LEN) {
            let batch = Batch { action, instances: part.iter().map(|instance| instance.id).collect() };
            let BatchResult { items, refusals } = client.post("/api/instances/batch", &batch).await?;
            result.items.extend(items);
            result.refusals.extend(refusals);
        }
        if wait == Wait::ForResult {
            let failures = watch::wait_for_all(client, &mut result.items, action).await?;
            result.refusals.extend(failures);
        }
        let outcomes = result.items.iter().map(|one| format!("{}: {}", one.label(), describe::state(one)));
        out.show(&result.items, Vec::from_iter(outcomes).join("\n"))?;
        ensure!(result.refusals.is_empty(), "{}", result.refusals.join("\n"));
        Ok(())
    }
}
