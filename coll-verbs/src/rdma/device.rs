//! [`Device`] on libibverbs.

use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io, ptr, thread};

use rdma_sys::{self as sys, ibv_access_flags as Flags};
use rustix::process::{Resource, getrlimit};

use super::context::{Context, List, Queue, Region};
use super::pair::Pair;
use super::{checked, made};
use crate::device::{Access, Alarm, Capacities, Completion, Device, Keys, Path, Request, Stopped};

const CAP_IPC_LOCK: u32 = 14;
/// The asynchronous events whose element is a queue pair.
const QUEUE_PAIR_EVENTS: [u32; 8] = [1, 2, 3, 4, 5, 6, 7, 16];

/// An open RDMA device.
pub struct Rdma {
    context: Arc<Context>,
}

impl Rdma {
    pub(super) fn open(name: &str) -> io::Result<Self> {
        let list = List::get();
        let (_, device) = list.iter().find(|it| it.0 == name).ok_or(io::ErrorKind::NotFound)?;
        // SAFETY: the list is alive.
        Ok(Self { context: Arc::new(unsafe { Context::open(device) }?) })
    }
}

/// Whether the process has the capability, and in the first user namespace, where it counts.
fn may_lock_anything() -> Option<bool> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let capabilities = status.lines().find_map(|line| line.strip_prefix("CapEff:"))?;
    let capabilities = u64::from_str_radix(capabilities.trim(), 16).ok()?;
    let users = fs::read_to_string("/proc/self/uid_map").ok()?;
    Some(capabilities >> CAP_IPC_LOCK & 1 == 1 && users.trim_end().ends_with("4294967295"))
}

// SAFETY: that is what verbs promise.
unsafe impl Device for Rdma {
    type Region = Region;
    type Completions = Arc<Queue>;
    type QueuePair = Pair;

    fn lock_limit(&self) -> Option<usize> {
        let limit = getrlimit(Resource::Memlock).current?.try_into().ok();
        limit.filter(|_| may_lock_anything() != Some(true))
    }

    unsafe fn register(
        &self,
        start: *const u8,
        len: usize,
        access: Access,
    ) -> io::Result<(Region, Keys)> {
        let local = Flags::IBV_ACCESS_LOCAL_WRITE;
        let flags = match access {
            Access::Staging | Access::LocalWrite => local,
            Access::RemoteRead => Flags::IBV_ACCESS_REMOTE_READ,
            Access::RemoteReadLocalWrite => local | Flags::IBV_ACCESS_REMOTE_READ,
            Access::RemoteWrite => local | Flags::IBV_ACCESS_REMOTE_WRITE,
            Access::RemoteReadWrite => {
                local | Flags::IBV_ACCESS_REMOTE_READ | Flags::IBV_ACCESS_REMOTE_WRITE
            }
        };
        // SAFETY: the caller vouches for the memory, and the domain is alive.
        unsafe {
            let start = start.cast_mut().cast();
            let raw = made(sys::ibv_reg_mr(self.context.domain, start, len, flags.0 as i32))?;
            let keys = Keys { local: (*raw).lkey, remote: (*raw).rkey };
            Ok((Region { raw, context: Arc::clone(&self.context) }, keys))
        }
    }

    fn create_completions(&self, entries: u32) -> io::Result<Arc<Queue>> {
        let Context { raw, channel, .. } = *self.context;
        // SAFETY: the context and the channel are alive.
        let raw =
            made(unsafe { sys::ibv_create_cq(raw, entries as i32, ptr::null_mut(), channel, 0) })?;
        let queue = Queue { raw, context: Arc::clone(&self.context) };
        self.context.queues.lock().push(raw);
        // SAFETY: the queue is alive.
        checked(unsafe { sys::ibv_req_notify_cq(raw, 0) })?;
        Ok(Arc::new(queue))
    }

    fn create_queue_pair(
        &self,
        completions: &Arc<Queue>,
        port: u8,
        wanted: Capacities,
    ) -> io::Result<(Pair, u32, Capacities)> {
        Pair::new(completions, port, wanted)
    }

    fn connect(&self, pair: &mut Pair, path: &Path) -> io::Result<()> {
        pair.connect(path)
    }

    fn post_receives(&self, pair: &mut Pair, id: u64, count: u32) -> io::Result<()> {
        pair.post_receives(id, count)
    }

    unsafe fn post(&self, pair: &mut Pair, chain: &[Request]) -> Result<(), Stopped> {
        // SAFETY: the caller's promise is passed on.
        unsafe { pair.post(chain) }
    }

    fn poll(&self, queue: &mut Arc<Queue>, into: &mut [Completion]) -> io::Result<usize> {
        let mut batch = [const { MaybeUninit::<sys::ibv_wc>::uninit() }; 16];
        let most = batch.len().min(into.len()) as i32;
        // SAFETY: the queue is alive, and the batch has room.
        let count = unsafe { sys::ibv_poll_cq(queue.raw, most, batch.as_mut_ptr().cast()) };
        let count = usize::try_from(count).map_err(|_| io::Error::other("the provider failed"))?;
        for (slot, done) in into.iter_mut().zip(&batch[..count]) {
            let done = done.as_ptr();
            // SAFETY: id and status are always filled in, and the rest in a successful receive.
            unsafe {
                *slot = Completion { id: (*done).wr_id, status: (*done).status, ..*slot };
                if slot.status == 0 && (*done).opcode & sys::ibv_wc_opcode::IBV_WC_RECV != 0 {
                    slot.immediate = u32::from_be((*done).imm_data_invalidated_rkey_union.imm_data);
                    slot.len = (*done).byte_len;
                }
            }
        }
        Ok(count)
    }

    fn arm(&self) -> io::Result<()> {
        // SAFETY: a queue leaves the list before it is destroyed.
        let arm = |&queue: &_| checked(unsafe { sys::ibv_req_notify_cq(queue, 0) });
        self.context.queues.lock().iter().try_for_each(arm)
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.context.descriptors().into()
    }

    fn acknowledge(&self) {
        let (mut queue, mut unused) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel does not block, and a queue is not destroyed with an event out.
        unsafe {
            while sys::ibv_get_cq_event(self.context.channel, &mut queue, &mut unused) == 0 {
                sys::ibv_ack_cq_events(queue, 1);
            }
        }
    }

    fn pause(&self) {
        thread::sleep(Duration::from_micros(500));
    }

    fn alarm(&self) -> Option<Alarm> {
        let mut event = MaybeUninit::<sys::ibv_async_event>::zeroed();
        let event = event.as_mut_ptr();
        // SAFETY: the type is read as an integer, since the driver may know more than the Rust enum
        // does. A queue pair is not destroyed until its event has been acknowledged.
        unsafe {
            if sys::ibv_get_async_event(self.context.raw, event) != 0 {
                return None;
            }
            let code = (&raw const (*event).event_type).cast::<u32>().read();
            let queue_pair =
                QUEUE_PAIR_EVENTS.contains(&code).then(|| (*(*event).element.qp).qp_num);
            sys::ibv_ack_async_event(event);
            Some(Alarm { code, queue_pair })
        }
    }
}
