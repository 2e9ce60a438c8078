//! Reading a long list one page at a time.

use cfleet_api_types::Page;
use tokio_postgres::Row;

use super::Result;
use super::database::FromRow;

/// Says which page to read of a list that is ordered by a sequence number, newest first.
#[derive(Debug, Clone, Copy)]
pub struct PageCursor {
    /// The page starts at the newest item with a lower number than this.
    pub before: i64,
    pub limit: usize,
}

impl PageCursor {
    /// Returns how many rows to read. One row more than is shown reveals whether there is a next page.
    pub(super) fn fetch_limit(self) -> i64 {
        self.limit as i64 + 1
    }

    /// Makes a page of the rows that were read. They need a column `seq` with their sequence numbers.
    pub(super) fn page<T: FromRow>(self, rows: Vec<Row>) -> Result<Page<T>> {
        self.page_with(rows, T::from_row)
    }

    /// Does what [`Self::page`] does, with `read` to turn each row into an item.
    pub(super) fn page_with<T>(self, rows: Vec<Row>, read: impl Fn(&Row) -> Result<T>) -> Result<Page<T>> {
        let shown = &rows[..rows.len().min(self.limit)];
        let next = match shown.last() {
            Some(last) if rows.len() > self.limit => Some(last.try_get::<_, i64>("seq")?.to_string()),
            _ => None,
        };
        Ok(Page { items: shown.iter().map(read).collect::<Result<_>>()?, next })
    }
}
