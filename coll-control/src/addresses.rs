//! The addresses that a rank offers, and the order in which a peer tries them.

use std::net::{IpAddr, SocketAddr};

use super::interfaces::Local;

/// Where a rank listens, best first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Addresses(Vec<SocketAddr>);

impl Addresses {
    /// So many take at most 255 bytes.
    pub(super) const MOST: usize = 13;

    pub(crate) fn iter(&self) -> impl Iterator<Item = SocketAddr> {
        self.0.iter().copied()
    }

    /// For each address, its IP version, its octets and its port.
    pub fn to_bytes(&self) -> Vec<u8> {
        let encode = |address: SocketAddr| match address.ip() {
            IpAddr::V4(ip) => [&[4], &ip.octets()[..], &address.port().to_be_bytes()].concat(),
            IpAddr::V6(ip) => [&[6], &ip.octets()[..], &address.port().to_be_bytes()].concat(),
        };
        self.iter().flat_map(encode).collect()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(mut bytes: &[u8]) -> Option<Self> {
        let mut addresses = Vec::new();
        while let Some((version, rest)) = bytes.split_first() {
            let (ip, rest) = match version {
                4 => rest.split_first_chunk::<4>().map(|(ip, rest)| (IpAddr::from(*ip), rest))?,
                6 => rest.split_first_chunk::<16>().map(|(ip, rest)| (IpAddr::from(*ip), rest))?,
                _ => return None,
            };
            let (port, rest) = rest.split_first_chunk()?;
            addresses.push(SocketAddr::new(ip, u16::from_be_bytes(*port)));
            bytes = rest;
        }
        (!addresses.is_empty()).then_some(Self(addresses))
    }

    /// Those worth dialling from a host with the addresses `here`, our own networks first.
    ///
    /// An address that this host has too leads back to this host. So it is tried only for a rank
    /// that offers no other, and therefore may well be here.
    pub(super) fn worth_dialling(&self, here: &[Local]) -> Vec<SocketAddr> {
        let is_here = |address: &SocketAddr| {
            let ip = address.ip();
            ip.is_loopback() || here.iter().any(|local| local.network.addr() == ip)
        };
        let is_near = |ip| here.iter().any(|local| local.is_up && local.network.contains(&ip));
        let mut addresses: Vec<_> = self.iter().collect();
        if !addresses.iter().all(is_here) {
            addresses.retain(|address| !is_here(address));
        }
        addresses.sort_by_key(|address| !is_near(address.ip()));
        addresses
    }
}

impl FromIterator<SocketAddr> for Addresses {
    fn from_iter<I: IntoIterator<Item = SocketAddr>>(addresses: I) -> Self {
        Self(addresses.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::interfaces::tests::host;

    fn order(offered: &str) -> String {
        let offered: Addresses = offered.split(' ').map(|text| text.parse().unwrap()).collect();
        assert_eq!(Addresses::from_bytes(&offered.to_bytes()).as_ref(), Some(&offered));
        let tried = offered.worth_dialling(&host());
        tried.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_duplicate_of_our_own_address_is_left_out_and_our_networks_come_first() {
        let offered = "172.17.0.1:1 192.0.2.9:2 127.0.1.1:3 10.3.0.9:4 [fd00::9]:5";
        assert_eq!(order(offered), "10.3.0.9:4 [fd00::9]:5 192.0.2.9:2");
    }

    #[test]
    fn a_rank_on_this_host_is_dialled_at_this_hosts_addresses() {
        assert_eq!(order("10.1.0.5:1 172.17.0.1:2"), "10.1.0.5:1 172.17.0.1:2");
        assert_eq!(order("127.0.0.1:1"), "127.0.0.1:1");
    }
}
