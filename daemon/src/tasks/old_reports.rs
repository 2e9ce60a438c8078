//! Works out the returns and the newer figures of the backtests that release 0.1.0 has stored.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use cfleet_ctrader_cli::Summary;
use cfleet_runtime::blocking;
use flate2::read::GzDecoder;

use crate::context::Context;
use crate::store::Result;

const POLL: Duration = Duration::from_secs(60);
const POLL_DURING_UPGRADE: Duration = Duration::from_secs(5);

/// Reads one report. It first waits until no replica of that release is left, since one would drop the figures again.
pub async fn read_old_report(context: Arc<Context>) -> Result<Duration> {
    let store = &context.store;
    if store.has_replica_of_first_release().await? {
        return Ok(POLL_DURING_UPGRADE);
    }
    let Some(unread) = store.unread_report().await? else { return Ok(POLL) };
    let attempt = unread.attempt_id;
    let read = blocking(move || {
        // Without its log, a backtest lacks only its fitness.
        let mut log = Vec::new();
        GzDecoder::new(&unread.log.unwrap_or_default()[..]).read_to_end(&mut log).ok();
        Summary::read(GzDecoder::new(&unread.report[..]), &String::from_utf8_lossy(&log))
    })
    .await;
    if let Err(invalid) = &read {
        tracing::warn!(%attempt, "a backtest gets no returns, because its report {invalid}");
    }
    // A report that cannot be parsed is marked as read too, since it would otherwise be picked again for ever.
    let (summary, returns) = read.ok().unzip();
    if let Some(returns) = returns.flatten() {
        store.save_returns(attempt, &returns).await?;
    }
    store.record_report_read(attempt, summary.as_ref()).await?;
    Ok(Duration::ZERO)
}
