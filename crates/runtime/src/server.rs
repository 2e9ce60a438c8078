//! The HTTP server: optional TLS, timeouts against slow peers, and a graceful stop.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::anyhow;
use axum::Router;
use axum::extract::ConnectInfo;
use cfleet_http_client::HEADER_TIMEOUT;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::LazyConfigAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower_http::timeout::RequestBodyTimeoutLayer;
use tracing::Instrument;

use crate::certificates::Certificates;
use crate::http::{no_such_method, no_such_route};
use crate::process::raise_descriptor_limit;
use crate::settings::SettingsError;
use crate::tls::Identity;

/// Each reply names the id that its request has in the log.
const REQUEST_ID_HEADER: &str = "x-request-id";
/// The longest pause within a request's body.
const BODY_PAUSE_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_HEADER_BYTES: usize = 64 * 1024;
/// How long requests in flight get to finish at shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// A server that has bound its port, and accepts connections once it is told to serve.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    tls: Option<Certificates>,
}

impl Server {
    /// Binds the port. The server speaks TLS if it has an identity, and plain HTTP otherwise.
    pub async fn bind(address: SocketAddr, identity: Option<&Identity>) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(address).await.map_err(|error| {
            // The port may yet be freed, and at boot the address may yet be assigned.
            let is_transient = matches!(error.kind(), ErrorKind::AddrInUse | ErrorKind::AddrNotAvailable);
            let error =
                anyhow!("cannot listen on {address}; free it or change the setting `listen`: {error}");
            if is_transient { error } else { SettingsError::permanent(error) }
        })?;
        let tls = identity.map(Certificates::new).transpose()?;
        if tls.is_none() && !address.ip().is_loopback() {
            tracing::warn!(
                "serving plain HTTP on {address}, off loopback: set up TLS, or a TLS proxy in front"
            );
        }
        raise_descriptor_limit();
        Ok(Self { address: listener.local_addr()?, listener, tls })
    }

    /// Returns the handle through which the certificates are replaced, unless the server speaks plain HTTP.
    pub fn certificates(&self) -> Option<Certificates> {
        self.tls.clone()
    }

    /// Returns the URL of the bound address, with the port that the system chose if 0 was asked for.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// Serves until `shutdown` is cancelled, and then gives the requests in flight a few seconds to finish.
    pub async fn serve(self, routes: Router, shutdown: CancellationToken) {
        let routes = routes
            .fallback(no_such_route)
            .method_not_allowed_fallback(no_such_method)
            .layer(RequestBodyTimeoutLayer::new(BODY_PAUSE_TIMEOUT));
        let connections = TaskTracker::new();
        while let Some(accepted) = shutdown.run_until_cancelled(self.listener.accept()).await {
            match accepted {
                Ok((socket, peer)) => {
                    let connection = Connection { peer, routes: routes.clone(), shutdown: shutdown.clone() };
                    connections.spawn(connection.open(socket, self.tls.clone()));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
        drop(self.listener);
        connections.close();
        timeout(DRAIN_TIMEOUT, connections.wait()).await.ok();
    }
}

/// What one accepted connection is served with.
struct Connection {
    peer: SocketAddr,
    routes: Router,
    shutdown: CancellationToken,
}

impl Connection {
    async fn open(self, socket: TcpStream, tls: Option<Certificates>) {
        socket.set_nodelay(true).ok();
        // A log follower is silent for hours; only keep-alive probes reveal one that is gone.
        rustix::net::sockopt::set_socket_keepalive(&socket, true).ok();
        let Some(tls) = tls else { return self.serve(socket).await };
        let handshake = async {
            let begun = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
            let config = tls.config_for(&begun.client_hello());
            begun.into_stream(config).await
        };
        if let Ok(Ok(stream)) = timeout(HEADER_TIMEOUT, handshake).await {
            self.serve(stream).await;
        }
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let routes = TowerToHyperService::new(self.routes);
        let service = service_fn(move |mut request: hyper::Request<_>| {
            request.extensions_mut().insert(ConnectInfo(self.peer));
            let method = request.method();
            let path = request.uri().path();
            // The query is left out of the span, because it can contain an OAuth code.
            let id = fastrand::u64(..);
            let span = tracing::error_span!("request", request = %format_args!("{id:016x}"), %method, path);
            let replying = routes.call(request).instrument(span);
            async move {
                let mut response = replying.await?;
                if let Ok(id) = format!("{id:016x}").try_into() {
                    response.headers_mut().insert(REQUEST_ID_HEADER, id);
                }
                Ok::<_, Infallible>(response)
            }
        });
        let mut connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades();
        if self.shutdown.run_until_cancelled(&mut connection).await.is_none() {
            std::pin::Pin::new(&mut connection).graceful_shutdown();
            (&mut connection).await.ok();
        }
        // A connection that has become a tunnel lives on, and has no parts left.
        if let Some(parts) = connection.into_parts() {
            linger(parts.io.into_inner()).await;
        }
    }
}

/// Reads and discards input for a moment. Closing with unread input resets the connection, and a peer that is still
/// uploading would lose the reply that says why it was refused.
async fn linger(mut stream: impl AsyncRead + Unpin) {
    timeout(Duration::from_secs(2), tokio::io::copy(&mut stream, &mut tokio::io::sink())).await.ok();
}
