//! The kill switch: `cfleet account flatten`, `cfleet panic` and `cfleet flattening`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cfleet_api_types::{Flattening, FlatteningState, Panic, TradingAccount, TradingAccountFilter};
use cfleet_types::Name;

use crate::client::Client;
use crate::confirm::Confirmation;
use crate::names::{at_most_one, is_id_prefix, is_number_or_id};
use crate::output::{Output, cell, joined, short, time, warn};
use crate::progress::Progress;
use crate::watch::{Wait, unless_interrupted};

const POLL: Duration = Duration::from_millis(300);
/// A flattening is looked for among this many of the latest.
const LISTED: usize = 1000;

/// The flags of a command that flattens.
#[derive(clap::Args)]
#[group(id = "flatten")]
pub struct Flags {
    /// Return as soon as the request is stored. The coordinators carry it out either way
    #[arg(long, short)]
    detach: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

/// The subcommands of `cfleet flattening`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// List your latest flattenings
    #[command(alias = "ls")]
    List,
    /// Wait until a flattening has ended, and fail unless it has completed
    Wait(Which),
    /// End a flattening, and leave open what is still open. The bots and the copying that it has stopped stay stopped
    Cancel(Which),
}

#[derive(clap::Args)]
#[group(id = "which_flattening")]
pub struct Which {
    /// The account's number, or the start of the flattening's id. The default is your one unfinished flattening
    flattening: Option<Name>,
}

impl Flags {
    pub async fn flatten(self, client: &Client, login: &str, out: Output) -> Result<()> {
        let accounts = linked_accounts(client).await?;
        let account = accounts.iter().find(|one| is_number_or_id(&one.account, login));
        let account = account.with_context(|| {
            format!("there is no linked account {login}; link it first with `cfleet copy link`")
        })?;
        let consequence = account.flattening_in_words();
        self.confirmation.ask(&consequence)?;
        out.preview(consequence)?;
        let flattening = client.create(&format!("/api/trading-accounts/{login}/flatten"), &()).await?;
        follow(client, vec![flattening], Wait::unless(self.detach), out).await
    }

    pub async fn panic(self, client: &Client, out: Output) -> Result<()> {
        let accounts = linked_accounts(client).await?;
        let names =
            joined(accounts.iter().map(|one| format!("{} ({})", one.account, one.account.live_or_demo())));
        self.confirmation.ask(&format!(
            "This stops all your cBots and copying. It closes all positions, including your followers' copies and your \
             own trades, and cancels all orders on these accounts: {}.{}",
            cell(names),
            crate::shares::other_desks_hint(client).await?
        ))?;
        let Panic { flattenings, omissions } = client.create("/api/panic", &()).await?;
        warn(&omissions);
        follow(client, flattenings, Wait::unless(self.detach), out).await?;
        ensure!(omissions.is_empty(), "some positions may still be open; see the warnings");
        Ok(())
    }
}

/// Lists the linked accounts without waiting for any broker.
async fn linked_accounts(client: &Client) -> Result<Vec<TradingAccount>> {
    client
        .list(
            "/api/trading-accounts",
            &TradingAccountFilter { all: Some(true), stored: Some(true) },
            usize::MAX,
        )
        .await
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::List => {
                let latest: Vec<Flattening> = client.list("/api/flattenings", &(), 50).await?;
                out.list(
                    &latest,
                    "No flattenings yet.",
                    ["ID", "ACCOUNT", "RUN", "ASKED", "STATUS", "REASON"],
                    |one| {
                        let Flattening { id, account, run_name, asked_at, reason, .. } = one;
                        [
                            short(id),
                            account.to_string(),
                            cell(run_name.as_ref()),
                            time(*asked_at),
                            one.status_in_words(),
                            reason.clone(),
                        ]
                    },
                )
            }
            Self::Wait(which) => follow(client, vec![which.find(client).await?], Wait::ForResult, out).await,
            Self::Cancel(which) => {
                let id = which.find(client).await?.id;
                let flattening = client.post(&format!("/api/flattenings/{id}/cancel"), &()).await?;
                out.show(&flattening, describe(&flattening))
            }
        }
    }
}

impl Which {
    async fn find(self, client: &Client) -> Result<Flattening> {
        let mut all: Vec<Flattening> = client.list("/api/flattenings", &(), LISTED).await?;
        let is_on_account = |one: &Flattening| {
            self.flattening.as_ref().is_none_or(|typed| one.account.to_string() == typed.as_str())
        };
        if let Some(typed) = self.flattening.as_ref().filter(|_| !all.iter().any(is_on_account)) {
            all.retain(|one| is_id_prefix(one.id, typed));
            return at_most_one(all, "flattening", typed)?
                .with_context(|| format!("there is no flattening of {typed}"));
        }
        all.retain(is_on_account);
        match Vec::from_iter(all.iter().filter(|one| one.state == FlatteningState::Running))[..] {
            [] => all.into_iter().next().context("there are no flattenings yet"),
            [only] => Ok(only.clone()),
            _ => {
                bail!("several flattenings are unfinished; give the id of one from `cfleet flattening list`")
            }
        }
    }
}

/// Waits for the flattenings, prints how they stand, and fails if one was cancelled. Ctrl-C ends only the wait.
pub async fn follow(
    client: &Client,
    mut flattenings: Vec<Flattening>,
    wait: Wait,
    out: Output,
) -> Result<()> {
    let consequence =
        "the flattening carries on. See `cfleet flattening wait` and `cfleet flattening cancel`";
    let total = flattenings.len();
    let until_ended = async {
        let progress = Progress::new();
        let is_running = |one: &Flattening| one.state == FlatteningState::Running;
        while let Some(first) = flattenings.iter().find(|one| wait == Wait::ForResult && is_running(one)) {
            let flat =
                Vec::from_iter(flattenings.iter().filter(|one| one.state == FlatteningState::Completed));
            let done =
                joined(flat.iter().map(|one| &one.account)).map(|accounts| format!("Flat: {accounts}. "));
            progress.set_percent((100 * flat.len() / total) as u64);
            progress.set_message(format!(
                "{}Flattening {}. {}",
                done.unwrap_or_default(),
                first.subject(),
                first.status_in_words()
            ));
            tokio::time::sleep(POLL).await;
            for flattening in flattenings.iter_mut().filter(|one| is_running(one)) {
                *flattening = client
                    .get(&format!("/api/flattenings/{}", flattening.id), &())
                    .await
                    .context(consequence)?;
            }
        }
        anyhow::Ok(())
    };
    unless_interrupted(until_ended, consequence).await?;
    out.show(&flattenings, Vec::from_iter(flattenings.iter().map(describe)).join("\n"))?;
    ensure!(
        flattenings.iter().all(|one| one.state != FlatteningState::Cancelled),
        "the flattening was cancelled"
    );
    Ok(())
}

fn describe(flattening: &Flattening) -> String {
    let head = format!(
        "The flattening {} of {}: {}",
        short(flattening.id),
        flattening.subject(),
        flattening.status_in_words()
    );
    let left_open = flattening.progress.iter().flat_map(|progress| &progress.left_open);
    left_open.fold(head, |text, position| {
        format!("{text}\n  Left open, since it is not attributed to this bot: {position}")
    })
}
