//! The `coll` program.

fn main() {}
