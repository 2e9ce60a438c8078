//! `cfleet rollout`, and the flags and the waiting that all commands which begin a rollout share.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use cfleet_api_types::{Plan, Rollout, RolloutOptions, RolloutState, StepState};
use cfleet_types::{HumanDuration, Name};

use crate::client::Client;
use crate::confirm::Confirmation;
use crate::names::{at_most_one, is_id_prefix};
use crate::output::{Output, cell, short, table, time};
use crate::progress::Progress;
use crate::watch::unless_interrupted;

const POLL: Duration = Duration::from_millis(400);
/// A rollout is looked for among this many of the latest.
const LISTED: usize = 50;

/// The subcommands of `cfleet rollout`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// List your latest rollouts
    #[command(alias = "ls")]
    List,
    /// Show how far a rollout has come with each run
    Show(Which),
    /// Wait until a rollout has ended, and fail unless it has completed
    Wait(Which),
    /// Let a rollout begin with no further run. It still rolls back if a run that it has restarted fails
    Pause(Which),
    /// Let a paused rollout go on
    Resume(Which),
    /// End a rollout at once. Each run keeps the revision that it has
    Cancel(Which),
}

#[derive(clap::Args)]
pub struct Which {
    /// The start of the rollout's id. The default is your one unfinished rollout, or else the latest
    rollout: Option<Name>,
}

/// The flags of a command that begins a rollout.
#[derive(clap::Args)]
pub struct RolloutFlags {
    /// How many runs to change at once. The default is 1
    #[arg(long, value_name = "COUNT")]
    max_parallel: Option<u16>,
    /// How long each restarted bot must have been trading before the rollout goes on. The default is 10s
    #[arg(long, value_name = "DURATION")]
    min_healthy: Option<HumanDuration>,
    /// How long a restarted bot may take to start trading before the rollout is rolled back. The default is 1m
    #[arg(long, value_name = "DURATION")]
    healthy_deadline: Option<HumanDuration>,
    /// Restart each bot only once it has no open position, however long that takes. Its account must be watched
    #[arg(long)]
    when_flat: bool,
    /// Return as soon as the rollout has begun
    #[arg(long, short)]
    pub detach: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl RolloutFlags {
    pub fn options(&self) -> RolloutOptions {
        RolloutOptions {
            max_parallel: self.max_parallel,
            min_healthy: self.min_healthy,
            healthy_deadline: self.healthy_deadline,
            when_flat: self.when_flat,
        }
    }

    /// Shows the plan, and fails unless the user agrees to it.
    pub fn confirm(&self, plan: &Plan, out: Output) -> Result<()> {
        out.preview(&plan.summary)?;
        self.confirmation.ask("This changes live trading.")
    }

    /// Waits for the rollout, unless the user has asked not to.
    pub async fn follow(&self, client: &Client, rollout: Rollout) -> Result<Rollout> {
        if self.detach { Ok(rollout) } else { wait(client, rollout).await }
    }
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        let (which, action) = match self {
            Self::List => {
                let header = ["ID", "KIND", "STATE", "RUNS", "AUTHOR", "BEGAN", "REASON"];
                return out.list(&latest(client).await?, "No rollouts yet.", header, row);
            }
            Self::Show(which) => {
                let rollout = which.find(client).await?;
                return out.show(&rollout, in_full(&rollout));
            }
            Self::Wait(which) => return report(&wait(client, which.find(client).await?).await?, out),
            Self::Pause(which) => (which, "pause"),
            Self::Resume(which) => (which, "resume"),
            Self::Cancel(which) => (which, "cancel"),
        };
        let id = which.find(client).await?.id;
        let rollout: Rollout = client.post(&format!("/api/rollouts/{id}/{action}"), &()).await?;
        out.show(&rollout, in_full(&rollout))
    }
}

impl Which {
    async fn find(self, client: &Client) -> Result<Rollout> {
        if let Some(id) = self.rollout.as_ref().and_then(|typed| typed.as_str().parse::<uuid::Uuid>().ok()) {
            return client.get(&format!("/api/rollouts/{id}"), &()).await;
        }
        let mut all = latest(client).await?;
        if let Some(typed) = self.rollout {
            all.retain(|rollout| is_id_prefix(rollout.id, &typed));
            return at_most_one(all, "rollout", &typed)?
                .with_context(|| format!("none of your latest rollouts is {typed}"));
        }
        match Vec::from_iter(all.iter().filter(|rollout| !rollout.state.has_ended()))[..] {
            [] => all.into_iter().next().context("there are no rollouts yet"),
            [only] => Ok(only.clone()),
            _ => bail!("several rollouts are unfinished; give the id of one from `cfleet rollout list`"),
        }
    }
}

async fn latest(client: &Client) -> Result<Vec<Rollout>> {
    client.list("/api/rollouts", &(), LISTED).await
}

/// Waits until the rollout has ended. Ctrl-C, or the loss of the coordinator, ends only the wait.
async fn wait(client: &Client, mut rollout: Rollout) -> Result<Rollout> {
    let progress = Progress::new();
    let id = rollout.id;
    let consequence = format!(
        "the rollout carries on. See `cfleet rollout wait {0}` and `cfleet rollout cancel {0}`",
        short(id)
    );
    let states = async {
        while !rollout.state.has_ended() {
            progress.set_percent((100 * rollout.finished_steps() / rollout.steps.len().max(1)) as u64);
            progress.set_message(progress_line(&rollout));
            tokio::time::sleep(POLL).await;
            rollout = client.get(&format!("/api/rollouts/{id}"), &()).await.context(consequence.clone())?;
        }
        anyhow::Ok(rollout)
    };
    unless_interrupted(states, &consequence).await
}

/// Prints the rollout, and fails if it has ended without completing.
pub fn report(rollout: &Rollout, out: Output) -> Result<()> {
    out.show(rollout, in_full(rollout))?;
    check(rollout)
}

pub fn check(rollout: &Rollout) -> Result<()> {
    match (rollout.state, &rollout.failure_reason) {
        (RolloutState::Cancelled, _) => bail!("the rollout was cancelled"),
        (RolloutState::RolledBack, reason) => {
            bail!("the rollout failed: {}", reason.as_deref().unwrap_or_default())
        }
        _ => Ok(()),
    }
}

fn progress_line(rollout: &Rollout) -> String {
    let head = format!(
        "The rollout {} is {}, {} of {} done",
        short(rollout.id),
        rollout.state.in_words(),
        rollout.finished_steps(),
        rollout.steps.len()
    );
    match rollout.steps.iter().find(|step| matches!(step.state, StepState::Preparing | StepState::Verifying))
    {
        Some(step) => {
            format!("{head}. {}: {}", step.name, step.note.as_deref().unwrap_or(step.state_in_words()))
        }
        None => head,
    }
}

pub fn in_full(rollout: &Rollout) -> String {
    let header = ["RUN", "STATE", "REVISION", "NOTE"].map(str::to_owned);
    let steps = rollout.steps.iter().map(|step| {
        [step.name.clone(), step.state_in_words().to_owned(), cell(step.revision), cell(step.note.as_ref())]
    });
    let reason =
        rollout.failure_reason.as_ref().map(|reason| format!(" It failed on {reason}")).unwrap_or_default();
    format!(
        "The rollout {} is {}.{reason}\n{}",
        short(rollout.id),
        rollout.state.in_words(),
        table([header].into_iter().chain(steps))
    )
}

fn row(rollout: &Rollout) -> [String; 7] {
    [
        short(rollout.id),
        rollout.cause.to_string(),
        rollout.state.in_words().to_owned(),
        format!("{} of {}", rollout.finished_steps(), rollout.steps.len()),
        rollout.author.to_string(),
        time(rollout.created_at),
        cell(rollout.failure_reason.as_ref()),
    ]
}
