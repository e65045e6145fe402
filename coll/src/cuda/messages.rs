//! Messages in a process that may have loaded the driver.

use coll_core::{Call, Checks, Collective, Datatype, addresses};

use crate::request::Ticket;
use crate::transfer::{End, Transfer};
use crate::{Layout, Result, Team};

/// The same end with the device that its first piece lies on, unless that lies on the host.
fn locate(end: &End) -> Result<Option<End>> {
    let first = end.layout.walk(0).next().map(|piece| end.buffer.wrapping_add(piece.start));
    let gpu = coll_cuda::gpu_among(first.map(<*mut u8>::cast_const))?;
    Ok(gpu.map(|gpu| End { layout: end.layout.clone().on(Some(gpu)), ..*end }))
}

/// The same message with its devices, unless it has none.
fn on_devices(transfer: &Transfer) -> Result<Option<Transfer>> {
    Ok(match transfer {
        &Transfer::SendBytes((peer, tag), (data, len)) => {
            let end =
                End { peer, tag, buffer: data.cast_mut(), layout: Layout::contiguous(0..len) };
            locate(&end)?.map(Transfer::Send)
        }
        &Transfer::Matching(pattern, room, status) => {
            let end = End { peer: 0, tag: 0, buffer: room.start, layout: room.layout()? };
            locate(&end)?
                .map(|it| Transfer::MatchingPieces(pattern, (it.buffer, it.layout), status))
        }
        Transfer::Send(end) => locate(end)?.map(Transfer::Send),
        Transfer::Receive(end) => locate(end)?.map(Transfer::Receive),
        Transfer::Both([sent, received], length) => match (locate(sent)?, locate(received)?) {
            (None, None) => None,
            (first, second) => {
                let ends = [first.unwrap_or(sent.clone()), second.unwrap_or(received.clone())];
                Some(Transfer::Both(ends, *length))
            }
        },
        Transfer::MatchingPieces(..) | Transfer::Probe(..) | Transfer::Bcast(_) => None,
    })
}

impl Team {
    /// # Safety
    /// What it points to must stay valid, and be left alone, during the call.
    #[cold]
    #[inline(never)]
    pub(crate) unsafe fn transfer_anywhere(&mut self, transfer: Transfer) -> Result<()> {
        let (key, transfer) = (self.key, on_devices(&transfer)?.unwrap_or(transfer));
        // SAFETY: as the caller promises.
        self.context.run(key, |it, spinner| unsafe { transfer.submit(it, key, spinner.into_fn()) })
    }

    /// # Safety
    /// As for [`Transfer::submit`].
    #[cold]
    #[inline(never)]
    pub(crate) unsafe fn submit_transfer_anywhere(
        &mut self,
        transfer: &Transfer,
    ) -> Result<Option<Ticket>> {
        if let &Transfer::Bcast(End { peer: root, buffer, ref layout, .. }) = transfer {
            layout.check("the buffer's bytes", usize::MAX, root != self.rank())?;
            let call = Call::new(Collective::Bcast).elements(layout.total(), Datatype::U8);
            let packers = [None, Some(addresses::pieces(buffer, layout))];
            // SAFETY: as the caller promises.
            return unsafe { self.submit_packed_anywhere(&call.root(root), packers) };
        }
        let (key, located) = (self.key, on_devices(transfer)?);
        let transfer = located.as_ref().unwrap_or(transfer);
        // SAFETY: as the caller promises.
        self.leave_running(|engine, _| unsafe { transfer.submit(engine, key, || false) })
    }
}
