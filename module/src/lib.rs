//! Per-field TTLs on ordinary hashes.
