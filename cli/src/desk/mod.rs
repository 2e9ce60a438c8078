//! `cfleet diff`, `apply` and `export`, which keep a desk in a file.

mod document;
mod export;
mod file;
mod run_table;
mod schema;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use cfleet_api_types::{Applied, Apply, BatchAction, Cbot, Effect, Export, Plan, RolloutOptions};
use cfleet_types::Fingerprint;

use self::file::DeskFile;
use crate::client::Client;
use crate::names::is_same_name;
use crate::output::{Output, warn};
use crate::rollouts::{self, RolloutFlags};
use crate::{cbots, describe, watch};

/// The exit code of `cfleet diff` if there are changes. That of an error is one higher, as with `diff` itself.
pub const HAS_CHANGES: u8 = 1;

/// The top-level commands about desk files, apart from `diff`, whose exit codes are its own.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Make the cluster match a desk file. The whole file is checked first, runs are changed by a rollout, and no
    /// stopped run is started
    Apply {
        #[command(flatten)]
        arguments: Arguments,
        /// Refuse unless the plan is still the one for which `cfleet diff` printed this fingerprint
        #[arg(long, value_name = "FINGERPRINT")]
        plan: Option<Fingerprint>,
        #[command(flatten, next_help_heading = "Rollout")]
        rollout: RolloutFlags,
    },
    /// Print your named runs, copy profiles and watched accounts as a desk file. It has no secret
    Export,
}

#[derive(clap::Args)]
#[group(id = "desk_file")]
pub struct Arguments {
    /// The desk file, in TOML
    file: PathBuf,
    /// Also stop what this file has managed and no longer names
    #[arg(long)]
    prune: bool,
}

impl Arguments {
    /// Prints the plan, and returns whether it has changes.
    pub async fn diff(self, client: &Client, out: Output) -> Result<bool> {
        let (.., plan) = self.plan(client, RolloutOptions::default()).await?;
        let advice = format!("To apply exactly this, add --plan {}", plan.fingerprint);
        let text =
            if plan.has_changes() { format!("{}\n{advice}", plan.summary) } else { plan.summary.clone() };
        out.show(&plan, text)?;
        Ok(plan.has_changes())
    }

    async fn plan(&self, client: &Client, options: RolloutOptions) -> Result<(DeskFile, Apply, Plan)> {
        let mut file = DeskFile::read(&self.file)?;
        let desk = std::mem::take(&mut file.desk);
        let request = Apply { file: file.identity.clone(), desk, prune: self.prune, options, based_on: None };
        let plan = client.create("/api/desk/plan", &request).await.map_err(|error| file.locate(error))?;
        Ok((file, request, plan))
    }
}

impl Command {
    pub async fn run(self, client: &Client, out: Output) -> Result<()> {
        match self {
            Self::Apply { arguments, plan, rollout } => apply(client, &arguments, plan, &rollout, out).await,
            Self::Export => {
                let export: Export = client.get("/api/desk", &()).await?;
                warn(&export.omissions);
                out.show(&export, export::to_toml(&export.desk))
            }
        }
    }
}

/// Prints the JSON Schema of a desk file.
pub fn print_schema() -> Result<()> {
    Output { json: true }.show(&schema::for_editors(), "")
}

async fn apply(
    client: &Client,
    arguments: &Arguments,
    shown_earlier: Option<Fingerprint>,
    flags: &RolloutFlags,
    out: Output,
) -> Result<()> {
    let (file, mut request, plan) = arguments.plan(client, flags.options()).await?;
    ensure!(
        shown_earlier.is_none_or(|fingerprint| fingerprint == plan.fingerprint),
        "the cluster or the file has changed since that plan, so nothing was done; run `cfleet diff` again"
    );
    if plan.has_changes() {
        flags.confirm(&plan, out)?;
        upload_new_cbots(client, &file).await?;
    }
    // Even without changes this is sent, so that the file manages what it names from now on.
    request.based_on = Some(plan.fingerprint);
    let mut applied: Applied =
        client.post("/api/desk/apply", &request).await.map_err(|error| file.locate(error))?;
    if !plan.has_changes() {
        return out.show(&applied, &applied.plan.summary);
    }
    // A new cBot's parameters could be checked only once it had been uploaded.
    let shown = Vec::from_iter(plan.changes.iter().flat_map(|change| &change.warnings));
    for change in applied.plan.changes.iter().filter(|change| change.effect != Effect::None) {
        let new = change.warnings.iter().filter(|warning| !shown.contains(warning));
        warn(&Vec::from_iter(new.map(|warning| format!("the {}: {warning}", change.subject))));
    }
    if let Some(rollout) = applied.rollout.take() {
        applied.rollout = Some(flags.follow(client, rollout).await?);
    }
    let mut failures = Vec::new();
    if !flags.detach {
        failures = watch::wait_for_all(client, &mut applied.created, BatchAction::Start).await?;
    }
    failures.extend(
        applied.rollout.iter().filter_map(|rollout| Some(rollouts::check(rollout).err()?.to_string())),
    );
    let mut lines = Vec::from_iter(
        applied.created.iter().map(|run| format!("{}: {}", run.label(), describe::state(run))),
    );
    lines.extend(applied.rollout.iter().map(rollouts::in_full));
    if failures.is_empty() && !flags.detach || lines.is_empty() {
        lines.push(format!("Applied {}.", arguments.file.display()));
    }
    out.show(&applied, lines.join("\n"))?;
    if failures.is_empty() { Ok(()) } else { Err(anyhow!(failures.join("\n"))) }
}

/// Uploads the file's cBots that the cluster lacks. Uploading a known one again would move its name.
async fn upload_new_cbots(client: &Client, file: &DeskFile) -> Result<()> {
    let known: Vec<Cbot> = client.list_all("/api/cbots").await?;
    for upload in file.cbots.values() {
        let digest = Fingerprint::of(&upload.content);
        if !known.iter().any(|cbot| cbot.sha256 == digest && is_same_name(&cbot.name, &upload.name)) {
            cbots::send(client, upload).await?;
        }
    }
    Ok(())
}
