//! The simulator, property tests and conformance suite of coll.
