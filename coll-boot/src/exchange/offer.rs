//! Where the other ranks find what one rank has opened.

use crate::{Error, ErrorKind, Result};

/// The most bytes in a network's address.
pub const MAX_ADDRESS: usize = 255;

/// On the wire, four fields of at most 255 bytes, each after its length, and then padding.
pub struct Offer<'a> {
    /// Where the first rank of a host hands out its shared memory.
    pub memory: &'a [u8],
    /// Where its control sockets listen.
    pub control: &'a [u8],
    /// The network's address, or why the rank cannot use it. Empty in a job without one.
    pub network: Result<&'a [u8], &'a [u8]>,
}

impl<'a> Offer<'a> {
    /// The size of every rank's offer in a job.
    pub(super) fn size(spans_hosts: bool, has_network: bool) -> usize {
        let control = if spans_hosts { 255 } else { 32 };
        let network = if has_network { MAX_ADDRESS } else { 0 };
        4 + size_of::<coll_sm::Address>() + control + network
    }

    /// Writes it in `size` bytes, which the plan gives.
    pub fn write(&self, size: usize) -> Result<Vec<u8>> {
        let (address, lack) = match self.network {
            Ok(address) => (address, &[][..]),
            Err([]) => (&[][..], &b"it gives no reason"[..]),
            Err(why) => (&[][..], &why[..why.len().min(MAX_ADDRESS)]),
        };
        let too_long = || {
            let (control, network) = (self.control.len(), address.len());
            let why = format!(
                "its addresses are too long: {control} bytes for the control sockets, and \
                 {network} for the network, which may have {MAX_ADDRESS}"
            );
            Error::new(ErrorKind::Startup, why)
        };
        let mut bytes = Vec::new();
        for field in [self.memory, self.control, address, lack] {
            bytes.push(field.len().try_into().map_err(|_| too_long())?);
            bytes.extend(field);
        }
        let padding = size.checked_sub(bytes.len()).ok_or_else(too_long)?;
        Ok([bytes, vec![0; padding]].concat())
    }

    /// Reads what [`write`](Self::write) wrote.
    pub fn read(mut bytes: &'a [u8]) -> Result<Self> {
        let mut field = || {
            let (&len, rest) = bytes.split_first()?;
            rest.split_at_checked(len.into()).map(|(field, rest)| (field, bytes = rest).0)
        };
        let mut read = || {
            let (memory, control, address, lack) = (field()?, field()?, field()?, field()?);
            let network = if lack.is_empty() { Ok(address) } else { Err(lack) };
            Some(Self { memory, control, network })
        };
        let why = "the allgather gave bytes that no rank had given to it";
        read().ok_or_else(|| Error::new(ErrorKind::InvalidArgument, why))
    }
}
