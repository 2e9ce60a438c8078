//! Stores what a container that has exited leaves behind, and judges its exit by that.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cfleet_api_types::EventKind;
use cfleet_ctrader_cli::{Summary, handler_crash};
use cfleet_protocol::{Exit, ExitCause, ReportFormat};
use cfleet_runtime::blocking;
use cfleet_types::{HumanDuration, Kind, MIB, one_line};
use flate2::read::GzDecoder;
use futures_util::future::OptionFuture;
use reqwest::StatusCode;
use tokio::time::{Instant, timeout};

use super::Result;
use super::log::Gzip;
use super::step::Step;
use crate::agents::{self, next_chunk};
use crate::decide::exit_outcome::{Evidence, ExitOutcome, judge};
use crate::store::{Output, OutputName, TrackedAttempt};

/// An output is given up once this many readings have failed on a node that answers otherwise, and the collection time
/// has passed since the first of them began.
const MIN_FAILED_READINGS: u32 = 3;
/// A run's collection time is shorter than a backtest's, since the run may be due to start again.
const RUN_COLLECTION_TIME: Duration = Duration::from_secs(20);
const BACKTEST_COLLECTION_TIME: Duration = Duration::from_secs(30);
const REPORT_TIMEOUT: Duration = Duration::from_secs(600);

/// Why there is no report, as words that complete the sentence "The report …".
type ReportProblem = String;

/// What has been read from a container that has exited, as far as it is needed to judge the exit.
pub(super) struct Collected {
    log: Vec<u8>,
    report: std::result::Result<Output, ReportProblem>,
    /// Whether the node has lost the folder that the container wrote to.
    is_folder_lost: bool,
}

impl Step<'_> {
    /// Stores the container's log, reports and home folder. `log_end` is the length of the log, if the node has said
    /// it.
    pub(super) async fn collect(&self, log_end: Option<u64>) -> Result<Collected> {
        self.task.collecting_since.get_or_init(Instant::now);
        // One failure must not cut the other readings short, or those would never count as failed.
        let monte_carlo = self.attempt.has_monte_carlo.then(|| self.store_report(ReportFormat::MonteCarlo));
        let (monte_carlo, log, report, html, home) = tokio::join!(
            OptionFuture::from(monte_carlo),
            self.store_whole_log(log_end),
            self.store_report(ReportFormat::Json),
            self.store_report(ReportFormat::Html),
            self.store_final_home(),
        );
        let is_folder_lost = matches!(&report, Err(super::Error::Agent(error)) if is_gone(error));
        let [report, html] =
            [report, html].map(|outcome| if is_folder_lost { Ok(Err("is lost".into())) } else { outcome });
        let monte_carlo = monte_carlo.filter(|_| !is_folder_lost).transpose();
        let collected = home
            .and(html)
            .and(monte_carlo)
            .and_then(|_| Ok(Collected { log: log?, report: report?, is_folder_lost }));
        if matches!(collected, Err(super::Error::Agent(_))) {
            self.task.failed_collections.fetch_add(1, Relaxed);
        }
        collected
    }

    /// Decides how the attempt ended. It stores a backtest's returns first, and warns if its event handlers crashed.
    pub(super) async fn judge(&self, exit: &Exit, collected: Collected) -> Result<ExitOutcome> {
        let Collected { log, report, is_folder_lost } = collected;
        if is_folder_lost && exit.cause == ExitCause::Own {
            return Ok(ExitOutcome::of_lost_folder());
        }
        let exit = exit.clone();
        let TrackedAttempt { kind, is_cbot, .. } = self.attempt;
        let (outcome, crashes, returns) = blocking(move || {
            let mut returns = None;
            let log = &String::from_utf8_lossy(&log);
            let summary = |report: Output| {
                let read =
                    Summary::read(GzDecoder::new(&report.gzipped[..]), log).map_err(|invalid| invalid.0)?;
                returns = read.1;
                Ok(Box::new(read.0))
            };
            let (evidence, crashes) = match kind {
                _ if !is_cbot => (Evidence::Plain { log }, None),
                Kind::Run => (Evidence::CbotRun { log }, None),
                Kind::Backtest => {
                    (Evidence::CbotBacktest { log, report: report.and_then(summary) }, describe_crashes(log))
                }
            };
            (judge(&exit, evidence), crashes, returns)
        })
        .await;
        if let Some(returns) = returns {
            self.tracker.store.save_returns(self.attempt.id, &returns).await?;
        }
        if let Some(crashes) = crashes {
            self.tracker.store.add_event_once(self.attempt.id, EventKind::InstanceWarning, &crashes).await?;
        }
        Ok(outcome)
    }

    /// Stores one report. The outer error is worth another try, and the inner one is final.
    async fn store_report(&self, format: ReportFormat) -> Result<std::result::Result<Output, ReportProblem>> {
        let limit = self.tracker.settings.storage.max_report_bytes;
        // This yields `None` for a report that is too large.
        let read = async {
            let mut body = match self.agent.report(&self.attempt.container_name(), format).await {
                Err(error) if error.status() == Some(StatusCode::UNPROCESSABLE_ENTITY) => return Ok(None),
                other => other?,
            };
            let mut gzip = Gzip::new();
            let mut length = 0;
            while let Some(chunk) = next_chunk(&mut body).await? {
                length += chunk.len() as u64;
                gzip.push(&chunk);
                if gzip.compressed_len() > limit || length > ReportFormat::MAX_LEN {
                    return Ok(None);
                }
            }
            Ok(Some(Output { span: 0..length, gzipped: gzip.finish() }))
        };
        let too_slow = |_| {
            Err(agents::Error::Unanswered(format!("it took more than {}", HumanDuration(REPORT_TIMEOUT))))
        };
        let outcome = timeout(REPORT_TIMEOUT, read).await.unwrap_or_else(too_slow);
        match self.unless_lost(outcome, format.as_str()).await? {
            None => Ok(Err("is missing".into())),
            Some(None) => {
                let problem =
                    format!("is over the limit of {} MiB compressed (`storage.max_report_mib`)", limit / MIB);
                self.tracker
                    .store
                    .add_note(self.attempt.id, &format!("{format} {problem}, and was not kept"))
                    .await?;
                Ok(Err(problem))
            }
            Some(Some(output)) => {
                self.tracker.store.save_output(self.attempt.id, OutputName::Report(format), &output).await?;
                Ok(Ok(output))
            }
        }
    }

    /// Returns what was read, or `None` if there is no such output or no hope of getting it. An error means that the
    /// reading should be tried again.
    pub(super) async fn unless_lost<T>(&self, outcome: agents::Result<T>, what: &str) -> Result<Option<T>> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.status() == Some(StatusCode::NOT_FOUND) => Ok(None),
            Err(error) if is_gone(&error) => Err(error.into()),
            // A node that has gone silent altogether may yet give everything when it returns.
            Err(error) if self.has_tried_enough() && self.agent.info().await.is_ok() => {
                self.tracker
                    .store
                    .add_note(self.attempt.id, &format!("The node would not give the {what}: {error}"))
                    .await?;
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn has_tried_enough(&self) -> bool {
        let time =
            if self.attempt.kind == Kind::Run { RUN_COLLECTION_TIME } else { BACKTEST_COLLECTION_TIME };
        self.task.failed_collections.load(Relaxed) + 1 >= MIN_FAILED_READINGS
            && self.task.collecting_since.get().is_some_and(|since| since.elapsed() >= time)
    }
}

fn is_gone(error: &agents::Error) -> bool {
    error.status() == Some(StatusCode::GONE)
}

fn describe_crashes(log: &str) -> Option<String> {
    let (index, latest) = log.lines().filter_map(handler_crash).enumerate().last()?;
    Some(one_line(&format!(
        "The cBot's event handlers crashed ({} in all), so its result may be wrong: {latest}",
        index + 1
    )))
}
