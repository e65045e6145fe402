//! Which of this host's addresses a rank offers, as `COLL_INTERFACE` narrows them.

mod carrier;

use std::net::IpAddr;
use std::str::FromStr;
use std::{fmt, io};

use coll_core::{Error, ErrorKind, Result};
use ipnet::IpNet;

/// One address of one of this host's interfaces.
#[derive(Clone, Debug)]
pub(super) struct Local {
    pub(super) name: String,
    pub(super) network: IpNet,
    pub(super) is_up: bool,
}

impl Local {
    pub(super) fn all() -> io::Result<Vec<Self>> {
        let with_carrier = carrier::interfaces_with_carrier()?;
        let local = |interface: if_addrs::Interface| {
            let prefix = match &interface.addr {
                if_addrs::IfAddr::V4(address) => address.prefixlen,
                if_addrs::IfAddr::V6(address) => address.prefixlen,
            };
            let network = IpNet::new(interface.ip(), prefix).ok()?;
            let is_up = interface.is_oper_up() || with_carrier.contains(&interface.name);
            Some(Self { network, is_up, name: interface.name })
        };
        Ok(if_addrs::get_if_addrs()?.into_iter().filter_map(local).collect())
    }

    /// A link-local IPv6 address means nothing without the dialler's interface.
    fn can_be_dialled(&self) -> bool {
        self.is_up && !matches!(self.network.addr(), IpAddr::V6(ip) if ip.is_unicast_link_local())
    }
}

/// A list of rules, of which the default has none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interfaces(Vec<Rule>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Rule {
    excludes: bool,
    pattern: Pattern,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Pattern {
    /// Any ending is allowed if it ends in `*`.
    Name(String),
    Network(IpNet),
}

impl Rule {
    fn matches(&self, local: &Local) -> bool {
        match &self.pattern {
            Pattern::Network(network) => network.contains(&local.network.addr()),
            Pattern::Name(name) => {
                let (name, theirs) = (name.to_lowercase(), local.name.to_lowercase());
                name.strip_suffix('*').map_or(theirs == name, |start| theirs.starts_with(start))
            }
        }
    }
}

impl Interfaces {
    /// The addresses to offer, best first: in the order of the rules, and IPv4 before IPv6.
    /// Loopback is offered only where nothing else can be.
    pub(super) fn select(&self, all: &[Local]) -> Result<Vec<IpAddr>, String> {
        let usable = || all.iter().filter(|local| local.can_be_dialled());
        let (unwanted, wanted): (Vec<_>, Vec<_>) = self.0.iter().partition(|rule| rule.excludes);
        let standing = |local: &Local| {
            let place = wanted.iter().position(|rule| rule.matches(local));
            let place = place.or(wanted.is_empty().then_some(0))?;
            let ip = local.network.addr();
            (!unwanted.iter().any(|rule| rule.matches(local))).then_some((place, ip))
        };
        let mut chosen: Vec<_> = usable().filter_map(standing).collect();
        chosen.sort_by_key(|&(place, ip)| (place, ip.is_ipv6()));
        if chosen.iter().any(|(_, ip)| !ip.is_loopback()) {
            chosen.retain(|(_, ip)| !ip.is_loopback());
        }
        if chosen.is_empty() {
            let had = usable().map(|local| format!("{} {}", local.name, local.network));
            let had = had.collect::<Vec<_>>().join(", ");
            return Err(format!("COLL_INTERFACE={self} matches none of this host's: {had}"));
        }
        Ok(chosen.into_iter().map(|(_, ip)| ip).collect())
    }
}

impl FromStr for Interfaces {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("auto") {
            return Ok(Self::default());
        }
        text.split(',').map(|rule| parse_rule(rule.trim())).collect::<Result<_>>().map(Self)
    }
}

fn parse_rule(text: &str) -> Result<Rule> {
    let word = text.strip_prefix('^').unwrap_or(text).trim_start();
    let name = word.strip_suffix('*').unwrap_or(word);
    let is_name = !word.is_empty()
        && !name.contains(|c: char| c.is_whitespace() || "/*^".contains(c))
        && !name.starts_with(|c: char| c.is_ascii_digit() && name.contains('.'));
    let pattern = match word.parse().or_else(|_| word.parse::<IpAddr>().map(IpNet::from)) {
        Ok(network) => Pattern::Network(network),
        Err(_) if is_name => Pattern::Name(word.into()),
        Err(_) => {
            let why = format!(
                "{text:?} is not an interface or a network, such as eth0, ib*, 10.1.0.0/16 or ^docker0"
            );
            return Err(Error::new(ErrorKind::InvalidSetting, why));
        }
    };
    Ok(Rule { excludes: text.starts_with('^'), pattern })
}

impl fmt::Display for Interfaces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |rule: &Rule| {
            let sign = if rule.excludes { "^" } else { "" };
            match &rule.pattern {
                Pattern::Name(name) => format!("{sign}{name}"),
                Pattern::Network(network) => format!("{sign}{network}"),
            }
        };
        let rules: Vec<_> = self.0.iter().map(show).collect();
        if rules.is_empty() { f.write_str("auto") } else { f.write_str(&rules.join(",")) }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(crate) fn host() -> Vec<Local> {
        let interfaces = [
            ("lo", "127.0.0.1/8", true),
            ("eth0", "fd00::5/64", true),
            ("eth0", "fe80::5/64", true),
            ("eth0", "10.1.0.5/16", true),
            ("eth1", "10.2.0.5/16", false),
            ("docker0", "172.17.0.1/16", true),
            ("ib0", "10.3.0.5/16", true),
        ];
        let local = |(name, network, is_up): (&str, &str, bool)| Local {
            name: name.into(),
            network: network.parse().unwrap(),
            is_up,
        };
        interfaces.map(local).into()
    }

    fn select(rules: &str) -> Result<String, String> {
        let chosen = rules.parse::<Interfaces>().unwrap().select(&host())?;
        Ok(chosen.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn rules_narrow_and_order_the_addresses() {
        for (rules, expected) in [
            (" Auto", "10.1.0.5 172.17.0.1 10.3.0.5 fd00::5"),
            ("IB*, eth0", "10.3.0.5 10.1.0.5 fd00::5"),
            ("^docker0,^ fd00::/8", "10.1.0.5 10.3.0.5"),
            ("10.0.0.0/8,^10.1.0.5", "10.3.0.5"),
            ("lo", "127.0.0.1"),
        ] {
            assert_eq!(select(rules).as_deref(), Ok(expected), "{rules}");
        }
    }

    #[test]
    fn rules_that_match_nothing_are_an_error_that_lists_the_interfaces() {
        let error = select("eth1").unwrap_err();
        assert!(error.starts_with("COLL_INTERFACE=eth1 matches none"), "{error}");
        assert!(error.contains("ib0 10.3.0.5/16"), "{error}");
    }

    #[test]
    fn what_is_neither_a_name_nor_a_network_is_refused() {
        for rules in ["eth0,", "^", "10.0.0.0/33", "10.0.0", "eth0 eth1", "e*0"] {
            assert!(rules.parse::<Interfaces>().is_err(), "{rules}");
        }
    }
}
