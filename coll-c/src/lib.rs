//! The C interface of coll. `include/coll.h` says what each function does, and what its caller
//! promises. `docs/c.md` is the manual.

mod arguments;
mod atomics;
mod call;
mod collectives;
mod handles;
mod memory;
mod messages;
mod notifier;
mod operators;
mod pending;
mod requests;
mod result;
mod start;
mod teams;
#[cfg(test)]
mod tests;
mod versioned;
mod windows;
