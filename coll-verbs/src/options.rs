//! What a user may override.

use coll_core::{Error, ErrorKind, Result};

use crate::ring::{CELL, MOST_CELLS};

/// Overrides. The default leaves everything to the rules. Ranks may differ in any of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// The device's name.
    pub device: Option<String>,
    /// The port's number.
    pub port: Option<u8>,
    /// The index in the port's GID table.
    pub gid_index: Option<u8>,
    /// The largest path MTU, in bytes.
    pub mtu: Option<u32>,
    /// The service level, up to 15.
    pub service_level: u8,
    /// The traffic class of the global route header.
    pub traffic_class: u8,
    /// Send-queue entries for each peer.
    pub queue_depth: u32,
    /// The ring for each connected peer. As much again is locked to send from. Both shrink where
    /// little memory can be locked.
    pub ring_bytes: usize,
    /// A message this long or longer is read from the sender's buffer.
    pub rendezvous_bytes: usize,
    /// How many backends this process has. They share its limit on locked memory equally.
    pub backends_in_process: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            device: None,
            port: None,
            gid_index: None,
            mtu: None,
            service_level: 0,
            traffic_class: 0,
            queue_depth: 128,
            ring_bytes: 256 << 10,
            rendezvous_bytes: 32 << 10,
            backends_in_process: 1,
        }
    }
}

impl Options {
    /// Looks at the ranges, which needs no device.
    ///
    /// # Errors
    /// If an option is out of its range.
    pub fn check(&self) -> Result<()> {
        let Self { service_level, queue_depth, ring_bytes, .. } = *self;
        let most = CELL * MOST_CELLS as usize;
        let fault = if let Some(mtu) = self.mtu.filter(|&mtu| !is_mtu(mtu)) {
            format!("an RDMA MTU is 256, 512, 1024, 2048 or 4096, not {mtu}")
        } else if service_level > 15 {
            format!("an RDMA service level is from 0 to 15, not {service_level}")
        } else if !(1..=4096).contains(&queue_depth) {
            format!("an RDMA queue depth is from 1 to 4096, not {queue_depth}")
        } else if !(CELL..=most).contains(&ring_bytes) {
            format!("an RDMA ring has from {CELL} to {most} bytes, not {ring_bytes}")
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidSetting, fault))
    }
}

pub(crate) fn is_mtu(bytes: u32) -> bool {
    bytes.is_power_of_two() && (256..=4096).contains(&bytes)
}
