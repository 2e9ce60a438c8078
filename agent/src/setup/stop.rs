//! Lets a person on the node stop a run for good. It needs neither a coordinator nor the agent.

use std::fs::File;

use anyhow::{Context, Result, bail};
use cfleet_protocol::container_name;
use cfleet_types::{Kind, Name};

use crate::Settings;
use crate::docker::{ContainerSummary, Engine};
use crate::layout::AttemptFolder;

/// The start of an id must have this many characters, as it must for `cfleet`.
const SHORTEST_ID_PREFIX: usize = 4;

/// Stops the run that has this name, start of an id or container name, and marks it so that it is not restarted.
pub async fn stop(settings: &Settings, called: &Name) -> Result<()> {
    let root = settings.data_root.canonicalize().unwrap_or_else(|_| settings.data_root.clone());
    let docker = Engine::new(&root, None);
    let runs = Vec::from_iter(docker.list().await?.into_iter().filter(|listed| listed.kind == Kind::Run));
    let found = Vec::from_iter(runs.iter().filter(|run| is_called(run, called)));
    let Some(first) = found.first() else {
        bail!(
            "there is no run {called} on this node; it has: {}. A run that is pausing before a restart is on no \
             node, and only `cfleet stop` stops it",
            describe(runs.iter().filter(|run| run.running || run.paused))
        );
    };
    if found.iter().any(|run| run.instance != first.instance) {
        bail!("{called} fits more than one run; give the id of one: {}", describe(found.into_iter()));
    }
    for run in &found {
        // The mark comes first, or the agent would take the stop for an interruption.
        let folder = AttemptFolder::under(&root, run.attempt);
        let marked = File::create(folder.stop_mark()).and_then(|_| File::open(&folder.0)?.sync_all());
        marked.with_context(|| format!("cannot write in {}, so nothing was stopped", folder.0.display()))?;
        docker.stop(&container_name(run.kind, run.attempt), settings.container.stop_timeout).await?;
    }
    if found.iter().any(|run| run.running || run.paused) {
        println!("Stopped {called}. Any positions that it opened may remain open.");
    } else {
        println!("The container of {called} had ended already, and is now marked as stopped for good.");
    }
    println!(
        "The coordinators learn of this from the agent. Until they do, they may start a failover run on another \
         node; they then stop that one too."
    );
    Ok(())
}

fn is_called(run: &ContainerSummary, called: &Name) -> bool {
    let called = called.as_str().to_lowercase();
    let starts_id = run.instance.is_some_and(|id| id.to_string().starts_with(&called));
    run.name.as_ref().is_some_and(|name| name.to_lowercase() == called)
        || container_name(run.kind, run.attempt) == called
        || (starts_id && called.len() >= SHORTEST_ID_PREFIX)
}

/// Lists runs by name and short id, for an error message.
fn describe<'a>(runs: impl Iterator<Item = &'a ContainerSummary>) -> String {
    let describe = |run: &ContainerSummary| {
        let id = run
            .instance
            .map_or_else(|| container_name(run.kind, run.attempt), |id| format!("{:.8}", id.to_string()));
        run.name.as_ref().map_or(id.clone(), |name| format!("{name} ({id})"))
    };
    runs.map(describe).reduce(|all, run| format!("{all}, {run}")).unwrap_or_else(|| "none".into())
}
