//! Stores a container's log and reports, and judges its exit by them.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cfleet_ctrader::Summary;
use cfleet_protocol::{Exit, ReportFormat};
use cfleet_service::blocking;
use cfleet_types::{Kind, MIB};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use reqwest::StatusCode;
use tokio::time::{Instant, timeout, timeout_at};

use super::Result;
use super::step::Step;
use crate::agents::{self, LogStream, next_chunk};
use crate::decide::verdict::{Evidence, Verdict, judge};
use crate::store::{Output, OutputName};

const LOG_OPENING_PATIENCE: Duration = Duration::from_secs(10);
/// How long to read the log of a running container, which never ends by itself.
const LIVE_LOG_PATIENCE: Duration = Duration::from_secs(2);
/// After this many, some five minutes, an agent that will not give an output is taken at its word.
const MAX_REFUSALS: u32 = 75;

/// Completes the sentence "The report …".
type Flaw = String;

impl Step<'_> {
    pub(super) async fn collect(&self, exit: &Exit) -> Result<Verdict> {
        let (log, json, _) = tokio::try_join!(
            self.store_whole_log(),
            self.store_report(ReportFormat::Json),
            self.store_report(ReportFormat::Html),
        )?;
        let (exit, kind, is_cbot) = (exit.clone(), self.attempt.kind, self.attempt.is_cbot);
        Ok(blocking(move || {
            let log = &String::from_utf8_lossy(&log);
            let summary =
                |report: Output| Summary::read(GzDecoder::new(&report.gzipped[..])).map_err(|flaw| flaw.0);
            judge(
                &exit,
                match (is_cbot, kind) {
                    (false, _) => Evidence::Plain,
                    (true, Kind::Run) => Evidence::CbotRun { log },
                    (true, Kind::Backtest) => Evidence::CbotBacktest { log, report: json.and_then(summary) },
                },
            )
        })
        .await)
    }

    async fn store_whole_log(&self) -> Result<Vec<u8>> {
        let read = async {
            let (mut body, mut tail) = self.open_log().await?;
            while let Some(chunk) = next_chunk(&mut body).await? {
                tail.push(&chunk);
            }
            Ok(tail)
        };
        match self.or_lost(read.await, "log").await? {
            Some(tail) => self.store_log(tail).await,
            None => Ok(Vec::new()),
        }
    }

    pub(super) async fn store_log_so_far(&self) -> Result<()> {
        let (mut body, mut tail) = self.open_log().await?;
        let deadline = Instant::now() + LIVE_LOG_PATIENCE;
        while let Ok(Ok(Some(chunk))) = timeout_at(deadline, body.chunk()).await {
            tail.push(&chunk);
        }
        self.store_log(tail).await.map(drop)
    }

    async fn open_log(&self) -> agents::Result<(reqwest::Response, Tail)> {
        let opened =
            timeout(LOG_OPENING_PATIENCE, self.agent.log(&self.attempt.container_name(), 0, false)).await;
        let LogStream { offset, body } =
            opened.map_err(|_| agents::Error::Unanswered("the log did not open".into()))??;
        Ok((
            body,
            Tail { bytes: VecDeque::new(), end: offset, limit: self.tracker.settings.storage.max_log_bytes },
        ))
    }

    async fn store_log(&self, tail: Tail) -> Result<Vec<u8>> {
        let (text, output) = blocking(move || {
            let (text, mut gzip) = (Vec::from(tail.bytes), Gzip::new());
            gzip.push(&text);
            let span = tail.end - text.len() as u64..tail.end;
            (text, Output { span, gzipped: gzip.finish() })
        })
        .await;
        self.tracker.store.save_output(self.attempt.id, OutputName::Log, &output).await?;
        Ok(text)
    }

    async fn store_report(&self, format: ReportFormat) -> Result<std::result::Result<Output, Flaw>> {
        let limit = self.tracker.settings.storage.max_report_bytes;
        let read = async {
            let mut body = match self.agent.report(&self.attempt.container_name(), format).await {
                Err(error) if error.status() == Some(StatusCode::UNPROCESSABLE_ENTITY) => return Ok(None),
                other => other?,
            };
            let (mut gzip, mut length) = (Gzip::new(), 0);
            while let Some(chunk) = next_chunk(&mut body).await? {
                length += chunk.len() as u64;
                gzip.push(&chunk);
                if gzip.0.get_ref().len() > limit || length > ReportFormat::MAX_LEN {
                    return Ok(None);
                }
            }
            Ok(Some(Output { span: 0..length, gzipped: gzip.finish() }))
        };
        match self.or_lost(read.await, format.as_str()).await? {
            None => Ok(Err("is missing".into())),
            Some(None) => {
                let flaw =
                    format!("is over the limit of {} MiB compressed (`storage.max_report_mib`)", limit / MIB);
                self.tracker
                    .store
                    .note(self.attempt.id, &format!("{format} {flaw}, and was not kept"))
                    .await?;
                Ok(Err(flaw))
            }
            Some(Some(output)) => {
                self.tracker.store.save_output(self.attempt.id, OutputName::Report(format), &output).await?;
                Ok(Ok(output))
            }
        }
    }

    /// `None` if there is no such output, or no hope of getting it.
    async fn or_lost<T>(&self, outcome: agents::Result<T>, what: &str) -> Result<Option<T>> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => Ok(None),
            Err(error)
                if error.status().is_some() && self.task.refusals.fetch_add(1, Relaxed) >= MAX_REFUSALS =>
            {
                self.tracker
                    .store
                    .note(self.attempt.id, &format!("The node would not give the {what}: {error}"))
                    .await?;
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// The last `limit` bytes of a log.
struct Tail {
    bytes: VecDeque<u8>,
    end: u64,
    limit: usize,
}

impl Tail {
    fn push(&mut self, chunk: &[u8]) {
        self.end += chunk.len() as u64;
        self.bytes.extend(chunk);
        self.bytes.drain(..self.bytes.len().saturating_sub(self.limit));
    }
}

/// Compression into memory, which cannot fail.
struct Gzip(GzEncoder<Vec<u8>>);

impl Gzip {
    fn new() -> Self {
        Self(GzEncoder::new(Vec::new(), Compression::fast()))
    }

    fn push(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).expect("a Vec takes any write");
    }

    fn finish(self) -> Vec<u8> {
        self.0.finish().expect("a Vec takes any write")
    }
}
