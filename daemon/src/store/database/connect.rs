//! Opens one connection to the writable server among those that a URL names.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::timeout;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::Error;
use crate::settings::DatabaseUrl;

type Connection = tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

impl DatabaseUrl {
    pub(in crate::store) fn tls(&self) -> MakeRustlsConnect {
        MakeRustlsConnect::new(self.trust.client_config())
    }

    /// Tries each server in turn, starting with the one that was last writable. The caller must drive the connection.
    pub(in crate::store) async fn connect(&self) -> Result<(Client, Connection), Error> {
        let first = self.writer.load(Ordering::Relaxed);
        let mut failures = Vec::new();
        for index in (first..self.servers.len()).chain(0..first) {
            let server = &self.servers[index];
            let connect_timeout = server.get_connect_timeout().copied().unwrap_or(Duration::MAX);
            match timeout(connect_timeout, server.connect(self.tls())).await {
                Ok(Ok(connected)) => {
                    self.writer.store(index, Ordering::Relaxed);
                    return Ok(connected);
                }
                Ok(Err(error)) => failures.push(Error::from(error)),
                Err(_) => failures.push(Error::Unavailable("no answer to a connection request".into())),
            }
        }
        // One server that may come back is reason enough to try again, so a transient failure is preferred.
        let failure = failures.into_iter().max_by_key(Error::is_transient);
        Err(failure.unwrap_or_else(|| Error::Unavailable("the URL names no host".into())))
    }
}
