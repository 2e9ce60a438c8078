//! The routes that serve what a container has written: its reports, its log and its home folder.

use std::io::ErrorKind;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderName, StatusCode, header};
use axum::response::IntoResponse;
use cfleet_protocol::{
    HOME_DIGEST_HEADER, HOME_LEFT_OUT_HEADER, HomeQuery, LOG_OFFSET_HEADER, LogQuery, ReportFormat,
};
use cfleet_runtime::http::{Path, Query, Rejection};
use futures_util::{StreamExt, stream};
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

use super::{Reply, Shared, unavailable};
use crate::attempt::Attempt;
use crate::home;
use crate::log::{ReadMode, Spool};
use crate::node::Node;

fn find(node: &Node, id: &str) -> Reply<Arc<Attempt>> {
    node.attempt_table.find(id).ok_or_else(|| Rejection::not_found("This agent has no such container"))
}

pub async fn json_report(State(node): Shared, Path(id): Path<String>) -> Reply {
    report(&node, &id, ReportFormat::Json).await
}

pub async fn html_report(State(node): Shared, Path(id): Path<String>) -> Reply {
    report(&node, &id, ReportFormat::Html).await
}

pub async fn monte_carlo(State(node): Shared, Path(id): Path<String>) -> Reply {
    report(&node, &id, ReportFormat::MonteCarlo).await
}

async fn report(node: &Node, id: &str, format: ReportFormat) -> Reply {
    let attempt = find(node, id)?;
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
        Err(error) => Err(unavailable(error)),
    }
}

pub async fn logs(State(node): Shared, Path(id): Path<String>, Query(query): Query<LogQuery>) -> Reply {
    let spool = find(&node, &id)?.spool.clone();
    let offset = query.offset.unwrap_or(0).max(spool.start());
    // A caller that names an offset learns of lost output from the header. Any other gets a line that says so.
    let preface = if query.offset.is_none() { Spool::preface(offset) } else { None };
    let mode = if query.follow.unwrap_or(true) { ReadMode::Follow } else { ReadMode::ToCurrentEnd };
    let text = stream::iter(preface.map(Ok)).chain(spool.read(offset, mode));
    let headers = [
        (header::CONTENT_TYPE, "text/plain; charset=utf-8".to_owned()),
        (HeaderName::from_static(LOG_OFFSET_HEADER), offset.to_string()),
    ];
    Ok((headers, Body::from_stream(text)).into_response())
}

pub async fn home_archive(
    State(node): Shared,
    Path(id): Path<String>,
    Query(query): Query<HomeQuery>,
) -> Reply {
    let attempt = find(&node, &id)?;
    if !attempt.record().has_home {
        return Err(Rejection::not_found("The container has no home folder"));
    }
    let packing = home::pack(&node.machine.docker, &attempt.name, &attempt.folder, query.limit);
    let archive = packing.await.map_err(unavailable)?;
    // While the data folder is being deleted, the archive may contain only some of the files.
    if !node.machine.layout.is_intact() || !attempt.folder.record().exists() {
        return Err(unavailable("the node's data folder is gone"));
    }
    let headers = [
        (HOME_DIGEST_HEADER, archive.digest.to_string()),
        (HOME_LEFT_OUT_HEADER, archive.left_out.to_string()),
    ];
    if query.known_digest == Some(archive.digest) {
        return Ok((StatusCode::NO_CONTENT, headers).into_response());
    }
    Ok((headers, archive.gzipped).into_response())
}
