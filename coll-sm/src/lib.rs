//! The shared-memory backend of the coll collective engine.
