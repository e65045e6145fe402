//! The verbs backend as a [`Network`], on a real device or on any other.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use coll_verbs::device::Device;
use coll_verbs::{Options, Sleeper, Verbs};

use super::{Handle, Link, Network, Pin, Progress, Provider, Site, Tuning, Watch};
use crate::Result;

/// This machine's RDMA devices, as the settings choose among them.
pub(crate) struct Rdma(pub(crate) Options);

impl Provider for Rdma {
    fn name(&self) -> &'static str {
        "verbs"
    }

    fn tuning(&self) -> Tuning {
        coll_verbs::tuning()
    }

    fn open(&self, site: &Site) -> Result<Box<dyn Network>> {
        self.open_device(site.rank, site.size)
    }
}

#[cfg(feature = "verbs")]
impl Rdma {
    pub(crate) fn open_device(&self, rank: usize, size: usize) -> Result<Box<dyn Network>> {
        Ok(Box::new(coll_verbs::rdma::open(self.0.clone(), rank, size)?))
    }

    /// Devices, ports and GIDs, and the choice among them, if there is any device.
    pub(crate) fn survey(&self) -> Option<String> {
        let survey = coll_verbs::rdma::survey(&self.0);
        (!survey.devices.is_empty()).then(|| survey.to_string())
    }
}

#[cfg(not(feature = "verbs"))]
impl Rdma {
    pub(crate) fn open_device(&self, _: usize, _: usize) -> Result<Box<dyn Network>> {
        let devices = coll_verbs::devices_in_sysfs();
        let why = match self.0.device.as_ref().filter(|it| devices.contains(it)).or(devices.first())
        {
            None => "there is no RDMA device, and this build lacks the feature `verbs`".into(),
            Some(device) => format!(
                "this build cannot use the RDMA device {device}: install libibverbs-dev, \
                 librdmacm-dev, libclang-dev and pkg-config, and build with `--features verbs`"
            ),
        };
        Err(crate::Error::new(crate::ErrorKind::Startup, why))
    }

    pub(crate) fn survey(&self) -> Option<String> {
        None
    }
}

impl<D: Device> Network for Verbs<D> {
    fn has_letters(&self) -> bool {
        self.has_letters()
    }

    fn take_letters(&mut self) -> Vec<(Link, Vec<u8>)> {
        self.take_letters()
    }

    fn hear(&mut self, from: Link, letter: &[u8]) {
        self.hear(from, letter);
    }

    fn watch(&self) -> Arc<dyn Watch> {
        Arc::new(self.sleeper())
    }

    fn drain(&mut self) -> Progress {
        self.solicit();
        if self.is_drained() { Progress::Complete } else { Progress::Started }
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        self.counters().by_name().into()
    }

    unsafe fn pin(
        &mut self,
        start: *const u8,
        len: usize,
        is_written: bool,
    ) -> Result<Option<Pin>> {
        // SAFETY: the caller's promise is passed on.
        Ok(unsafe { self.pin(start, len, is_written) }?.map(|pin| Box::new(pin) as Pin))
    }

    unsafe fn expose(&mut self, start: *mut u8, len: usize) -> Result<Option<(Pin, Handle)>> {
        // SAFETY: the caller's promise is passed on.
        let pin = unsafe { self.expose(start, len) }?;
        let handle = pin.handle();
        Ok(Some((Box::new(pin), handle)))
    }
}

impl<D: Device> Watch for Sleeper<D> {
    fn arm(&self) {
        self.arm();
    }

    fn has_news(&self) -> bool {
        self.has_news()
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.descriptors()
    }

    fn acknowledge(&self) {
        self.acknowledge();
    }
}
