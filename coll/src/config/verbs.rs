//! The settings of the verbs backend. Ranks may differ in any of them.

use std::fmt::Display;

use coll_core::sizes::{parse_size, show_size};
use coll_verbs::Options;

use super::text::{or_auto, parse_number, show_auto};
use super::values::{Spec, Values};
use crate::Result;

/// A setting for one field of the options, which must still make sense with it.
macro_rules! setting {
    ($name:literal, $help:literal, $field:ident, $read:expr, $show:expr) => {
        Spec {
            name: $name,
            help: $help,
            is_shared: false,
            read: |values, text| {
                let read: fn(&str) -> Result<_> = $read;
                store(values, Options { $field: read(text)?, ..values.verbs.clone() })
            },
            show: |values| $show(values.verbs.$field.to_owned()),
        }
    };
}

fn store(values: &mut Values, options: Options) -> Result<()> {
    options.check().map(|()| values.verbs = options)
}

pub(super) const DEVICE: Spec = setting!(
    "COLL_VERBS_DEVICE",
    "The RDMA device: auto, or a name such as mlx5_0",
    device,
    |text| or_auto(text, |name| Ok(name.into())),
    show_auto
);
pub(super) const PORT: Spec = setting!(
    "COLL_VERBS_PORT",
    "The RDMA port: auto, or its number",
    port,
    |text| or_auto(text, |text| parse_number(text, 1, u8::MAX)),
    show_auto
);
pub(super) const GID_INDEX: Spec = setting!(
    "COLL_VERBS_GID_INDEX",
    "The entry of the port's GID table: auto, or its index",
    gid_index,
    |text| or_auto(text, |text| parse_number(text, 0, u8::MAX)),
    show_auto
);
pub(super) const MTU: Spec = setting!(
    "COLL_VERBS_MTU",
    "The largest path MTU: auto, 256, 512, 1024, 2048 or 4096",
    mtu,
    |text| or_auto(text, |text| Ok(parse_size(text)?.try_into().unwrap_or(u32::MAX))),
    show_auto
);
pub(super) const SERVICE_LEVEL: Spec = setting!(
    "COLL_VERBS_SERVICE_LEVEL",
    "The RDMA service level, from 0 to 15",
    service_level,
    |text| parse_number(text, 0, 15),
    show
);
pub(super) const TRAFFIC_CLASS: Spec = setting!(
    "COLL_VERBS_TRAFFIC_CLASS",
    "The traffic class of routed RDMA packets, from 0 to 255",
    traffic_class,
    |text| parse_number(text, 0, u8::MAX),
    show
);
pub(super) const QUEUE_DEPTH: Spec = setting!(
    "COLL_VERBS_QUEUE_DEPTH",
    "Send-queue entries for each RDMA peer, from 1 to 4096",
    queue_depth,
    |text| parse_number(text, 1, 4096),
    show
);
pub(super) const RING_SIZE: Spec = setting!(
    "COLL_VERBS_RING_SIZE",
    "The ring that each RDMA peer writes small messages into",
    ring_bytes,
    parse_size,
    show_size
);
pub(super) const RENDEZVOUS_SIZE: Spec = setting!(
    "COLL_VERBS_RENDEZVOUS_SIZE",
    "A message this long is read from its sender's buffer, and a shorter one is copied",
    rendezvous_bytes,
    parse_size,
    show_size
);

fn show(value: impl Display) -> String {
    value.to_string()
}
