//! Buffers from the library, which C knows by their addresses.

use std::collections::BTreeMap;

use coll::Registered;
use parking_lot::Mutex;

use crate::arguments::Out;
use crate::handles::Handle;
use crate::result::{Code, guard, invalid};
use crate::teams::TEAMS;

static BUFFERS: Mutex<BTreeMap<usize, Registered<u8>>> = Mutex::new(BTreeMap::new());

#[unsafe(no_mangle)]
extern "C" fn coll_allocate(team: Handle, bytes: usize, memory: Out<*mut u8>) -> Code {
    guard(|| {
        let memory = memory.required("memory")?;
        // Even an empty buffer needs an address of its own.
        let mut buffer = TEAMS.claim(team)?.team.allocate(bytes.max(1))?;
        *memory = buffer.as_mut_ptr();
        BUFFERS.lock().insert(memory.addr(), buffer);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_free(memory: *mut u8) -> Code {
    guard(|| match BUFFERS.lock().remove(&memory.addr()) {
        None if !memory.is_null() => {
            Err(invalid("`memory` is not from coll_allocate, or has been freed"))
        }
        _ => Ok(()),
    })
}
