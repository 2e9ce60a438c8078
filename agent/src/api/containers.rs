//! The routes that start, watch and stop a container.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use cfleet_protocol::{
    HaltQuery, MAX_START_BYTES, Phase, Progress, Start, Started, Status, StatusExtras, StatusQuery,
    attempt_of_container,
};
use cfleet_runtime::http::{Input, Path, Query, Rejection};
use tokio::time::timeout;

use super::{Reply, Shared, check_image, unavailable};
use crate::node::Node;

/// How long a cfleet start waits for the container before answering with its progress.
const START_TIMEOUT: Duration = Duration::from_secs(1);
const LONGEST_STATUS_WAIT: Duration = Duration::from_secs(60);

/// Starts an attempt at most once. A repeated request gets the progress of the first.
pub async fn start(State(node): Shared, Input(start): Input<Start, MAX_START_BYTES>) -> Reply {
    check_image(&node, &start.image)?;
    let Some(extras) = &start.cfleet else { return start_for_legacy_coordinator(&node, start).await };
    if extras.agent_id != node.credentials.agent_id() {
        return Err(Rejection::new(StatusCode::CONFLICT, "The attempt was placed on another agent"));
    }
    let progress = match node.attempt_table.admit(start).await {
        Ok(attempt) => {
            timeout(START_TIMEOUT, attempt.wait_for_progress(is_past_preparing)).await.ok();
            attempt.progress()
        }
        Err(end) => end,
    };
    Ok(status_reply(&node, progress).into_response())
}

/// The base protocol has no phases, so the reply waits until the container has started or failed to.
async fn start_for_legacy_coordinator(node: &Node, start: Start) -> Reply<Response> {
    let Ok(attempt) = node.attempt_table.admit(start).await else {
        return Err(Rejection::new(StatusCode::CONFLICT, "This instanceId has been retired"));
    };
    if let Progress::Refused(refusal) = attempt.wait_for_progress(is_past_preparing).await {
        return Err(Rejection::new(StatusCode::BAD_GATEWAY, refusal.reason));
    }
    let container_id = attempt.container_id().unwrap_or_else(|| attempt.name.clone());
    let work_dir = attempt.folder.work().display().to_string();
    Ok(Json(Started { container_id, work_dir }).into_response())
}

fn is_past_preparing(progress: &Progress) -> bool {
    !matches!(progress.phase(), Phase::Unknown | Phase::Preparing)
}

fn status_reply(node: &Node, progress: Progress) -> Json<Status> {
    Json(Status {
        exists: matches!(progress, Progress::Running | Progress::Exited(_)),
        running: progress == Progress::Running,
        exit_code: if let Progress::Exited(exit) = &progress { exit.code } else { None },
        cfleet: Some(StatusExtras {
            agent_id: node.credentials.agent_id(),
            progress,
            pulse: None,
            unconfirmed: None,
            log_end: None,
        }),
    })
}

/// Reports a container's status, at once or when its phase has changed.
pub async fn status(
    State(node): Shared,
    Path(id): Path<String>,
    Query(query): Query<StatusQuery>,
) -> Reply<Json<Status>> {
    if let Some(attempt) = node.attempt_table.find(&id)
        && let Some(wait) = query.wait
        && let Some(phase) = query.while_phase
    {
        let changed = attempt.wait_for_progress(|progress| progress.phase() != phase);
        timeout(wait.0.min(LONGEST_STATUS_WAIT), changed).await.ok();
    }
    let mut reply = status_reply(&node, progress_of(&node, &id).await?);
    if let Some(extras) = &mut reply.cfleet
        && let Some(attempt) = node.attempt_table.find(&id)
    {
        extras.pulse = attempt.activity();
        extras.unconfirmed = attempt.unconfirmed();
        extras.log_end = Some(attempt.spool.end());
    }
    Ok(reply)
}

/// Returns a container's progress. It fails where "does not exist" would be a guess, because Docker has not been heard
/// from.
async fn progress_of(node: &Node, id: &str) -> Reply<Progress> {
    let problem = node.machine.docker.problem();
    match node.attempt_table.find(id) {
        Some(attempt) => {
            let known = attempt.wait_for_progress(|progress| *progress != Progress::Unknown);
            match timeout(START_TIMEOUT, known).await {
                Ok(_) => Ok(attempt.reported_progress()),
                Err(_) => Err(unavailable(problem.as_deref().unwrap_or("Docker has not answered yet"))),
            }
        }
        None => match (node.attempt_table.progress_from_tombstone(id), problem) {
            (Progress::Unknown, Some(problem)) => Err(unavailable(problem)),
            (progress, _) => Ok(progress),
        },
    }
}

/// Stops a container or rules out its start, and keeps its log and reports.
pub async fn halt(
    State(node): Shared,
    Path(id): Path<String>,
    Query(query): Query<HaltQuery>,
) -> Reply<Json<Status>> {
    let attempt =
        attempt_of_container(&id).ok_or_else(|| Rejection::bad_request("Halt a container by its name"))?;
    node.attempt_table.halt(attempt, query).await.map_err(unavailable)?;
    Ok(status_reply(&node, progress_of(&node, &id).await?))
}

/// Stops a container, and deletes it and its files.
pub async fn stop(State(node): Shared, Path(id): Path<String>) -> Reply<()> {
    let Some(attempt) = node.attempt_table.find(&id) else { return Ok(()) };
    // The removal goes on if the caller hangs up.
    let removal = tokio::spawn(async move { node.attempt_table.remove(&attempt).await });
    removal.await.map_err(unavailable)?.map_err(unavailable)
}
