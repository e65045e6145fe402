//! Describing the machine's devices.

use std::ffi::c_int;
use std::net::Ipv6Addr;
use std::{fs, io, mem};

use rdma_sys as sys;

use super::checked;
use super::context::{Context, List};
use crate::device::{Description, Gid, Limits, Port, Protocol};

const LINK_LAYER_ETHERNET: u8 = 2;
const GRH_REQUIRED: u8 = 1;

#[repr(C, align(8))]
#[derive(Default)]
struct GidEntry {
    gid: [u8; 16],
    index: u32,
    port: u32,
    kind: u32,
    interface: u32,
}

unsafe extern "C" {
    /// What the header's `ibv_query_gid_ex` calls.
    fn _ibv_query_gid_ex(
        context: *mut sys::ibv_context,
        port: u32,
        index: u32,
        entry: *mut GidEntry,
        flags: u32,
        entry_size: usize,
    ) -> c_int;
}

pub(super) fn describe_all() -> Vec<Description> {
    let list = List::get();
    let describe = |(name, device): (String, _)| {
        let mut description =
            Description { name, obstacle: None, limits: Limits::default(), ports: Vec::new() };
        // SAFETY: the list is alive.
        let opened = unsafe { Context::open(device) };
        if let Err(cause) = opened.and_then(|context| fill(&context, &mut description)) {
            description.obstacle = Some(format!(
                "cannot be opened: {cause}; check `ulimit -l`, and access to /dev/infiniband"
            ));
        }
        description
    };
    list.iter().map(describe).collect()
}

fn fill(context: &Context, description: &mut Description) -> io::Result<()> {
    // SAFETY: the attributes are integers, and the context is open and keeps its device.
    let (device, transport) = unsafe {
        let mut device: sys::ibv_device_attr = mem::zeroed();
        checked(sys::ibv_query_device(context.raw, &mut device))?;
        (device, (*(*context.raw).device).transport_type)
    };
    let reads = device.max_qp_rd_atom.min(device.max_qp_init_rd_atom).clamp(0, 255) as u8;
    let (queue_entries, completions) = (device.max_qp_wr as u32, device.max_cqe as u32);
    description.limits = Limits { queue_entries, completions, reads };
    if transport == sys::ibv_transport_type::IBV_TRANSPORT_IWARP {
        description.obstacle = Some("is iWARP, which connects only through rdma_cm".into());
    } else if transport != sys::ibv_transport_type::IBV_TRANSPORT_IB || reads == 0 {
        description.obstacle = Some("has no reliable connections with RDMA read".into());
    }
    for number in 1..=device.phys_port_cnt {
        description.ports.push(port(context, &description.name, number)?);
    }
    Ok(())
}

fn port(context: &Context, device: &str, number: u8) -> io::Result<Port> {
    // SAFETY: the attributes are integers, and the classic call fills in the first of them.
    let port = unsafe {
        let mut port: sys::ibv_port_attr = mem::zeroed();
        checked(sys::ibv_query_port(context.raw, number, (&raw mut port).cast()))?;
        port
    };
    let indices = (0..=u8::MAX).take(port.gid_tbl_len as usize);
    Ok(Port {
        number,
        is_active: port.state == sys::ibv_port_state::IBV_PORT_ACTIVE,
        is_ethernet: port.link_layer == LINK_LAYER_ETHERNET,
        requires_route: port.flags & GRH_REQUIRED != 0,
        lid: port.lid,
        mtu: 128 << port.active_mtu.clamp(1, 5),
        max_message: port.max_msg_sz,
        rate: rate(device, number).unwrap_or(0),
        gids: indices.filter_map(|index| gid(context, number, index)).collect(),
    })
}

/// The kernel works it out from width and speed, for speeds newer than this code too.
fn rate(device: &str, port: u8) -> Option<u32> {
    let text = fs::read_to_string(format!("/sys/class/infiniband/{device}/ports/{port}/rate"));
    let gigabits: f64 = text.ok()?.split(' ').next()?.parse().ok()?;
    Some((gigabits * 1000.0) as u32)
}

fn gid(context: &Context, port: u8, index: u8) -> Option<Gid> {
    let (mut entry, size) = (GidEntry::default(), size_of::<GidEntry>());
    // SAFETY: the entry is laid out as the header's, and is as long as is said.
    let code =
        unsafe { _ibv_query_gid_ex(context.raw, port.into(), index.into(), &mut entry, 0, size) };
    let protocols = [Protocol::InfiniBand, Protocol::RoceV1, Protocol::RoceV2];
    let protocol = *protocols.get(entry.kind as usize)?;
    let value = Ipv6Addr::from(entry.gid);
    // A hole is an error, or has at most a prefix.
    let is_hole = code != 0 || value.to_bits() == 0 || value.to_bits() == 0xfe80 << 112;
    (!is_hole).then_some(Gid { index, value, protocol })
}
