//! Which addresses a user's webhook may lead to. Its requests are sent from inside the operator's network, so they
//! must not reach private services there.

use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;

/// The networks that IANA's special-purpose registries list as not globally reachable, with multicast and the IPv6
/// tunnels, which contain an IPv4 address. The one single address is Azure's platform endpoint.
static SPECIAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let networks =
        "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16 172.16.0.0/12
        192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24
        224.0.0.0/3
        ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20";
    networks.split_whitespace().map(|network| network.parse().expect("each is a network")).collect()
});

/// Whether the address is public, or in a network that the operator has allowed.
pub fn may_reach(address: IpAddr, allowed: &[IpNet]) -> bool {
    let address = address.to_canonical();
    let is_in = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&address));
    is_in(allowed) || !is_in(&SPECIAL)
}

#[test]
fn only_public_addresses_and_allowed_networks_are_reached() {
    let allowed = ["10.1.0.0/16".parse().unwrap()];
    let closed = "127.0.0.1 0.0.0.0 10.2.0.1 172.31.255.255 192.168.1.1 169.254.169.254 100.100.100.200
        224.0.0.1 255.255.255.255
        :: ::1 ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::a00:1 2002:7f00:1:: fd00:ec2::254 fe80::1 ff02::1";
    let open = "1.1.1.1 172.32.0.1 100.128.0.1 10.1.2.3 ::ffff:10.1.2.3 2606:4700::1111";
    for (addresses, expected) in [(closed, false), (open, true)] {
        for address in addresses.split_whitespace() {
            assert_eq!(may_reach(address.parse().unwrap(), &allowed), expected, "{address}");
        }
    }
}
