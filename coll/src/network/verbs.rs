//! The verbs backend as a [`Network`], on a real device or on any other.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use coll_verbs::device::Device;
use coll_verbs::{Options, Sleeper, Verbs};

use super::{Handle, Link, Network, Pin, Progress, Provider, Site, Watch};
use crate::Result;

/// This machine's RDMA devices, as the settings choose among them.
pub(crate) struct Rdma(pub(crate) Options);

impl Provider for Rdma {
    fn name(&self) -> &'static str {
        "verbs"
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
        let why = self.advice(&coll_verbs::devices_in_sysfs());
        Err(crate::Error::new(crate::ErrorKind::Startup, why))
    }

    fn advice(&self, devices: &[String]) -> String {
        match self.0.device.as_ref().filter(|it| devices.contains(it)).or(devices.first()) {
            None => "there is no RDMA device, and this build lacks the feature `verbs`".into(),
            Some(device) => format!(
                "this build cannot use the RDMA device {device}: install libibverbs-dev, \
                 librdmacm-dev, libclang-dev and pkg-config, and build with `--features verbs`"
            ),
        }
    }

    pub(crate) fn survey(&self) -> Option<String> {
        None
    }
}

impl<D: Device> Network for Verbs<D> {
    /// Only the kind of fabric. The rest goes out of band, when a link is first used.
    fn address(&self) -> Vec<u8> {
        self.choice().fabric().into()
    }

    fn obstacle(&self, addresses: &[&[u8]]) -> Option<String> {
        let rank = addresses.iter().position(|address| *address != addresses[0])?;
        let [theirs, first] = [rank, 0].map(|rank| String::from_utf8_lossy(addresses[rank]));
        Some(format!(
            "rank {rank} is on {theirs}, but rank 0 is on {first}; choose one kind with \
             COLL_VERBS_DEVICE and COLL_VERBS_GID_INDEX"
        ))
    }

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

#[cfg(all(test, not(feature = "verbs")))]
mod tests {
    use super::*;

    #[test]
    fn a_build_without_the_feature_names_the_device_and_says_how_to_get_it() {
        let devices = ["mlx5_0", "mlx5_1"].map(String::from);
        for (wanted, named) in [(None, "mlx5_0"), (Some("mlx5_1"), "mlx5_1")] {
            let rdma = Rdma(Options { device: wanted.map(Into::into), ..Options::default() });
            let advice = rdma.advice(&devices);
            for words in [named, "install libibverbs-dev", "`--features verbs`"] {
                assert!(advice.contains(words), "{advice}");
            }
            assert!(rdma.advice(&[]).starts_with("there is no RDMA device"));
        }
    }
}
