//! What stands between a node at home and its coordinators: a NAT router, an HTTP proxy and nginx.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;

use cfleet_tests::{Api, Process, Rig, shell, variables_of};
use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::certificates::Authority;

/// A router that masquerades, and a machine behind it, each in a network namespace of its own.
pub struct Nat {
    name: String,
    /// The first three bytes of the network between this machine and the router.
    network: String,
    /// This machine's address, as the machine behind the router reaches it.
    pub outside: Ipv4Addr,
}

impl Nat {
    pub async fn create() -> Self {
        let name = format!("cfleet{}", fastrand::u16(..));
        // This range is reserved for testing networks.
        let network = format!("198.18.{}", fastrand::u8(..));
        let nat = Self { outside: format!("{network}.1").parse().unwrap(), name, network };
        let Self { name, network, .. } = &nat;
        shell(&format!(
            "set -e; ip netns add {name}-router; ip netns add {name}-node
             ip link add {name} type veth peer name wan netns {name}-router
             ip address add {network}.1/24 dev {name}; ip link set {name} up
             ip netns exec {name}-router sh -ec '
                 ip link add lan type veth peer name eth netns {name}-node
                 ip address add {network}.2/24 dev wan; ip address add 192.168.77.1/24 dev lan
                 ip link set wan up; ip link set lan up; echo 1 > /proc/sys/net/ipv4/ip_forward
                 iptables -t nat -A POSTROUTING -o wan -j MASQUERADE'
             ip netns exec {name}-node sh -ec '
                 ip address add 192.168.77.2/24 dev eth; ip link set eth up; ip link set lo up
                 ip route add {network}.0/24 via 192.168.77.1'"
        ))
        .await;
        nat
    }

    /// Returns the same command, to be run behind the router.
    pub fn inside(&self, command: &Command) -> Command {
        self.within("node", command)
    }

    /// Returns the same command, to be run on the router, which this machine can call.
    pub fn on_router(&self, command: &Command) -> Command {
        self.within("router", command)
    }

    fn within(&self, namespace: &str, command: &Command) -> Command {
        let mut inside = Command::new("nsenter");
        inside.arg(format!("--net=/run/netns/{}-{namespace}", self.name)).arg(command.get_program());
        inside.args(command.get_args()).env_clear().envs(variables_of(command));
        inside
    }

    /// Gives the router and the machine behind it new addresses, which silences every open connection.
    pub async fn change_address(&self) {
        let Self { name, network, .. } = self;
        shell(&format!(
            "set -e; ip -n {name}-node address flush dev eth; ip -n {name}-router address flush dev wan
             ip -n {name}-router address add {network}.3/24 dev wan
             ip -n {name}-node address add 192.168.77.3/24 dev eth
             ip -n {name}-node route add {network}.0/24 via 192.168.77.1"
        ))
        .await;
    }
}

impl Drop for Nat {
    fn drop(&mut self) {
        let name = &self.name;
        let script =
            format!("ip link delete {name}; ip netns delete {name}-node; ip netns delete {name}-router");
        Command::new("sh").args(["-c", &script]).output().ok();
    }
}

/// Runs nginx with the example that is shipped, under a certificate of the authority in the rig's `ca.pem`. Returns it
/// with the owner logged in through it.
pub async fn nginx(rig: &Rig, address: SocketAddr, replicas: [&Api; 2]) -> (Process, Api) {
    Authority::create(&rig.path("ca.pem")).certify(address, &rig.path(""));
    let folder = rig.path("").display().to_string();
    let [first, second] = replicas.map(|api| api.url.trim_start_matches("http://"));
    let example = include_str!("../../../packaging/nginx.conf")
        .replace("10.0.0.11:7400", first)
        .replace("10.0.0.12:7400", second)
        .replace("listen 443", &format!("listen {address}"))
        .replace("/etc/nginx/tls/", &folder);
    let whole = format!(
        "daemon off; master_process off; pid {folder}nginx.pid; events {{}}\nhttp {{ access_log off;\n{example}}}"
    );
    std::fs::write(rig.path("nginx.conf"), whole).unwrap();
    let mut command = Command::new("/usr/sbin/nginx");
    command.args(["-e", "stderr", "-c"]).arg(rig.path("nginx.conf"));
    let process = Process::spawn(command, &rig.path("nginx.log")).ended_by(Signal::TERM);
    (process, Api::log_in(&format!("https://{address}")).await)
}

/// Runs an HTTP proxy that answers every `CONNECT` with a connection to `target`.
pub async fn connect_proxy(address: SocketAddr, target: SocketAddr) -> AbortOnDropHandle<()> {
    let listener = TcpListener::bind(address).await.unwrap();
    let relay = move |client: TcpStream| async move {
        let mut client = BufReader::new(client);
        let mut head = String::new();
        while client.read_line(&mut head).await? > 0 && !head.ends_with("\r\n\r\n") {}
        assert!(head.starts_with("CONNECT "), "{head}");
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await
    };
    AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client));
        }
    }))
}
