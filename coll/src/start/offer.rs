//! Where the other ranks find what one rank has opened.

use super::plan::Plan;
use crate::network::MAX_ADDRESS;
use crate::{Error, ErrorKind, Result};

/// On the wire, four fields of at most 255 bytes, each after its length, and then padding.
pub(super) struct Offer<'a> {
    /// Where the first rank of a host hands out its shared memory.
    pub(super) memory: &'a [u8],
    pub(super) control: &'a [u8],
    /// The network's address, or why the rank cannot use it. Empty in a job without one.
    pub(super) network: Result<&'a [u8], &'a [u8]>,
}

impl<'a> Offer<'a> {
    /// The size of every rank's offer.
    pub(super) fn bytes(plan: &Plan) -> usize {
        let control = if plan.spans_hosts() { 255 } else { 32 };
        let network = if plan.network().is_some() { MAX_ADDRESS } else { 0 };
        4 + size_of::<coll_sm::Address>() + control + network
    }

    pub(super) fn write(&self, plan: &Plan) -> Result<Vec<u8>> {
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
        let padding = Self::bytes(plan).checked_sub(bytes.len()).ok_or_else(too_long)?;
        Ok([bytes, vec![0; padding]].concat())
    }

    pub(super) fn read(mut bytes: &'a [u8]) -> Result<Self> {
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
