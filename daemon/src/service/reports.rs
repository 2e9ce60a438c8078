//! The reports of backtests.

use std::io;

use bytes::Bytes;
use cfleet_api_types::AttemptNumber;
use cfleet_ctrader_cli::Performance;
use cfleet_protocol::ReportFormat;
use cfleet_runtime::blocking;
use cfleet_types::{InstanceId, Secret};
use futures_util::{TryStreamExt, stream};
use tokio::sync::Semaphore;
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use super::{Caller, Error, Result, Service};
use crate::decide::masking::Masker;
use crate::store::{OutputName, OutputReader};

const PIECE_BYTES: usize = 64 * 1024;

impl Service {
    /// Opens the stored report of an attempt, which is by default the latest one. A viewer or an operator gets it with
    /// its secrets masked.
    pub async fn report(
        &self,
        caller: &Caller,
        id: InstanceId,
        attempt: Option<AttemptNumber>,
        format: ReportFormat,
    ) -> Result<OutputReader> {
        let (state, latest) = self.instance_state(caller, id).await?;
        let report =
            self.store.open_output(id, attempt.unwrap_or(latest), OutputName::Report(format)).await?;
        match report {
            Some(report) if caller.sees_secrets() => Ok(report),
            Some(report) => Ok(masked(report, self.masker_for(caller, id).await?)),
            None if state.has_ended() || attempt.is_some() => Err(Error::NotFound(format!(
                "The attempt left no {format}, or that is past `storage.output_retention`, or its sweep keeps only the \
                 best members' reports"
            ))),
            None => Err(Error::NotFound(format!("There is no {format} yet: the instance is {state}"))),
        }
    }

    /// Returns the equity curve and the trades from a cBot backtest's report.
    pub async fn performance(&self, caller: &Caller, id: InstanceId) -> Result<Performance> {
        // A report can be huge, so one is in memory at a time.
        static READERS: Semaphore = Semaphore::const_new(1);
        let permit = READERS.acquire().await;
        let report = SyncIoBridge::new(self.report(caller, id, None, ReportFormat::Json).await?.content);
        // The permit moves to the reading thread, since that does not stop when the caller hangs up.
        let (read, _) = blocking(move || (Performance::read(report), permit)).await;
        read.map_err(|invalid| Error::Conflict(format!("The report {invalid}")))
    }

    /// Returns a masker for the instance's secret parameters and for all its variables.
    async fn masker_for(&self, caller: &Caller, id: InstanceId) -> Result<Masker> {
        let instance = self.instance(caller, id).await?;
        let spec = match instance.sweep_id.zip(instance.member) {
            Some((sweep, member)) => self.store.member_spec(sweep, member).await?,
            None => self.store.spec(id).await?,
        };
        let refusal =
            || Error::Forbidden("The report's secrets cannot be masked, so only a trader may see it".into());
        let spec = spec.ok_or_else(refusal)?;
        let variables = spec.env.values().map(|value| Secret::from(value.as_str()));
        let secrets = Vec::from_iter(spec.secrets().into_iter().flatten().chain(variables));
        blocking(move || Masker::new(&secrets)).await.map_err(|_| refusal())
    }
}

fn masked(report: OutputReader, masker: Masker) -> OutputReader {
    let pieces = ReaderStream::with_capacity(report.content, PIECE_BYTES);
    let masked = stream::try_unfold((pieces, Some(masker)), async |(mut pieces, masker)| {
        let Some(mut masker) = masker else { return io::Result::Ok(None) };
        Ok(Some(match pieces.try_next().await? {
            Some(piece) => (Bytes::from(masker.push(&piece)), (pieces, Some(masker))),
            None => (masker.finish().into(), (pieces, None)),
        }))
    });
    OutputReader { span: report.span, content: Box::pin(StreamReader::new(masked)) }
}
