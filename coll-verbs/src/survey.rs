//! The choice of device, port, GID and MTU, with its reasons.

use std::cmp::Reverse;
use std::{fmt, fs};

use coll_core::{Error, ErrorKind, Result};

use crate::Options;
use crate::device::{Description, Gid, Limits, Port, Protocol};

/// The names of the kernel's RDMA devices. It needs no libibverbs, so a build without that can
/// tell its user what they are missing.
pub fn devices_in_sysfs() -> Vec<String> {
    let entries = fs::read_dir("/sys/class/infiniband").into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().display().to_string()).collect();
    names.sort();
    names
}

/// Where a rank joins the fabric.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    /// The device's name.
    pub device: String,
    /// The device's limits.
    pub limits: Limits,
    /// The port.
    pub port: Port,
    /// The GID.
    pub gid: Gid,
    /// The largest path MTU. A path has the smaller of its two ends'.
    pub mtu: u32,
    /// The reasons, for a person.
    pub why: String,
}

impl Choice {
    /// The kind of fabric. Ranks that differ in it cannot reach each other.
    pub fn fabric(&self) -> String {
        match (self.gid.protocol, self.gid.value.to_ipv4_mapped()) {
            (protocol @ Protocol::RoceV2, Some(_)) => format!("{protocol} over IPv4"),
            (protocol @ Protocol::RoceV2, None) => format!("{protocol} over IPv6"),
            (protocol, _) => protocol.to_string(),
        }
    }
}

/// What a machine has, and what is chosen. It prints as a report.
#[derive(Clone, Debug)]
pub struct Survey {
    /// Every device.
    pub devices: Vec<Description>,
    /// Each device or port that cannot be used, and why.
    passed_over: Vec<String>,
    /// The choice, or why there is none.
    pub choice: Result<Choice>,
}

impl Survey {
    /// Chooses the fastest usable port, and of equals the first.
    pub fn of(devices: Vec<Description>, options: &Options) -> Self {
        let mut passed_over = Vec::new();
        let choice = options.check().and_then(|()| choose(&devices, options, &mut passed_over));
        Self { devices, passed_over, choice }
    }
}

fn choose(devices: &[Description], options: &Options, passed: &mut Vec<String>) -> Result<Choice> {
    if devices.is_empty() {
        let message = "there is no RDMA device: check that its driver and ib_uverbs are loaded, \
            that ibverbs-providers is installed, and that /dev/infiniband is visible here";
        return Err(Error::new(ErrorKind::Startup, message));
    }
    let is_wanted = |name| options.device.as_ref().is_none_or(|wanted| wanted == name);
    if let Some(name) = &options.device
        && !devices.iter().any(|device| is_wanted(&device.name))
    {
        let names: Vec<_> = devices.iter().map(|device| device.name.as_str()).collect();
        let message = format!("there is no RDMA device {name}; there is {}", names.join(", "));
        return Err(Error::new(ErrorKind::InvalidSetting, message));
    }
    let mut usable = Vec::new();
    for device in devices.iter().filter(|device| is_wanted(&device.name)) {
        let name = &device.name;
        if let Some(obstacle) = &device.obstacle {
            passed.push(format!("{name} {obstacle}"));
            continue;
        }
        let is_wanted = |port: &&Port| options.port.is_none_or(|wanted| wanted == port.number);
        if let (Some(number), None) = (options.port, device.ports.iter().find(is_wanted)) {
            passed.push(format!("{name} has no port {number}"));
        }
        for port in device.ports.iter().filter(is_wanted) {
            match consider(device, port, options) {
                Ok(choice) => usable.push(choice),
                Err(why) => passed.push(format!("{name} port {} {why}", port.number)),
            }
        }
    }
    let count = usable.len();
    let Some(mut best) = usable.into_iter().min_by_key(|choice| Reverse(choice.port.rate)) else {
        let message = format!("no RDMA port can be used: {}", passed.join("; "));
        return Err(Error::new(ErrorKind::Startup, message));
    };
    let among = match count {
        1 if options.device.is_some() || options.port.is_some() => "the port that was asked for",
        1 => "the only usable port",
        _ => "the first of the fastest usable ports",
    };
    best.why = format!("{among}; {}", best.why);
    Ok(best)
}

fn consider(device: &Description, port: &Port, options: &Options) -> Result<Choice, String> {
    if !port.is_active {
        let check = if port.is_ethernet { "its network interface" } else { "the subnet manager" };
        return Err(format!("is down: check the cable and {check}"));
    }
    let (gid, why) = if let Some(index) = options.gid_index {
        let gid = port.gids.iter().find(|gid| gid.index == index);
        (gid.ok_or(format!("has no GID at index {index}"))?, "the GID that was asked for")
    } else {
        let gid = port.gids.iter().min_by_key(|gid| (preference(gid).0, gid.index));
        let gid = gid.ok_or("has no GID: give its network interface an address")?;
        (gid, preference(gid).1)
    };
    let mtu = options.mtu.unwrap_or(port.mtu);
    if mtu > port.mtu {
        return Err(format!("has an active MTU of {}, below the {mtu} asked for", port.mtu));
    }
    let whose = if options.mtu.is_some() { "MTU that was asked for" } else { "port's active MTU" };
    Ok(Choice {
        device: device.name.clone(),
        limits: device.limits,
        port: port.clone(),
        gid: *gid,
        mtu,
        why: format!("{why}; the {whose}"),
    })
}

/// The lower, the further a GID is likely to reach.
fn preference(gid: &Gid) -> (u8, &'static str) {
    let (is_ipv4, is_local) =
        (gid.value.to_ipv4_mapped().is_some(), gid.value.is_unicast_link_local());
    match gid.protocol {
        Protocol::InfiniBand => (0, "the port's first GID"),
        Protocol::RoceV2 if is_ipv4 => (1, "RoCE v2 over IPv4 is preferred"),
        Protocol::RoceV2 if !is_local => (2, "no RoCE v2 GID has an IPv4 address"),
        Protocol::RoceV2 => (3, "every RoCE v2 GID is link-local"),
        Protocol::RoceV1 => (4 + u8::from(!is_ipv4), "no GID is for RoCE v2"),
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
        })
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, port, gid: Gid { index, value, protocol }, mtu, .. } = self;
        write!(f, "{device} port {}, GID {index} ({value}, {protocol}), MTU {mtu}", port.number)
    }
}

impl fmt::Display for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for device in &self.devices {
            writeln!(f, "{}", device.name)?;
            for Port { number, is_active, is_ethernet, lid, mtu, rate, gids, .. } in &device.ports {
                let state = if *is_active { "active" } else { "down" };
                let layer =
                    if *is_ethernet { "Ethernet".into() } else { format!("InfiniBand, LID {lid}") };
                let rate = f64::from(*rate) / 1000.0;
                writeln!(f, "  port {number}: {state}, {layer}, {rate} Gb/s, MTU {mtu}")?;
                for Gid { index, value, protocol } in gids {
                    writeln!(f, "    GID {index}: {value}, {protocol}")?;
                }
            }
        }
        match &self.choice {
            Ok(choice) => {
                self.passed_over.iter().try_for_each(|why| writeln!(f, "passed over: {why}"))?;
                write!(f, "chosen: {choice}\nwhy: {}", choice.why)
            }
            Err(error) => write!(f, "{error}"),
        }
    }
}
