//! The URL that the agent gives as its own.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use cfleet_protocol::tunnel::is_outbound;
use cfleet_runtime::blocking;
use cfleet_types::BaseUrl;
use reqwest::Url;

/// Where the coordinators reach this agent.
#[derive(Debug, Clone)]
pub enum Address {
    /// The URL is the one that the operator has set, or the placeholder that every outbound agent gives.
    Fixed(BaseUrl),
    /// The URL has this machine's present address towards the coordinator, and so follows any change of that.
    Own { listen: SocketAddr, has_tls: bool },
}

impl Address {
    pub fn is_outbound(&self) -> bool {
        matches!(self, Self::Fixed(url) if is_outbound(url))
    }

    /// Returns the URL to give to this coordinator now.
    pub async fn url_for(&self, coordinator: &BaseUrl) -> io::Result<BaseUrl> {
        let (listen, has_tls) = match self {
            Self::Fixed(url) => return Ok(url.clone()),
            Self::Own { listen, has_tls } => (*listen, *has_tls),
        };
        let own = if listen.ip().is_unspecified() { source_address(coordinator).await? } else { listen.ip() };
        let scheme = if has_tls { "https" } else { "http" };
        format!("{scheme}://{}", SocketAddr::new(own, listen.port())).parse().map_err(io::Error::other)
    }
}

/// Returns the address from which this machine reaches the coordinator. An IPv4 address is preferred.
pub async fn source_address(coordinator: &BaseUrl) -> io::Result<IpAddr> {
    let url = Url::parse(coordinator.as_str()).map_err(io::Error::other)?;
    let mut targets = blocking(move || url.socket_addrs(|| None)).await?;
    targets.sort_by_key(SocketAddr::is_ipv6);
    // Connecting a UDP socket chooses a route, and sends nothing.
    let source_towards = |target: &SocketAddr| {
        let any: IpAddr =
            if target.is_ipv6() { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).ok()?;
        socket.connect(target).ok()?;
        Some(socket.local_addr().ok()?.ip())
    };
    targets.iter().find_map(source_towards).ok_or(io::ErrorKind::NetworkUnreachable.into())
}
