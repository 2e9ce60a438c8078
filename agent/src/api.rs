//! The node protocol's routes.

use std::fs::File;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderName, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, head, post};
use axum::{Json, Router};
use cfleet_protocol::{
    HOME_DIGEST_HEADER, HOME_LEFT_OUT_HEADER, HaltQuery, HomeQuery, Info, LOG_OFFSET_HEADER, LogQuery,
    MAX_START_BYTES, Phase, Prefetch, Prefetched, Progress, ReportFormat, Start, Started, Status,
    StatusExtras, StatusQuery, VERSION, VERSION_HEADER, attempt_named, token,
};
use cfleet_runtime::http::{Input, Path, Query, Rejection, bearer};
use cfleet_runtime::{blocking, disk};
use cfleet_types::{Blob, Fingerprint, Image, UserId};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;
use tokio_util::io::ReaderStream;

use crate::attempt::Attempt;
use crate::log::Spool;
use crate::{Node, home, metrics, stats};

/// How long a cfleet start waits for the container before answering with its progress.
const START_TIMEOUT: Duration = Duration::from_secs(1);
const LONGEST_STATUS_WAIT: Duration = Duration::from_secs(60);

type Shared = State<Arc<Node>>;
type Reply<T = Response> = Result<T, Rejection>;

pub fn routes(node: Arc<Node>) -> Router {
    Router::new()
        .route("/api/info", get(info))
        .route("/api/containers", post(start))
        .route("/api/containers/{id}/status", get(status))
        .route("/api/containers/{id}/report", get(|node, id| report(node, id, ReportFormat::Json)))
        .route("/api/containers/{id}/report-html", get(|node, id| report(node, id, ReportFormat::Html)))
        .route("/api/containers/{id}/logs", get(logs))
        .route("/api/containers/{id}/home", get(home_archive))
        .route("/api/containers/{id}/halt", post(halt))
        .route("/api/containers/{id}/stop", post(stop))
        .route("/api/files/{digest}", head(touch_file).put(keep_file))
        .route("/api/images", post(prefetch))
        .route("/api/node/stats", get(host_stats))
        .route("/api/node/loops", get(async |State(node): Shared| Json(node.machine.loops.statuses())))
        .route("/api/node/clean", post(clean))
        .route_layer(middleware::from_fn_with_state(node.clone(), authorize))
        .route("/health", get(Json("Healthy")))
        .route(
            "/metrics",
            get(async |State(node): Shared| cfleet_runtime::metrics::reply(&metrics::gather(&node))),
        )
        .with_state(node)
}

async fn authorize(State(node): Shared, request: Request, next: Next) -> Reply {
    let version = request.headers().get(VERSION_HEADER).and_then(|value| value.to_str().ok()?.parse().ok());
    if version != Some(VERSION) {
        let detail =
            format!("This agent speaks node protocol {VERSION}; send X-Node-Protocol-Version: {VERSION}");
        return Err(Rejection::new(StatusCode::UPGRADE_REQUIRED, detail));
    }
    let verdict = bearer(request.headers()).ok_or(token::Rejected::Invalid);
    match verdict.and_then(|token| token::verify(token.expose(), &node.credentials.accepted())) {
        Ok(()) => Ok(next.run(request).await),
        Err(rejected) => Err(Rejection::new(StatusCode::UNAUTHORIZED, rejected)),
    }
}

async fn info(State(node): Shared) -> Json<Info> {
    Json(Info {
        product_version: node.version.to_string(),
        protocol_version: VERSION,
        cfleet: Some(node.profile()),
    })
}

fn check_image(node: &Node, image: &Image) -> Reply<()> {
    let is_allowed = node.settings.image_prefixes.iter().any(|prefix| prefix.allows(image));
    let detail = || format!("The image {image} is outside this node's `allowed_image_prefix`");
    is_allowed.then_some(()).ok_or_else(|| Rejection::new(StatusCode::FORBIDDEN, detail()))
}

async fn prefetch(
    State(node): Shared,
    Input(Prefetch { image }): Input<Prefetch>,
) -> Reply<Json<Prefetched>> {
    check_image(&node, &image)?;
    Ok(Json(node.prefetches.request(&node.machine, image).await))
}

async fn start(State(node): Shared, Input(start): Input<Start, MAX_START_BYTES>) -> Reply {
    check_image(&node, &start.image)?;
    let addressee = start.cfleet.as_ref().map(|extras| extras.agent_id);
    if addressee.is_some_and(|agent| agent != node.credentials.agent_id()) {
        return Err(Rejection::new(StatusCode::CONFLICT, "The attempt was placed on another agent"));
    }
    let has_begun = |progress: &Progress| !matches!(progress.phase(), Phase::Unknown | Phase::Preparing);
    match (node.attempt_table.admit(start).await, addressee) {
        (Ok(attempt), Some(_)) => {
            timeout(START_TIMEOUT, attempt.progress_once(has_begun)).await.ok();
            Ok(status_reply(&node, attempt.progress()).into_response())
        }
        (Err(end), Some(_)) => Ok(status_reply(&node, end).into_response()),
        (Ok(attempt), None) => match attempt.progress_once(has_begun).await {
            Progress::Refused(refusal) => Err(Rejection::new(StatusCode::BAD_GATEWAY, refusal.reason)),
            _ => {
                let container_id = attempt.container_id().unwrap_or_else(|| attempt.name.clone());
                Ok(Json(Started { container_id, work_dir: attempt.folder.work().display().to_string() })
                    .into_response())
            }
        },
        (Err(_), None) => Err(Rejection::new(StatusCode::CONFLICT, "This instanceId has been retired")),
    }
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

async fn status(
    State(node): Shared,
    Path(id): Path<String>,
    Query(query): Query<StatusQuery>,
) -> Reply<Json<Status>> {
    if let (Some(attempt), Some(wait), Some(phase)) =
        (node.attempt_table.find(&id), query.wait, query.while_phase)
    {
        let changed = attempt.progress_once(|progress| progress.phase() != phase);
        timeout(wait.0.min(LONGEST_STATUS_WAIT), changed).await.ok();
    }
    let mut reply = status_reply(&node, progress_of(&node, &id).await?);
    if let (Some(extras), Some(attempt)) = (&mut reply.cfleet, node.attempt_table.find(&id)) {
        extras.pulse = attempt.pulse();
        extras.unconfirmed = attempt.unconfirmed();
        extras.log_end = Some(attempt.spool.end());
    }
    Ok(reply)
}

/// Fails where "does not exist" would be a guess, because Docker has not been heard from.
async fn progress_of(node: &Node, id: &str) -> Reply<Progress> {
    let problem = node.machine.docker.problem();
    match node.attempt_table.find(id) {
        Some(attempt) => {
            timeout(START_TIMEOUT, attempt.progress_once(|progress| *progress != Progress::Unknown))
                .await
                .map(|_| attempt.report())
                .map_err(|_| failed(problem.as_deref().unwrap_or("Docker has not answered yet")))
        }
        None => match (node.attempt_table.fate_of(id), problem) {
            (Progress::Unknown, Some(problem)) => Err(failed(problem)),
            (fate, _) => Ok(fate),
        },
    }
}

fn find(node: &Node, id: &str) -> Reply<Arc<Attempt>> {
    node.attempt_table.find(id).ok_or_else(|| Rejection::not_found("This agent has no such container"))
}

async fn report(State(node): Shared, Path(id): Path<String>, format: ReportFormat) -> Reply {
    let attempt = find(&node, &id)?;
    match attempt.open_report(format).await {
        Ok(Some((file, length))) => {
            let content =
                ReaderStream::with_capacity(tokio::fs::File::from_std(file).take(length), 64 * 1024);
            let headers = [
                (header::CONTENT_TYPE, format.content_type().to_owned()),
                (header::CONTENT_LENGTH, length.to_string()),
            ];
            Ok((headers, Body::from_stream(content)).into_response())
        }
        Ok(None) if attempt.has_lost_reports() => {
            Err(Rejection::new(StatusCode::GONE, "The container's work folder has been lost"))
        }
        Ok(None) => Err(Rejection::not_found(format!("The container left no {format}"))),
        Err(error) if error.kind() == ErrorKind::FileTooLarge => {
            Err(Rejection::new(StatusCode::UNPROCESSABLE_ENTITY, format!("{format} is too large to serve")))
        }
        Err(error) => Err(failed(error)),
    }
}

async fn logs(State(node): Shared, Path(id): Path<String>, Query(query): Query<LogQuery>) -> Reply {
    let spool = find(&node, &id)?.spool.clone();
    let offset = query.offset.unwrap_or(0).max(spool.start());
    let preface = Spool::preface(offset).filter(|_| query.offset.is_none()).map(Ok);
    let text = stream::iter(preface).chain(spool.read(offset, query.follow.unwrap_or(true)));
    let headers = [
        (header::CONTENT_TYPE, "text/plain; charset=utf-8".to_owned()),
        (HeaderName::from_static(LOG_OFFSET_HEADER), offset.to_string()),
    ];
    Ok((headers, Body::from_stream(text)).into_response())
}

async fn home_archive(State(node): Shared, Path(id): Path<String>, Query(query): Query<HomeQuery>) -> Reply {
    let attempt = find(&node, &id)?;
    if !attempt.record().has_home {
        return Err(Rejection::not_found("The container has no home folder"));
    }
    let archive = home::pack(&attempt, query.limit).await.map_err(failed)?;
    // While the data folder is being deleted, the archive may hold only some of the files.
    if !node.machine.layout.is_intact() || !attempt.folder.record().exists() {
        return Err(failed("the node's data folder is gone"));
    }
    let headers = [
        (HOME_DIGEST_HEADER, archive.digest.to_string()),
        (HOME_LEFT_OUT_HEADER, archive.left_out.to_string()),
    ];
    Ok(match query.known_digest == Some(archive.digest) {
        true => (StatusCode::NO_CONTENT, headers).into_response(),
        false => (headers, archive.gzipped).into_response(),
    })
}

async fn halt(
    State(node): Shared,
    Path(id): Path<String>,
    Query(query): Query<HaltQuery>,
) -> Reply<Json<Status>> {
    let attempt = attempt_named(&id).ok_or_else(|| Rejection::bad_request("Halt a container by its name"))?;
    node.attempt_table.halt(attempt, query).await.map_err(failed)?;
    Ok(status_reply(&node, progress_of(&node, &id).await?))
}

async fn stop(State(node): Shared, Path(id): Path<String>) -> Reply<()> {
    let Some(attempt) = node.attempt_table.find(&id) else { return Ok(()) };
    // The removal goes on if the caller hangs up.
    let removal = tokio::spawn(async move { node.attempt_table.remove(&attempt).await });
    removal.await.map_err(failed)?.map_err(failed)
}

/// Asking after a file counts as using it, so it is not pruned before the start that follows.
async fn touch_file(State(node): Shared, Path(digest): Path<Fingerprint>) -> Reply<()> {
    let touched = File::open(node.machine.layout.kept_file(digest))
        .and_then(|file| file.set_modified(SystemTime::now()));
    disk::if_found(touched)
        .map_err(failed)?
        .ok_or_else(|| Rejection::not_found("This agent has no such file"))
}

async fn keep_file(State(node): Shared, Path(digest): Path<Fingerprint>, body: Body) -> Reply<()> {
    let content = axum::body::to_bytes(body, Blob::MAX_LEN).await.map_err(Rejection::bad_request)?;
    blocking(move || match Fingerprint::of(&content) == digest {
        true => disk::save(&node.machine.layout.kept_file(digest), &content).map_err(failed),
        false => Err(Rejection::bad_request("The content has another digest")),
    })
    .await
}

async fn host_stats(State(node): Shared) -> Reply {
    let stats = blocking(move || stats::measure(&node.machine.layout)).await.map_err(failed)?;
    Ok(Json(stats).into_response())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CleanQuery {
    user_id: Option<UserId>,
}

async fn clean(State(node): Shared, Query(query): Query<CleanQuery>) -> Reply<()> {
    node.attempt_table.clean_caches(query.user_id, |_| true).await.map_err(failed)
}

fn failed(error: impl std::fmt::Display) -> Rejection {
    Rejection::new(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}"))
}
