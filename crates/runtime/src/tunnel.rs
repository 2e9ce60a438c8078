//! A connection on which the side that has dialled answers the requests of the side that has accepted.
//!
//! It is a WebSocket, which proxies pass on, and it carries HTTP/2. That gives each request a stream with its own flow
//! control, so a reply that nobody reads delays no other.

use std::future::ready;
use std::io;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{SinkExt, StreamExt, TryStreamExt};
use hyper::upgrade::OnUpgrade;
use hyper::{client, server};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Message, Role, WebSocketConfig};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

use crate::http::{Rejection, no_such_method, no_such_route};

/// Each side pings a tunnel that has been silent for this long, and gives it up after as long again.
const PING_INTERVAL: Duration = Duration::from_secs(10);
/// How much of one body may be on its way, or waiting for its reader.
const STREAM_WINDOW: u32 = 256 * 1024;
/// This is so large that stalled streams never use it up.
const CONNECTION_WINDOW: u32 = 1 << 30;
/// Long polls are often given up together, which HTTP/2 would by default take for an attack.
const MAX_CANCELLED_STREAMS: usize = 1000;
const MAX_MESSAGE_BYTES: usize = 1024 * 1024;
const BUFFER_BYTES: usize = 4096;

/// The handle through which the side that has accepted a tunnel sends requests.
pub type Sender = client::conn::http2::SendRequest<reqwest::Body>;

/// Makes a GET request ask for a tunnel.
pub fn ask(request: reqwest::RequestBuilder) -> reqwest::RequestBuilder {
    request
        .header(header::CONNECTION, "upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_VERSION, "13")
        .header(header::SEC_WEBSOCKET_KEY, generate_key())
}

/// Answers requests with `routes` until the tunnel ends. `granted` is the reply that has opened it.
pub async fn serve(granted: reqwest::Response, routes: Router) -> anyhow::Result<()> {
    let stream = bytes_over(granted.upgrade().await?, Role::Client).await;
    let routes = routes.fallback(no_such_route).method_not_allowed_fallback(no_such_method);
    server::conn::http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_INTERVAL)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_concurrent_streams(None)
        .max_pending_accept_reset_streams(MAX_CANCELLED_STREAMS)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        .await?;
    Ok(())
}

/// A request for a tunnel, as its handler gets it.
pub struct Offer {
    accept_key: String,
    upgrade: OnUpgrade,
}

impl<S: Sync> FromRequestParts<S> for Offer {
    type Rejection = Rejection;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Rejection> {
        let key = parts.headers.get(header::SEC_WEBSOCKET_KEY).map(|key| derive_accept_key(key.as_bytes()));
        let (accept_key, upgrade) = key.zip(parts.extensions.remove()).ok_or_else(|| {
            Rejection::bad_request(
                "This route needs a WebSocket; a proxy must pass on `Upgrade` and `Connection`",
            )
        })?;
        Ok(Self { accept_key, upgrade })
    }
}

impl Offer {
    /// Returns the reply that grants the request. The tunnel opens once that has been sent.
    pub fn reply(&self) -> Response {
        let headers = [
            (header::CONNECTION, "upgrade"),
            (header::UPGRADE, "websocket"),
            (header::SEC_WEBSOCKET_ACCEPT, self.accept_key.as_str()),
        ];
        (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
    }

    /// Waits for the tunnel to open. The returned future carries its traffic, and ends with it.
    pub async fn open(self) -> hyper::Result<(Sender, impl Future<Output = hyper::Result<()>>)> {
        let stream = bytes_over(TokioIo::new(self.upgrade.await?), Role::Server).await;
        client::conn::http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_INTERVAL)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_concurrent_reset_streams(MAX_CANCELLED_STREAMS)
            .handshake(TokioIo::new(stream))
            .await
    }
}

/// Turns an upgraded connection into a stream of bytes, which travel as the binary messages of a WebSocket.
async fn bytes_over(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    role: Role,
) -> impl AsyncRead + AsyncWrite + Unpin + Send + 'static {
    let config = WebSocketConfig::default()
        .read_buffer_size(BUFFER_BYTES)
        .write_buffer_size(BUFFER_BYTES)
        .max_message_size(Some(MAX_MESSAGE_BYTES))
        .max_frame_size(Some(MAX_MESSAGE_BYTES));
    let (sink, messages) = WebSocketStream::from_raw_socket(socket, role, Some(config)).await.split();
    let binary = messages.try_filter(|message| ready(message.is_binary())).map_ok(Message::into_data);
    let sink = sink
        .sink_map_err(io::Error::other)
        .with(|bytes: Bytes| ready(io::Result::Ok(Message::Binary(bytes))));
    tokio::io::join(
        StreamReader::new(binary.map_err(io::Error::other)),
        SinkWriter::new(CopyToBytes::new(sink)),
    )
}
