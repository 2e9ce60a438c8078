//! The logs and reports of attempts.

use std::ops::Range;

use cfleet_api::AttemptNumber;
use cfleet_protocol::ReportFormat;
use cfleet_types::{AttemptId, InstanceId};

use super::database::{from_row, hot};
use super::{Result, Store};

#[derive(Debug, Clone, Copy)]
pub enum OutputName {
    Log,
    Report(ReportFormat),
}

impl OutputName {
    fn as_str(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::Report(format) => format.as_str(),
        }
    }
}

pub struct Output {
    /// Which bytes of the original these are.
    pub span: Range<u64>,
    pub gzipped: Vec<u8>,
}

from_row!(Output { gzipped } with |row| {
    span: row.try_get::<_, i64>("start_offset")?.unsigned_abs()..row.try_get::<_, i64>("end_offset")?.unsigned_abs(),
});

impl Store {
    /// Of two readings of one output, the one that reaches further is kept.
    pub async fn save_output(&self, attempt: AttemptId, name: OutputName, output: &Output) -> Result<()> {
        let sql = "
            insert into outputs (attempt_id, name, start_offset, end_offset, content) values ($1, $2, $3, $4, $5)
            on conflict (attempt_id, name) do update set start_offset = $3, end_offset = $4, content = $5, stored_at = now()
            where outputs.end_offset < $4";
        let [start, end] =
            [output.span.start, output.span.end].map(|offset| i64::try_from(offset).unwrap_or(i64::MAX));
        self.db.execute(hot(sql), &[&attempt, &name.as_str(), &start, &end, &output.gzipped]).await.map(drop)
    }

    pub async fn output(
        &self,
        instance: InstanceId,
        attempt: AttemptNumber,
        name: OutputName,
    ) -> Result<Option<Output>> {
        let sql = "
            select start_offset, end_offset, content as gzipped from outputs join attempts on id = attempt_id
            where instance_id = $1 and number = $2 and name = $3";
        self.db.first(sql, &[&instance, &attempt, &name.as_str()]).await
    }
}
