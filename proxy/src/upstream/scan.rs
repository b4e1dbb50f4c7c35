//! Walks the keys of every shard.
