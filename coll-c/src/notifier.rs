//! The descriptor that tells an event loop of the end of requests.

use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use coll::Notifier;

use crate::arguments::Out;
use crate::handles::{Handle, Kind, Object, Table};
use crate::pending::REQUESTS;
use crate::result::{Code, guard};

impl Object for Arc<Notifier> {
    const KIND: Kind = Kind::Notifier;
    const NAME: &str = "notifier";
}

static NOTIFIERS: Table<Arc<Notifier>> = Table::new();

#[unsafe(no_mangle)]
extern "C" fn coll_notifier_create(notifier: Out<Handle>, descriptor: Out<c_int>) -> Code {
    guard(|| {
        let (handle, descriptor) = (notifier.required("notifier")?, descriptor.required("fd")?);
        *descriptor = -1;
        let (vacancy, notifier) = (NOTIFIERS.reserve()?, Notifier::new()?);
        *descriptor = notifier.as_raw_fd();
        *handle = vacancy.fill(Arc::new(notifier));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_notifier_watch(notifier: Handle, request: Handle, ended: Out<c_int>) -> Code {
    guard(|| {
        let (ended, notifier) = (ended.required("ended")?, NOTIFIERS.copy(notifier)?);
        *ended = REQUESTS.claim(request)?.watch(&notifier).into();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_notifier_clear(notifier: Handle) -> Code {
    guard(|| NOTIFIERS.copy(notifier).map(|notifier| notifier.clear()))
}

#[unsafe(no_mangle)]
extern "C" fn coll_notifier_free(notifier: Handle) -> Code {
    guard(|| NOTIFIERS.claim_in_turn(notifier).map(|notifier| drop(notifier.remove())))
}
