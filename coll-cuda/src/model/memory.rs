//! The model's device memory and pinned memory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, io, process, ptr};

use super::Fault;
use crate::abi::*;

/// The bytes of each device.
pub(super) const CAPACITY: usize = 1 << 32;

/// Pages that are unmapped when this is dropped.
pub(super) struct Mapping(pub(super) Range<usize>);

impl Mapping {
    fn new(len: usize, access: c_int, file: Option<&File>) -> io::Result<Self> {
        let flags = file.map_or(libc::MAP_PRIVATE | libc::MAP_ANON, |_| libc::MAP_SHARED);
        let descriptor = file.map_or(-1, File::as_raw_fd);
        // SAFETY: the system chooses the addresses.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, descriptor, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self(start.expose_provenance()..start.addr() + len))
    }

    fn writable(len: usize, file: Option<&File>) -> io::Result<Self> {
        Self::new(len, libc::PROT_READ | libc::PROT_WRITE, file)
    }

    /// Keeps the first `len` bytes, and gives the rest.
    fn split_off(&mut self, len: usize) -> Self {
        let border = self.0.start + len;
        Self(border..std::mem::replace(&mut self.0.end, border))
    }

    fn start(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.0.start)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: they were mapped, and nothing uses them.
        unsafe { libc::munmap(self.start().cast(), self.0.len()) };
    }
}

pub(super) struct Allocation {
    /// The addresses that the program knows, which cannot be touched.
    pub(super) addresses: Mapping,
    /// Each copy that has yet to happen has a share in it.
    contents: Arc<Mapping>,
    pub(super) context: Context,
    /// With how many copies are yet to be spared.
    pub(super) fault: Option<(Fault, usize)>,
    pub(super) is_pooled: bool,
    pub(super) is_imported: bool,
    /// What holds the contents once it has an IPC handle.
    file: Option<PathBuf>,
}

impl Allocation {
    /// Moves the contents into a file, whose name is the handle.
    pub(super) fn export(&mut self) -> io::Result<IpcMemHandle> {
        let Range { start, end } = self.addresses.0;
        let name = format!("coll-cuda-model-{}-{start:x}", process::id());
        if self.file.is_none() {
            assert_eq!(Arc::strong_count(&self.contents), 1, "it is exported amid a copy");
            let path = self.file.insert(env::temp_dir().join(&name));
            let mut options = File::options();
            let file = options.read(true).write(true).create(true).truncate(true).open(path)?;
            file.set_len((end - start) as u64)?;
            let shared = Mapping::writable(end - start, Some(&file))?;
            // SAFETY: both have that many bytes.
            unsafe { shared.start().copy_from(self.contents.start(), end - start) };
            self.contents = Arc::new(shared);
        }
        let mut handle = [0; 64];
        handle[..name.len()].copy_from_slice(name.as_bytes());
        Ok(IpcMemHandle(handle))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.file.iter().for_each(|path| _ = fs::remove_file(path));
    }
}

/// One end of a copy, where its bytes really are.
pub(super) struct End {
    pub(super) address: usize,
    pub(super) pitch: usize,
    pub(super) is_pageable: bool,
    pub(super) fault: Option<Fault>,
    /// If it is on a device.
    pub(super) contents: Option<Arc<Mapping>>,
}

#[derive(Default)]
pub(super) struct Allocations {
    /// By their first addresses.
    device: BTreeMap<usize, Allocation>,
    /// With the context of each.
    pinned: Vec<(Mapping, Context)>,
}

impl Allocations {
    fn insert(
        &mut self,
        contents: Mapping,
        context: Context,
        is_imported: bool,
    ) -> io::Result<u64> {
        let addresses = Mapping::new(contents.0.len(), libc::PROT_NONE, None)?;
        let (start, contents) = (addresses.0.start, Arc::new(contents));
        let (fault, is_pooled, file) = (None, false, None);
        let allocation =
            Allocation { addresses, contents, context, fault, is_pooled, is_imported, file };
        self.device.insert(start, allocation);
        Ok(start as DevicePtr)
    }

    pub(super) fn allocate(&mut self, bytes: usize, context: Context) -> io::Result<DevicePtr> {
        self.insert(Mapping::writable(bytes, None)?, context, false)
    }

    pub(super) fn import(&mut self, handle: IpcMemHandle, context: Context) -> io::Result<u64> {
        let name = String::from_utf8_lossy(&handle.0);
        let owner = name.strip_prefix("coll-cuda-model-").and_then(|it| it.split('-').next());
        if owner.is_none_or(|owner| owner == process::id().to_string()) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let path = env::temp_dir().join(name.trim_end_matches('\0'));
        let file = File::options().read(true).write(true).open(path)?;
        self.insert(Mapping::writable(file.metadata()?.len() as usize, Some(&file))?, context, true)
    }

    pub(super) fn split(&mut self, address: DevicePtr) {
        let first = self.at(address).expect("device memory");
        let len = address as usize - first.addresses.0.start;
        let contents = Arc::get_mut(&mut first.contents).expect("no copy is under way");
        let (addresses, contents) =
            (first.addresses.split_off(len), Arc::new(contents.split_off(len)));
        let second = Allocation { addresses, contents, file: None, ..*first };
        self.device.insert(address as usize, second);
    }

    /// Says whether there was such an allocation.
    pub(super) fn free(&mut self, base: DevicePtr, is_imported: bool) -> bool {
        let Some(it) = self.device.get(&(base as usize)).filter(|it| it.is_imported == is_imported)
        else {
            return false;
        };
        assert_eq!(Arc::strong_count(&it.contents), 1, "memory is freed before its copy is done");
        self.device.remove(&(base as usize)).is_some()
    }

    pub(super) fn pin(&mut self, bytes: usize, context: Context) -> io::Result<*mut u8> {
        let mapping = Mapping::writable(bytes, None)?;
        let start = mapping.start();
        // SAFETY: it has that many. Nothing says that pinned memory begins as zeros.
        unsafe { start.write_bytes(0xC5, bytes) };
        self.pinned.push((mapping, context));
        Ok(start)
    }

    pub(super) fn at(&mut self, address: DevicePtr) -> Option<&mut Allocation> {
        let before = self.device.range_mut(..=address as usize).next_back();
        before.map(|it| it.1).filter(|it| it.addresses.0.contains(&(address as usize)))
    }

    pub(super) fn pinned_at(&self, address: DevicePtr) -> Option<&(Mapping, Context)> {
        self.pinned.iter().find(|(mapping, _)| mapping.0.contains(&(address as usize)))
    }

    /// Gives `None` if the `reach` bytes from `address` on leave their allocation.
    pub(super) fn end(&mut self, address: DevicePtr, pitch: usize, reach: usize) -> Option<End> {
        let (limit, at) = (address as usize + reach, address as usize);
        let host = End { address: at, pitch, is_pageable: false, fault: None, contents: None };
        if let Some((pinned, _)) = self.pinned_at(address) {
            return (limit <= pinned.0.end).then_some(host);
        }
        let Some(it) = self.at(address) else { return Some(End { is_pageable: true, ..host }) };
        let fault = it.fault.as_mut().and_then(|(fault, spared)| {
            let is_due = *spared == 0;
            *spared = spared.saturating_sub(1);
            is_due.then_some(*fault)
        });
        let address = it.contents.0.start + (at - it.addresses.0.start);
        let contents = Some(it.contents.clone());
        (limit <= it.addresses.0.end).then_some(End { address, fault, contents, ..host })
    }
}
