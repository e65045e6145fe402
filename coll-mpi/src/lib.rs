//! Serves the collectives of an MPI program with the coll engine.
