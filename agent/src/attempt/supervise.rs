//! Watches a launched container until Docker confirms that it is dead.
//!
//! Docker being unreachable says nothing about the container, so every failure leads back to another inspection.

use std::convert::Infallible;
use std::time::Duration;

use cfleet_protocol::{Exit, Fault, Progress, Refusal};
use cfleet_types::Kind;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use super::Attempt;
use super::cause::{self, Evidence};
use crate::docker::ContainerState;
use crate::log::LogCopier;
use crate::{container_init, lease};

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Copies the container's log until it ends, and returns its last progress. `failure` is why the start failed, should
/// it turn out that the container never ran.
pub async fn until_over(attempt: &Attempt, failure: Option<Refusal>) -> Progress {
    let record = attempt.record();
    if let Some(exit) = record.exit {
        return Progress::Exited(exit);
    }
    if record.halted {
        attempt.halt();
    }
    let docker = &attempt.machine.docker;
    let copier = LogCopier {
        machine: &attempt.machine,
        container: &attempt.name,
        spool: &attempt.spool,
        ctrader: attempt.ctrader.as_ref(),
    };
    let mut never_started = false;
    let mut earliest_inspection = Instant::now();

    let exit = loop {
        let found = match docker.inspect(&attempt.name).await {
            Ok(found) => found,
            Err(error) => {
                attempt.set_unconfirmed(Some(error.to_string()));
                sleep(RETRY_PAUSE).await;
                continue;
            }
        };
        let state = found.map(|(id, state)| {
            attempt.set_container_id(id);
            state
        });
        match state {
            None if never_started => {
                let interrupted = || Refusal::new(Fault::Nobody, "The agent restarted during the start");
                return Progress::Refused(failure.unwrap_or_else(interrupted));
            }
            None => break exit_of(attempt, stored_evidence(attempt)),
            // A start that got no answer could still take effect. Removal rules that out, and
            // Docker refuses it if the start has won.
            Some(ContainerState::Created) => {
                never_started = true;
                if docker.remove(&attempt.name).await.is_err() {
                    sleep(RETRY_PAUSE).await;
                }
            }
            Some(state @ (ContainerState::Running | ContainerState::Paused)) => {
                never_started = false;
                let is_paused = matches!(state, ContainerState::Paused);
                attempt.set_unconfirmed(is_paused.then(|| "the container is paused".to_owned()));
                attempt.progress.send_replace(Progress::Running);
                // A person's `docker stop` does nothing to a container that has yet to start.
                if attempt.folder.stop_mark().exists() {
                    attempt.halt();
                }
                sleep_until(earliest_inspection).await;
                earliest_inspection = Instant::now() + RETRY_PAUSE;
                // Copying a flood of output can take minutes, so a stop goes on beside it.
                let may_have_ended = Notify::new();
                tokio::select! {
                    () = copier.follow(may_have_ended.notified()) => {}
                    never = watch_for_end(attempt, &may_have_ended) => match never {},
                    never = stop_on_request(attempt, &may_have_ended) => match never {},
                }
            }
            Some(ContainerState::Exited { code, out_of_memory, finished_at }) => {
                copier.finish().await;
                let evidence = Evidence { code, is_out_of_memory: out_of_memory, ..stored_evidence(attempt) };
                break Exit { finished_at, ..exit_of(attempt, evidence) };
            }
        }
    };
    if let Err(error) = attempt.save_record(|record| record.exit = Some(exit.clone())).await {
        tracing::warn!(
            container = attempt.name,
            "cannot save the exit of {}, which Docker still has: {error}",
            attempt.name
        );
    }
    Progress::Exited(exit)
}

/// Notifies once the container may no longer be running.
async fn watch_for_end(attempt: &Attempt, may_have_ended: &Notify) -> Infallible {
    tokio::select! {
        () = attempt.machine.docker.wait(&attempt.name) => {}
        () = attempt.recheck.notified() => {}
    }
    may_have_ended.notify_one();
    std::future::pending().await
}

/// Waits for a halt, and then tells Docker again and again to stop the container.
async fn stop_on_request(attempt: &Attempt, may_have_ended: &Notify) -> Infallible {
    let Attempt { name, machine, .. } = attempt;
    attempt.halt.cancelled().await;
    if let Err(error) = attempt.save_record(|record| record.halted = true).await {
        tracing::warn!(container = name, "cannot save the halt of {name}: {error}");
    }
    loop {
        if let Err(error) = machine.docker.stop(name, machine.limits.stop_timeout).await {
            tracing::warn!(container = name, "cannot stop {name} yet: {error}");
        }
        may_have_ended.notify_one();
        sleep(RETRY_PAUSE).await;
    }
}

/// Returns what the agent's own files say about a container's end, without anything from Docker.
fn stored_evidence(attempt: &Attempt) -> Evidence {
    Evidence {
        end_reason: container_init::end_reason(&attempt.folder),
        code: None,
        is_out_of_memory: false,
        was_halted: attempt.record().halted,
        has_rebooted: lease::is_from_earlier_boot(&attempt.folder),
        is_run_without_files: attempt.record().kind == Kind::Run && attempt.has_lost_folder(),
    }
}

fn exit_of(attempt: &Attempt, evidence: Evidence) -> Exit {
    Exit { ending: attempt.spool.summary().reading.ending(), ..cause::exit(evidence) }
}
